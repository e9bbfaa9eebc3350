//! Single changes to `config.toml`. Each blocks, and writes only a file that would load.

use std::path::Path;

use rutter_core::text::one_line;
use toml_edit::Item;

use super::{Revision, set};
use crate::{ConfigError, sandbox};

pub fn set_default_model(state_root: &Path, name: &str) -> Result<(), ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    let (provider, model) = revision.old.split(name)?;
    set(&mut revision.document, &[], "model", format!("{}/{model}", provider.name).into());
    revision.commit()
}

/// Takes out its table and its stored key.
pub fn remove_provider(state_root: &Path, name: &str) -> Result<(), ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    let in_use = revision.old.model.as_ref().and_then(|model| revision.old.split(model).ok());
    if in_use.is_some_and(|(provider, _)| provider.name == name) {
        return Err(ConfigError::Refused(format!("{name} has the default model; choose another first")));
    }
    revision.old.provider(name)?;
    revision.remove(&["providers", name])?;
    revision.commit()?;
    revision.old.forget_key(name)
}

pub fn remove_key(state_root: &Path, provider: &str) -> Result<(), ConfigError> {
    let _lock = super::lock(state_root)?;
    crate::Config::load(state_root)?.forget_key(provider)
}

pub fn trust_server(state_root: &Path, name: &str, trust: bool) -> Result<(), ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    if revision.old.mcp.iter().all(|known| known.name != name) {
        return Err(ConfigError::Refused(format!("there is no MCP server {}", one_line(name, 64))));
    }
    set(&mut revision.document, &["mcp", name], "trust", trust.into());
    revision.commit()
}

/// Adds an entry to a list of `[sandbox]`, unless it is there.
pub fn add_rule(state_root: &Path, list: &str, entry: &str) -> Result<(), ConfigError> {
    let entry = entry.trim();
    sandbox::check_entry(list, entry).map_err(|problem| ConfigError::Refused(problem.into()))?;
    let mut revision = Revision::begin(state_root)?;
    let known = revision.document.get("sandbox").and_then(|table| table.get(list)).and_then(Item::as_array);
    if known.into_iter().flatten().any(|known| known.as_str().map(str::trim) == Some(entry)) {
        return Ok(());
    }
    revision.add_rule(list, entry);
    revision.commit()
}

pub fn remove_rule(state_root: &Path, list: &str, entry: &str) -> Result<(), ConfigError> {
    let mut revision = Revision::begin(state_root)?;
    revision.remove_rules(list, |known| known == entry.trim())?;
    revision.commit()
}

/// `None` brings back the default.
pub fn set_quota(state_root: &Path, quota: &str, value: Option<u32>) -> Result<(), ConfigError> {
    if !sandbox::QUOTAS.contains(&quota) {
        return Err(ConfigError::Refused(format!("a quota is one of: {}", sandbox::QUOTAS.join(", "))));
    }
    let mut revision = Revision::begin(state_root)?;
    match value {
        Some(value) => set(&mut revision.document, &["sandbox"], quota, i64::from(value).into()),
        None => revision.remove(&["sandbox", quota])?,
    }
    revision.commit()
}
