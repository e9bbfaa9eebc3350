//! Writing the outcome of set-up, and lasting grants, into `config.toml`, around what the user wrote there.

mod cut;
pub(crate) mod edits;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rutter_core::text::one_line;
use rutter_core::{Env, Permission};
use rutter_models::ListedModel;
use toml_edit::{Array, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value};

use crate::config::FILE;
use crate::fields::Source;
use crate::parse::MAX_TOKENS;
use crate::{
    Choice, Config, ConfigError, Key, KeySource, McpServer, Provider, Transport, Vault, files, mcp, sandbox,
};

/// What set-up has gathered, and has not saved yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub provider: Provider,
    pub key: Option<Key>,
    pub model: String,
    /// Saved unless the file already gives one.
    pub context_window: Option<u64>,
    /// It becomes the model of new sessions.
    pub make_default: bool,
}

impl Draft {
    /// Takes the window from `listed`, since a server may run a model with less than its name implies.
    pub fn new(provider: Provider, key: Option<Key>, model: String, listed: &[ListedModel]) -> Self {
        let window = listed.iter().find(|listed| listed.id == model).and_then(|listed| listed.context_window);
        let context_window = window
            .filter(|window| (1..=MAX_TOKENS).contains(window) && provider.default_model != Some(&model));
        Self { provider, key, model, context_window, make_default: true }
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

    /// A key that was entered goes to `vault` if that works, else to the file; the result says which.
    /// The State Root must exist. This blocks.
    pub fn save(&self, draft: &Draft, vault: Vault) -> Result<Option<Vault>, ConfigError> {
        let mut revision = Revision::begin(&self.root)?;
        revision.old.edit(&mut revision.document, draft);
        let text = revision.text()?;

        // The key goes first, so that the file never names a model whose key is missing.
        let entered = draft.key.as_ref().filter(|key| key.source == KeySource::Entered);
        let vault = entered.map(|key| self.store_key(&draft.provider, &key.secret, vault)).transpose()?;
        revision.save(&text)?;
        Ok(vault)
    }

    /// Writes only what differs from this configuration, so that presets stay free to change.
    fn edit(&self, document: &mut DocumentMut, draft: &Draft) {
        let Draft { provider, model, .. } = draft;
        let known = self.provider(&provider.name).ok();
        let table = ["providers", &provider.name];
        if draft.make_default {
            set(document, &[], "model", format!("{}/{model}", provider.name).into());
        }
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

/// Adds to `[sandbox]` the grants that it does not give yet. A script is left out. This blocks.
pub fn remember(state_root: &Path, grants: &[Permission]) -> Result<(), ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    let known = revision.old.sandbox.grants.len();
    for grant in grants {
        if matches!(grant, Permission::Script(_)) || grant.is_among(&revision.old.sandbox.grants) {
            continue;
        }
        let (key, entry) = sandbox::entry_for(grant).ok_or_else(|| {
            unsaved(state_root, format!("no rule can say \"{}\"", one_line(&grant.to_string(), 200)))
        })?;
        revision.add_rule(key, &entry);
        revision.old.sandbox.grants.push(grant.clone());
    }
    if revision.old.sandbox.grants.len() > known { revision.commit() } else { Ok(()) }
}

/// Adds an MCP server, with the usual limits. This blocks.
pub fn add_server(state_root: &Path, server: &McpServer) -> Result<(), ConfigError> {
    let name = &server.name;
    mcp::check_name(name).map_err(|problem| unsaved(state_root, problem))?;
    let mut revision = Revision::begin(state_root)?;
    if revision.old.mcp.iter().any(|known| known.name == *name) {
        return Err(unsaved(
            state_root,
            format!("it has a server {name}; run `rutter mcp remove {name}` first"),
        ));
    }
    let text = |text: &Option<String>| text.as_ref().map(Value::from);
    let pairs = |pairs: &Env| (!pairs.0.is_empty()).then(|| Value::from_iter(&pairs.0));
    let keys = match &server.transport {
        Transport::Stdio { command, args, env } => vec![
            ("command", Some(command.into())),
            ("args", (!args.is_empty()).then(|| Value::from_iter(args))),
            ("env", pairs(env)),
        ],
        Transport::Http(remote) => vec![
            ("url", Some((&remote.url).into())),
            ("headers", pairs(&remote.headers)),
            ("bearer_token_env", text(&remote.bearer_token_env)),
            ("client_id", text(&remote.client_id)),
            ("client_secret_env", text(&remote.client_secret_env)),
        ],
    };
    for (key, value) in keys.into_iter().chain([("trust", server.trust.then(|| true.into()))]) {
        if let Some(value) = value {
            set(&mut revision.document, &["mcp", name], key, value);
        }
    }
    revision.commit()
}

/// Takes out an MCP server and the grants for its tools, which another of that name must not inherit.
pub fn remove_server(state_root: &Path, name: &str) -> Result<Option<McpServer>, ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    let Some(server) = revision.old.mcp.iter().find(|known| known.name == name).cloned() else {
        return Ok(None);
    };
    revision.remove(&["mcp", name])?;
    let prefix = format!("mcp__{name}__");
    revision.remove_rules("allow_tools", |tool| tool.starts_with(&prefix))?;
    revision.commit()?;
    Ok(Some(server))
}

fn lock(root: &Path) -> Result<File, ConfigError> {
    let lock = File::create(root.join("config.lock")).and_then(|file| file.lock().map(|()| file));
    lock.map_err(|cause| unsaved(root, cause))
}

/// The file as it is now, locked against other writers until it is saved.
struct Revision {
    old: Config,
    document: DocumentMut,
    crlf: bool,
    permissions: Option<fs::Permissions>,
    _lock: File,
}

impl Revision {
    fn begin(root: &Path) -> Result<Self, ConfigError> {
        let _lock = lock(root)?;
        let path = root.join(FILE);
        let text = files::read(&path)?;
        let permissions = fs::metadata(&path).ok().map(|metadata| metadata.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(unsaved(root, "it is read-only"));
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(unsaved(root, "a comment would be lost; save the file as UTF-8 first"));
        }
        let document = Source { path: &path, text: &text }.document()?.into_mut();
        let old = Config::from_text(root, &text)?;
        Ok(Self { old, document, crlf: text.contains("\r\n"), permissions, _lock })
    }

