//! What can be wrong with a configuration.

use std::io;
use std::path::PathBuf;

/// Each message is one printable line that holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot save {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error("nothing was saved: {0}")]
    Refused(String),
    #[error("a sandbox rule starts with `~`, but HOME is not set to an absolute path; set it")]
    NoHome,
    #[error("no model is set up; run `rutter setup`, or set a key such as ANTHROPIC_API_KEY")]
    NoModel,
    #[error("`{0}` is not a model; write provider/model, as `rutter models` lists them")]
    BadModel(String),
    #[error("there is no provider `{name}`; add one with `rutter setup`, or use one of: {known}")]
    UnknownProvider { name: String, known: String },
    #[error(
        "{provider} needs a key; set {variable} or run `rutter setup`. \
         The GUI and remote clients cannot see a shell's variables, so for them store the key"
    )]
    MissingKey { provider: String, variable: String },
    #[error(
        "the stored key of {provider} is for {stored_for}, not {base_url}; set {variable} or run `rutter setup`"
    )]
    KeyForAnotherAddress { provider: String, variable: String, stored_for: String, base_url: String },
    #[error("{0} is not a key; give the key alone, as one line of ASCII characters")]
    BadKey(String),
    #[error(
        "the keyring did not give the key of {provider} ({cause}); unlock it, or run `rutter setup --no-keyring`"
    )]
    Keyring { provider: String, cause: String },
    #[error(
        "Rutter has forgotten the key, but the keyring kept it ({0}); delete its `rutter` entry yourself"
    )]
    KeyringKept(String),
    #[error("{} is damaged; delete it and run `rutter setup`", .0.display())]
    DamagedKeys(PathBuf),
}
