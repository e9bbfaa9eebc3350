//! Where people keep secrets, and what a secret's name looks like.

use std::path::{Path, PathBuf};

use rutter_core::Env;

/// Below the home folder. `.config` also stands for `XDG_CONFIG_HOME`, and so on.
#[rustfmt::skip]
const HIDDEN: &[&str] = &[
    ".ssh", ".gnupg", ".password-store", ".pki", ".netrc", ".authinfo", ".pgpass", ".my.cnf", ".Xauthority",
    ".local/share/keyrings", ".aws", ".azure", ".kube", ".oci", ".docker", ".vault-token", ".s3cfg", ".boto",
    ".terraformrc", ".terraform.d/credentials.tfrc.json", ".config/gcloud", ".config/doctl", ".config/rclone",
    ".config/op", ".config/sops", ".config/containers/auth.json", ".cargo/credentials",
    ".cargo/credentials.toml", ".pypirc", ".gem/credentials", ".m2/settings-security.xml",
    ".config/pypoetry/auth.toml", ".config/composer/auth.json", ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens", ".git-credentials", ".config/git/credentials", ".config/gh",
    ".config/glab-cli", ".config/hub", ".mozilla", ".thunderbird", ".config/google-chrome",
    ".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".claude/.credentials.json",
    ".claude.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".pi/agent/auth.json",
    ".local/share/opencode/auth.json", ".config/github-copilot", ".rutter", ".bash_history", ".zsh_history",
    ".local/share/fish/fish_history", ".local/share/atuin", ".python_history", ".node_repl_history",
    ".psql_history", ".mysql_history",
];
const HIDDEN_ON_MACOS: [&str; 7] = [
    "Library/Keychains",
    "Library/Cookies",
    "Library/Safari",
    "Library/Application Support/Google/Chrome",
    "Library/Application Support/Firefox",
    "Library/Application Support/BraveSoftware",
    "Library/Application Support/Microsoft Edge",
];
/// Root owns these, and so needs no capability to read them.
#[rustfmt::skip]
const HIDDEN_SYSTEM: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key",
    "/run/secrets", "/run/credentials",
];
/// Variables that move a hidden file.
#[rustfmt::skip]
const HIDDEN_BY_VARIABLE: &[&str] = &[
    "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "KUBECONFIG",
    "DOCKER_CONFIG", "GH_CONFIG_DIR", "GNUPGHOME", "NETRC", "HISTFILE", "XAUTHORITY",
];
/// These name a registry's mirror, which commands need, and often its token too.
#[rustfmt::skip]
const SCRUBBED: &[&str] = &[
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".pip/pip.conf", ".config/pip/pip.conf", ".gradle/gradle.properties",
    ".m2/settings.xml", ".bundle/config", ".cargo/config.toml", ".cargo/config",
];
const MOVED: [(&str, &str); 4] = [
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".cargo", "CARGO_HOME"),
];

const SECRET_WORDS: &[&str] = &["PW", "PWD", "PAT", "AUTH", "DSN", "JWT", "COOKIE"];
const SECRET_ENDINGS: &[&str] = &["KEY", "KEYS", "PASS", "TOKEN", "TOKENS"];
const PLAIN_WORDS: &[&str] = &["BYPASS", "COMPASS", "HOTKEY", "HOTKEYS", "MONKEY"];
const SECRET_PARTS: [&str; 11] = [
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "ACCESSKEY",
    "PRIVATEKEY",
    "WEBHOOK",
    "AUTHORIZATION",
    "CONNECTION_STRING",
];

pub(super) fn hidden(home: Option<&Path>, env: &Env) -> Vec<PathBuf> {
    let macos = HIDDEN_ON_MACOS.into_iter().filter(|_| cfg!(target_os = "macos"));
    let named =
        HIDDEN_BY_VARIABLE.iter().copied().filter_map(|name| env.get(name)).flat_map(std::env::split_paths);
    let mut paths = below_home(HIDDEN.iter().copied().chain(macos), home, env);
    paths.extend(
        HIDDEN_SYSTEM.iter().copied().map(PathBuf::from).chain(named.filter(|path| path.is_absolute())),
    );
    // A dotfile manager links each key into ~/.ssh.
    let keys = home.into_iter().filter_map(|home| home.join(".ssh").read_dir().ok()).flatten().flatten();
    paths.extend(keys.map(|entry| entry.path()).filter(|path| path.is_symlink() && path.is_file()));
    paths
}

pub(super) fn scrubbed(home: Option<&Path>, env: &Env) -> Vec<PathBuf> {
    let mut paths = below_home(SCRUBBED.iter().copied(), home, env);
    paths.retain(|path| crate::paths::small_text(path).is_some_and(|text| text.lines().any(holds_secret)));
    paths
}

fn below_home<'a>(names: impl Iterator<Item = &'a str>, home: Option<&Path>, env: &Env) -> Vec<PathBuf> {
    let moved = |name: &str| {
        let path = MOVED.iter().find_map(|(usual, variable)| {
            Some(Path::new(env.get(variable)?).join(Path::new(name).strip_prefix(usual).ok()?))
        });
        path.filter(|path| path.is_absolute())
    };
    names.flat_map(|name| [home.map(|home| home.join(name)), moved(name)]).flatten().collect()
}

pub(super) fn scrub(settings: &str) -> String {
    settings.split_inclusive('\n').filter(|line| !holds_secret(line)).collect()
}

fn holds_secret(line: &str) -> bool {
    let name = line.trim_start().split(['=', ' ', '>']).next().unwrap_or_default();
    // TOML can set a token inside a line, and would not parse without a header or the start of a list.
    let inline = line
        .split(['{', ','])
        .skip(1)
        .any(|pair| pair.split('=').next().is_some_and(|it| it.trim() == "token"));
    let is_frame = name.starts_with('[') || name.contains("credential-provider");
    (is_secret_name(name) && !is_frame)
        || inline
        || has_url_password(line)
        || name.starts_with("npmAuthIdent")
}

pub(super) fn is_secret_variable(name: &str, value: &str) -> bool {
    let is_count = name.ends_with("TOKENS") && value.parse::<u32>().is_ok();
    (is_secret_name(name) && !is_count)
        || has_url_password(value)
        || value.contains("PRIVATE KEY-----")
        || value.to_ascii_lowercase().contains("authorization:")
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    let has_secret_ending =
        |word: &str| SECRET_ENDINGS.iter().any(|end| word.ends_with(end)) && !PLAIN_WORDS.contains(&word);
    name != "PWD"
        && (SECRET_PARTS.iter().any(|part| name.contains(part))
            || words.any(|word| SECRET_WORDS.contains(&word) || has_secret_ending(word)))
}

/// A long user name counts too, since that is where many services take a token.
fn has_url_password(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':') || user.len() >= 20)
    })
}
