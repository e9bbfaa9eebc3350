//! Requests for `config.toml`, stored keys and folders. Secrets go in, and never come out.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use rutter_core::{Env, Protocol};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::methods;

methods! {
    /// A broken file is an error that names its line.
    Control "settings/get": GetConfiguration {} -> Configuration;

    /// Which providers on the Host's loopback are running. It sends no key, and takes up to two seconds.
    Control "provider/discover": DiscoverProviders {} -> Vec<String>;

    /// The names of its models, within ten seconds. It saves nothing.
    Control "provider/models": ProbeProvider { pub provider: Candidate } -> Vec<String>;

    /// Sends one tiny request, waits up to two minutes, and saves only if that works.
    /// Replies with where a key that was given went.
    Control "provider/save": SaveProvider {
        pub provider: Candidate,
        pub model: String,
        /// New sessions use it.
        pub make_default: bool,
        /// Store the key in an owner-only file, not in the system's keyring.
        #[serde(default)]
        pub no_keyring: bool,
    } -> Option<KeyPlace>;

    /// Takes out its table and its stored key. A preset goes back to how it came.
    Control "provider/remove": RemoveProvider { pub provider: String } -> ();

    Control "key/remove": RemoveKey { pub provider: String } -> ();

    /// The model of new sessions, as `provider/model`.
    Control "model/default": SetDefaultModel { pub model: String } -> ();

    Control "mcp/add": AddMcp { pub name: String, pub target: McpTarget, pub trust: bool } -> ();

    /// Its login and the grants for its tools go with it.
    Control "mcp/remove": RemoveMcp { pub name: String } -> ();

    /// Whether its tools run without asking.
    Control "mcp/trust": TrustMcp { pub name: String, pub trust: bool } -> ();

    /// Starts each server of `config.toml` in the home folder, waits up to 20 seconds, and stops it.
    Control "mcp/check": CheckMcp {} -> BTreeMap<String, McpHealth>;

    /// `list` is a key of `[sandbox]`, such as `allow_hosts`.
    Control "sandbox/add": AddRule { pub list: String, pub entry: String } -> ();

    Control "sandbox/remove": RemoveRule { pub list: String, pub entry: String } -> ();

    /// `quota` is a key of `[sandbox]`, such as `memory_mb`. `None` brings back the default.
    Control "sandbox/quota": SetQuota { pub quota: String, pub value: Option<u32> } -> ();

    /// Starts a real sandbox. Replies with what it is made of, or fails with why there is none.
    Control "sandbox/check": CheckSandbox {} -> String;

    /// The folders in a folder of the Host's machine.
    Control "folder/list": ListFolders {
        /// Absolute, or starting with `~`.
        pub path: String,
        /// Only names that start so, in any letter case. Hidden folders need a dot here.
        #[serde(default)]
        pub starting: String,
    } -> Folders;
}

/// A provider to try: a known one, perhaps changed, or a new one, which needs `base_url`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub name: String,
    pub protocol: Option<Protocol>,
    pub base_url: Option<String>,
    /// `None`: the key that the Host has for this provider at this address, if any.
    pub key: Option<EnteredKey>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct EnteredKey(pub String);

impl fmt::Debug for EnteredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Configuration {
    /// Of `config.toml`, which need not exist.
    pub path: String,
    /// The model of new sessions, as `provider/model`.
    pub model: Option<String>,
    /// There is such a model, and a key if it needs one.
    pub ready: bool,
    /// The presets, then the user's own.
    pub providers: Vec<ProviderEntry>,
    pub mcp: Vec<McpEntry>,
    /// The lists that `[sandbox]` gives, by key, as they are written.
    pub rules: BTreeMap<String, Vec<String>>,
    /// The quotas that it gives.
    pub quotas: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProviderEntry {
    pub name: String,
    pub protocol: Protocol,
    pub base_url: String,
    /// It is on the Host's loopback.
    pub local: bool,
    /// `config.toml` has a table for it.
    pub configured: bool,
    pub default_model: Option<String>,
    pub needs_key: bool,
    /// The variable that a terminal's turn takes its key from.
    pub key_variable: Option<String>,
    /// Where a turn with no terminal finds its key.
    pub key: Option<KeyPlace>,
    /// A key is stored, though perhaps for another address.
    pub key_stored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyPlace {
    Keyring,
    File,
    /// The `[environment]` table.
    Environment,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum McpTarget {
    Command { command: String, args: Vec<String>, env: Env },
    Url { url: String, headers: Env },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct McpEntry {
    pub name: String,
    pub remote: bool,
    /// The program, or the URL's origin. Arguments and paths are left out, since they may hold keys.
    pub target: String,
    /// The names of its variables or headers.
    pub secrets: Vec<String>,
    pub trust: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum McpHealth {
    Ready {
        tools: usize,
        prompts: usize,
    },
    /// It needs `rutter mcp login`.
    Login,
    /// It is still starting.
    Silent,
    Failed {
        problem: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Folders {
    /// The real path.
    pub path: PathBuf,
    /// By name, and at most 500.
    pub folders: Vec<FolderEntry>,
    /// There may be more.
    pub cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FolderEntry {
    pub name: String,
    /// It holds `.git`.
    pub repository: bool,
}
