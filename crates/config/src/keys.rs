//! Keys: from a variable, the OS keyring or an owner-only file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, fs, thread};

use rutter_core::Env;
use rutter_core::text::one_line;
use rutter_models::Secret;
use serde::{Deserialize, Serialize};

use crate::{Config, ConfigError, Provider, files};

const FILE: &str = "keys.json";
const MAX_KEY_BYTES: usize = 16_384;
/// Long enough to answer the system's "allow?" dialog, short enough not to pass for a hang.
const KEYRING_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub secret: Secret,
    pub source: KeySource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    Variable(String),
    Stored(Vault),
    /// Given to set-up, and not stored yet.
    Entered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vault {
    Keyring,
    File,
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "the key in {name}"),
            Self::Stored(Vault::Keyring) => write!(f, "the key in the system's keyring"),
            Self::Stored(Vault::File) => write!(f, "the key in {FILE}"),
            Self::Entered => write!(f, "what was entered"),
        }
    }
}

impl Key {
    /// Drops the whitespace and the byte order mark that copying and piping add.
    pub fn new(text: &str, source: KeySource) -> Result<Self, ConfigError> {
        let key = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(ConfigError::BadKey(source.to_string()));
        }
        Ok(Self { secret: Secret(key.into()), source })
    }
}

/// An entry of the key file. The keyring is asked only for an entry that sends us there.
#[derive(Serialize, Deserialize)]
struct Stored {
    base_url: String,
    /// `None` when the keyring has it.
    key: Option<String>,
}

impl Config {
    /// Where [`Self::key`] would find a key. This never touches the keyring.
    pub fn key_source(&self, provider: &Provider, env: &Env) -> Option<KeySource> {
        if let Some((name, _)) = variable(provider, env) {
            return Some(KeySource::Variable(name.into()));
        }
        let stored = self.stored_keys().ok()?.remove(&provider.name)?;
        let vault = if stored.key.is_some() { Vault::File } else { Vault::Keyring };
        (stored.base_url == provider.base_url.as_str()).then_some(KeySource::Stored(vault))
    }

    /// `None` only for a provider that needs no key. A key in the keyring makes this block.
    pub fn key(&self, provider: &Provider, env: &Env) -> Result<Option<Key>, ConfigError> {
        if let Some((name, value)) = variable(provider, env) {
            return Key::new(value, KeySource::Variable(name.into())).map(Some);
        }
        let name = provider.name.clone();
        let variable = provider.key_variables.first().cloned().unwrap_or_default();
        match self.stored_keys()?.remove(&name) {
            Some(stored) if stored.base_url == provider.base_url.as_str() => match stored.key {
                Some(key) => Key::new(&key, KeySource::Stored(Vault::File)).map(Some),
                None => match self.keyring(&name, &stored.base_url, |entry| entry.get_password()) {
                    Ok(key) => Key::new(&key, KeySource::Stored(Vault::Keyring)).map(Some),
                    Err(cause) => Err(ConfigError::Keyring { provider: name, cause }),
                },
            },
            _ if !provider.needs_key => Ok(None),
            Some(stored) => Err(ConfigError::KeyForAnotherAddress {
                provider: name,
                variable,
                stored_for: one_line(&stored.base_url, 200),
                base_url: provider.base_url.to_string(),
            }),
            None => Err(ConfigError::MissingKey { provider: name, variable }),
        }
    }

    /// The file that holds, or points to, the stored keys.
    pub fn keys_path(&self) -> PathBuf {
        self.root.join(FILE)
    }

    /// Stores `secret` for the provider's present address, in the file if the keyring fails.
    pub(crate) fn store_key(
        &self,
        provider: &Provider,
        secret: &Secret,
        vault: Vault,
    ) -> Result<Vault, ConfigError> {
        let mut keys = self.stored_keys()?;
        let base_url = provider.base_url.to_string();
        let password = secret.0.clone();
        let in_keyring = vault == Vault::Keyring
            && self.keyring(&provider.name, &base_url, move |entry| entry.set_password(&password)).is_ok();
        let stored = Stored { base_url: base_url.clone(), key: (!in_keyring).then(|| secret.0.clone()) };
        let replaced = keys.insert(provider.name.clone(), stored);
        self.write_keys(&keys)?;

        if let Some(orphan) =
            replaced.filter(|old| in_keyring && old.key.is_none() && old.base_url != base_url)
        {
            // Nothing points to it any more, so a failure here only leaves clutter.
            let _ = self.keyring(&provider.name, &orphan.base_url, |entry| entry.delete_credential());
        }
        Ok(if in_keyring { Vault::Keyring } else { Vault::File })
    }

    /// Whether a key is stored under this name, for any address.
    pub fn has_stored_key(&self, provider: &str) -> bool {
        self.stored_keys().is_ok_and(|keys| keys.contains_key(provider))
    }

    pub(crate) fn forget_key(&self, provider: &str) -> Result<(), ConfigError> {
        let mut keys = self.stored_keys()?;
        let Some(stored) = keys.remove(provider) else { return Ok(()) };
        self.write_keys(&keys)?;
        if stored.key.is_some() {
            return Ok(());
        }
        let delete = |entry: keyring::Entry| match entry.delete_credential() {
            Err(keyring::Error::NoEntry) => Ok(()),
            deleted => deleted,
        };
        self.keyring(provider, &stored.base_url, delete).map_err(ConfigError::KeyringKept)
    }

    fn write_keys(&self, keys: &BTreeMap<String, Stored>) -> Result<(), ConfigError> {
        files::replace(&self.keys_path(), &format!("{:#}\n", serde_json::json!(keys)), None)
    }

    fn stored_keys(&self) -> Result<BTreeMap<String, Stored>, ConfigError> {
        let path = self.keys_path();
        match files::read(&path)?.trim() {
            "" => Ok(BTreeMap::new()),
            text => serde_json::from_str(text).map_err(|_| ConfigError::DamagedKeys(path)),
        }
    }

    /// Runs `action` on the entry of this State Root, provider and address.
    fn keyring<T: Send + 'static>(
        &self,
        provider: &str,
        base_url: &str,
        action: impl FnOnce(keyring::Entry) -> keyring::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let root = fs::canonicalize(&self.root).map_err(|error| error.to_string())?;
        let account = format!("{provider} {base_url} {}", root.display());
        let (sender, receiver) = mpsc::channel();
        // A keyring call cannot be cancelled, so it gets a thread that can be left behind.
        let call = move || sender.send(keyring::Entry::new("rutter", &account).and_then(action));
        thread::Builder::new().spawn(call).map_err(|error| error.to_string())?;
        match receiver.recv_timeout(KEYRING_WAIT) {
            Ok(Err(keyring::Error::NoDefaultStore)) => Err("none is running".into()),
            Ok(answer) => answer.map_err(|error| one_line(&error.to_string(), 200)),
            Err(_) => Err(format!("no answer in {} seconds", KEYRING_WAIT.as_secs())),
        }
    }
}

fn variable<'a>(provider: &'a Provider, env: &'a Env) -> Option<(&'a str, &'a str)> {
    let mut set = provider.key_variables.iter().filter_map(|name| Some((name.as_str(), env.get(name)?)));
    set.find(|(_, value)| !value.trim().is_empty())
}
