//! A configuration for a Host with a throwaway State Root, in which nothing runs outside the sandbox.

use std::path::Path;

use rutter_core::{Env, Substrate};
use rutter_sandbox::Rules;
use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, table, value};

use crate::config::FILE;
use crate::sandbox::entry_for;
use crate::{Config, ConfigError, KeySource, Source, files};

/// They let something run outside the sandbox.
const UNCONFINED: [&str; 3] = ["mcp", "allow_commands", "allow_tools"];
/// The user grants these for daily work. A trial gets what its bounds give.
const PERSONAL: [&str; 5] = ["allow_read", "allow_write", "pass_env", "allow_hosts", "allow_private_hosts"];
/// What a Host spends, at most, once the client that runs the trial is dead.
const ORPHAN_TOKENS: i64 = 50_000;

pub struct Trial {
    pub config: Config,
    /// The user's variables and stored keys, so that no key is written anywhere.
    pub env: Env,
    /// `provider/model`.
    pub model: String,
    /// The settings that bear on its results, without secrets.
    pub settings: Value,
    document: DocumentMut,
}

impl Trial {
    /// From `file`, or else from the user's own. Stored keys are the user's in both cases.
    pub fn load(
        state_root: &Path,
        file: Option<&Path>,
        model: Option<&str>,
        env: &Env,
    ) -> Result<Self, ConfigError> {
        let path = file.map_or(state_root.join(FILE), Path::to_owned);
        let text = files::read(&path)?;
        let source = Source { path: &path, text: &text };
        let whole = Config::from_source(state_root, source)?;
        if file.is_some() {
            refuse_unconfined(source)?;
        }
        let mut document = source.document()?.into_mut();
        document.remove("mcp");
        if let Some(sandbox) = document.get_mut("sandbox").and_then(Item::as_table_like_mut) {
            for key in UNCONFINED.iter().chain(PERSONAL.iter().filter(|_| file.is_none())) {
                sandbox.remove(key);
            }
        }
        let choice = whole.choose(model, None, env)?;
        let text = document.to_string();
        let settings = settings(Source { path: &path, text: &text }, &choice.origin.provider)?;

        let mut env = env.clone();
        for (number, provider) in whole.providers().iter().enumerate() {
            if let Some(KeySource::Stored(_)) = whole.key_source(provider, &env)
                && let Ok(Some(key)) = whole.key(provider, &env)
            {
                let variable = format!("RUTTER_STORED_KEY_{number}");
                let providers = document.entry("providers").or_insert_with(table);
                providers[&provider.name]["api_key_env"] = value(&variable);
                env.0.insert(variable, key.secret.0);
            }
        }
        document.insert("unattended_token_budget", value(ORPHAN_TOKENS));
        let config = Config::from_text(state_root, &document.to_string())?;
        Ok(Self { config, env, model: choice.name, settings, document })
    }

    /// Writes the file of a new State Root, with these bounds added to its own.
    pub fn write(&self, state_root: &Path, bounds: &Rules) -> Result<(), ConfigError> {
        let mut document = self.document.clone();
        let sandbox = document.entry("sandbox").or_insert_with(table);
        let hidden = bounds.hide.iter().map(|path| ("hide", path.display().to_string()));
        for (key, entry) in hidden.chain(bounds.grants.iter().filter_map(entry_for)) {
            if let Some(list) = sandbox[key].or_insert(value(Array::new())).as_array_mut() {
                list.push(entry);
            }
        }
        if let Some(bytes) = bounds.quotas.memory_bytes {
            sandbox["memory_mb"] = value((bytes >> 20).cast_signed());
        }
        if bounds.substrate == Substrate::Container {
            sandbox["substrate"] = value(bounds.substrate.as_str());
            let container = document.entry("container").or_insert_with(table);
            container["arguments"] = value(Array::from_iter(&bounds.container.arguments));
            if let Some(path) = &bounds.container.workspace {
                container["workspace"] = value(path.display().to_string());
            }
            for (key, text) in [("engine", &bounds.container.engine), ("image", &bounds.container.image)] {
                if let Some(text) = text {
                    container[key] = value(text);
                }
            }
        }
        files::replace(&state_root.join(FILE), &document.to_string(), None)
    }
}

fn refuse_unconfined(source: Source) -> Result<(), ConfigError> {
    let document = source.document()?;
    let mut fields = source.root(document.as_item()).fields()?;
    if let Some(sandbox) = fields.iter().find(|field| field.name == "sandbox") {
        fields.extend(sandbox.fields()?);
    }
    match fields.iter().find(|field| UNCONFINED.contains(&field.name)) {
        Some(field) => Err(field.bad("what runs outside the sandbox could read the verifier; remove this")),
        None => Ok(()),
    }
}

fn settings(source: Source, provider: &str) -> Result<Value, ConfigError> {
    let mut all = source.root(source.document()?.as_item()).json_object()?;
    all.remove("model");
    let own = all.remove("providers").and_then(|mut providers| Some(providers.get_mut(provider)?.take()));
    if let Some(Value::Object(mut own)) = own {
        own.retain(|key, _| !["headers", "api_key_env"].contains(&key.as_str()));
        all.extend(own);
    }
    let mut all = Value::Object(all);
    all.sort_all_objects();
    Ok(all)
}