    fn add_rule(&mut self, list: &str, entry: &str) {
        let list = table(&mut self.document, &["sandbox"])
            .and_then(|table| table.entry(list).or_insert(Array::new().into()).as_array_mut());
        if let Some(list) = list {
            append(list, entry.into());
        }
    }

    fn remove_rules(&mut self, list: &str, unwanted: impl Fn(&str) -> bool) -> Result<(), ConfigError> {
        self.cut(&["sandbox", list], |text, item| Some(cut::entries(text, item.as_array()?, unwanted)))
    }

    /// Takes out a key or a table, if it is there.
    fn remove(&mut self, names: &[&str; 2]) -> Result<(), ConfigError> {
        match self.document.as_table_mut().get_mut(names[0]).and_then(Item::as_inline_table_mut) {
            Some(inline) => drop(inline.remove(names[1])),
            None => self.cut(names, |text, item| Some(cut::item(text, item)))?,
        }
        Ok(())
    }

    /// Lets `cut` rewrite the text, given an item that knows its place in it.
    fn cut(
        &mut self,
        [table, key]: &[&str; 2],
        cut: impl FnOnce(&str, &Item) -> Option<String>,
    ) -> Result<(), ConfigError> {
        let (path, text) = (&self.old.path(), &self.document.to_string());
        let placed = Source { path, text }.document().map_err(refused)?;
        if let Some(text) = placed.get(table).and_then(|table| cut(text, table.get(key)?)) {
            self.document = Source { path, text: &text }.document().map_err(refused)?.into_mut();
        }
        Ok(())
    }

    /// The edited file, if it would load.
    fn text(&self) -> Result<String, ConfigError> {
        let mut text = self.document.to_string();
        if self.crlf {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if text.len() as u64 > files::MAX_BYTES {
            return Err(unsaved(&self.old.root, "it would be larger than 1 MiB"));
        }
        Config::from_text(&self.old.root, &text).map(|_| text).map_err(refused)
    }

    fn commit(&self) -> Result<(), ConfigError> {
        self.save(&self.text()?)
    }

    fn save(&self, text: &str) -> Result<(), ConfigError> {
        files::replace(&self.old.path(), text, self.permissions.clone())
    }
}

/// The line would be that of a file that nobody has seen.
fn refused(error: ConfigError) -> ConfigError {
    match error {
        ConfigError::Invalid { problem, .. } => ConfigError::Refused(problem),
        other => other,
    }
}

fn unsaved(root: &Path, cause: impl ToString) -> ConfigError {
    ConfigError::Write { path: root.join(FILE), cause: io::Error::other(cause.to_string()) }
}

/// A list with one entry a line stays so, and a comment stays beside its entry.
fn append(list: &mut Array, entry: Value) {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let last = list.iter().last().map(|last| last.decor().clone()).unwrap_or_default();
    let before = text(last.prefix());
    let after = if list.trailing_comma() { text(Some(list.trailing())) } else { text(last.suffix()) };
    let (Some((_, indent)), Some((comments, closing))) = (before.rsplit_once('\n'), after.rsplit_once('\n'))
    else {
        return list.push(entry);
    };
    if !list.trailing_comma() {
        list.iter_mut().last().into_iter().for_each(|last| last.decor_mut().set_suffix(""));
    }
    list.push_formatted(entry.decorated(format!("{comments}\n{indent}"), ""));
    list.set_trailing_comma(true);
    list.set_trailing(format!("\n{closing}"));
}

/// Finds or adds a table of a valid document.
fn table<'d>(document: &'d mut DocumentMut, names: &[&str]) -> Option<&'d mut dyn TableLike> {
    let item = names.iter().try_fold(document.as_item_mut(), |parent, name| {
        let empty = if parent.is_inline_table() {
            Item::from(InlineTable::new())
        } else {
            let mut table = Table::new();
            table.set_implicit(true);
            Item::from(table)
        };
        Some(parent.as_table_like_mut()?.entry(name).or_insert(empty))
    });
    item?.as_table_like_mut()
}

/// Sets a key, and keeps the comments around its old value.
fn set(document: &mut DocumentMut, tables: &[&str], key: &str, mut value: Value) {
    let Some(table) = table(document, tables) else { return };
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        *value.decor_mut() = old.decor().clone();
        *old = value;
    } else {
        table.insert(key, value.into());
    }
}
