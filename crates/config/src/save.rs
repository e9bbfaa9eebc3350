//! Writing the outcome of set-up into `config.toml`, around what the user wrote there.

use std::fs::{self, File};
use std::io;

use rutter_models::ListedModel;
use toml_edit::{DocumentMut, InlineTable, Item, Table, Value};

use crate::fields::Source;
use crate::parse::MAX_TOKENS;
use crate::{Choice, Config, ConfigError, Key, KeySource, Provider, Vault, files};

/// What set-up has gathered, and has not saved yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub provider: Provider,
    pub key: Option<Key>,
    pub model: String,
    /// Saved unless the file already gives one.
    pub context_window: Option<u64>,
}

impl Draft {
    /// Takes the window from `listed`, since a server may run a model with less than its name implies.
    pub fn new(provider: Provider, key: Option<Key>, model: String, listed: &[ListedModel]) -> Self {
        let window = listed.iter().find(|listed| listed.id == model).and_then(|listed| listed.context_window);
        let context_window = window
            .filter(|window| (1..=MAX_TOKENS).contains(window) && provider.default_model != Some(&model));
        Self { provider, key, model, context_window }
    }
}

impl Config {
    /// What [`Self::choose`] would give if `draft` were saved.
    pub fn trial(&self, draft: &Draft) -> Choice {
        let key = draft.key.as_ref().map(|key| key.secret.clone());
        let mut choice = self.choice(&draft.provider, &draft.model, None, key);
        choice.tuning.context_window = choice.tuning.context_window.or(draft.context_window);
        choice
    }

    /// Makes `draft` the model of new sessions. A key that was entered goes to `vault` if that works,
    /// else to the file; the result says which. The State Root must exist. This blocks.
    pub fn save(&self, draft: &Draft, vault: Vault) -> Result<Option<Vault>, ConfigError> {
        let path = self.path();
        let failed = |cause| ConfigError::Write { path: path.clone(), cause };
        let lock = File::create(self.root.join("config.lock")).map_err(failed)?;
        lock.lock().map_err(failed)?;

        // Read again, because the user may have edited the file during the dialogue.
        let old = files::read(&path)?;
        let permissions = fs::metadata(&path).ok().map(|metadata| metadata.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(failed(io::Error::other("it is read-only")));
        }
        if old.contains(char::REPLACEMENT_CHARACTER) {
            return Err(failed(io::Error::other("a comment would be lost; save the file as UTF-8 first")));
        }
        let mut document = Source { path: &path, text: &old }.document()?.into_mut();
        Self::from_text(&self.root, &old)?.edit(&mut document, draft);
        let mut new = document.to_string();
        if old.contains("\r\n") {
            new = new.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        Self::from_text(&self.root, &new)?;

        // The key goes first, so that the file never names a model whose key is missing.
        let entered = draft.key.as_ref().filter(|key| key.source == KeySource::Entered);
        let vault = entered.map(|key| self.store_key(&draft.provider, &key.secret, vault)).transpose()?;
        files::replace(&path, &new, permissions)?;
        Ok(vault)
    }

    /// Writes only what differs from this configuration, so that presets stay free to change.
    fn edit(&self, document: &mut DocumentMut, draft: &Draft) {
        let Draft { provider, model, .. } = draft;
        let known = self.provider(&provider.name).ok();
        let table = ["providers", &provider.name];
        set(document, &[], "model", format!("{}/{model}", provider.name).into());
        if known.is_none_or(|known| known.protocol != provider.protocol) {
            set(document, &table, "protocol", provider.protocol.as_str().into());
        }
        if known.is_none_or(|known| known.base_url != provider.base_url) {
            set(document, &table, "base_url", provider.base_url.as_str().into());
        }
        let given = known.and_then(|known| known.models.get(model)?.context_window);
        let window = draft.context_window.filter(|_| given.is_none());
        if let Some(window) = window.and_then(|window| i64::try_from(window).ok()) {
            set(document, &["providers", &provider.name, "models", model], "context_window", window.into());
        }
    }
}

/// Sets a key of a valid document, and keeps the comments around its old value.
fn set(document: &mut DocumentMut, tables: &[&str], key: &str, mut value: Value) {
    let parent = tables.iter().try_fold(document.as_item_mut(), |parent, name| {
        let empty = if parent.is_inline_table() {
            Item::from(InlineTable::new())
        } else {
            let mut table = Table::new();
            table.set_implicit(true);
            Item::from(table)
        };
        Some(parent.as_table_like_mut()?.entry(name).or_insert(empty))
    });
    let Some(table) = parent.and_then(Item::as_table_like_mut) else { return };
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        *value.decor_mut() = old.decor().clone();
        *old = value;
    } else {
        table.insert(key, value.into());
    }
}
