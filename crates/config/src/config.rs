//! A loaded configuration, and the choice of a turn's model from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rutter_core::text::{one_line, printable};
use rutter_core::{Effort, Env, Origin, Protocol};
use rutter_models::{Endpoint, Secret, Tuning};
use rutter_sandbox::Container;

use crate::fields::Source;
use crate::presets::PRESETS;
use crate::sandbox::Settings;
use crate::{BaseUrl, ConfigError, McpServer, ProjectFile, Provider, ProviderName, files, parse};

pub(crate) const FILE: &str = "config.toml";
const UNATTENDED_TOKEN_BUDGET: u64 = 5_000_000;
const GRAPH_TOKEN_BUDGET: u64 = 20_000_000;
const MAX_MODEL_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// How many tokens a turn may spend while no client is attached.
    pub unattended_token_budget: u64,
    /// How many tokens the tasks of one turn may spend together.
    pub graph_token_budget: u64,
    /// The Chromium to run, in place of the first on `PATH`.
    pub browser: Option<String>,
    pub(crate) root: PathBuf,
    pub(crate) model: Option<String>,
    pub(crate) effort: Option<Effort>,
    pub(crate) providers: Vec<Provider>,
    pub(crate) sandbox: Settings,
    pub(crate) container: Container,
    pub(crate) python_image: Option<String>,
    pub(crate) mcp: Vec<McpServer>,
    pub(crate) environment: Env,
    pub(crate) for_tenants: bool,
}

/// All that a turn needs to reach its model.
#[derive(Clone, Debug)]
pub struct Choice {
    /// `provider/model`.
    pub name: String,
    pub origin: Origin,
    pub endpoint: Endpoint,
    pub tuning: Tuning,
    /// How many requests its provider may be sent at once.
    pub max_requests: u32,
}

impl Config {
    pub fn load(state_root: &Path) -> Result<Self, ConfigError> {
        Self::from_text(state_root, &files::read(&state_root.join(FILE))?)
    }

    pub(crate) fn from_text(state_root: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::from_source(state_root, Source { path: &state_root.join(FILE), text })
    }

    pub(crate) fn from_source(state_root: &Path, source: Source) -> Result<Self, ConfigError> {
        let mut config = Self {
            unattended_token_budget: UNATTENDED_TOKEN_BUDGET,
            graph_token_budget: GRAPH_TOKEN_BUDGET,
            browser: None,
            root: state_root.into(),
            model: None,
            effort: None,
            providers: PRESETS.iter().map(Provider::from).collect(),
            sandbox: Settings::default(),
            container: Container::default(),
            python_image: None,
            mcp: Vec::new(),
            environment: Env::default(),
            for_tenants: false,
        };
        parse::apply(source, &mut config)?;
        Ok(config)
    }

    /// This configuration for people who do not own the machine. They get only the providers that its owner has set
    /// up, since a preset may lead to a port of the machine, and no project of theirs is trusted.
    pub fn for_tenants(mut self, env: &Env) -> Self {
        let usual = self.current(env).ok().map(|(provider, _)| provider.name.clone());
        let is_set_up = |it: &&Provider| {
            it.configured || usual.as_ref() == Some(&it.name) || self.key_source(it, env).is_some()
        };
        self.providers = self.providers.iter().filter(is_set_up).cloned().collect();
        Self { for_tenants: true, ..self }
    }

    pub(crate) fn trusts(&self, file: &ProjectFile) -> bool {
        !self.for_tenants && file.is_trusted(&self.root)
    }

    /// What to say after a project's file has been ignored.
    pub(crate) fn how_to_trust(&self, pronoun: &str) -> String {
        if self.for_tenants {
            "a fleet trusts no project".into()
        } else {
            format!("review {pronoun} with `rutter trust`")
        }
    }

    /// The file, which need not exist.
    pub fn path(&self) -> PathBuf {
        self.root.join(FILE)
    }

    /// The presets, then the user's own.
    pub fn providers(&self) -> &[Provider] {
        &self.providers
    }

    /// Every variable that may hold a provider's key.
    pub fn key_variables(&self) -> Vec<String> {
        let usual = PRESETS.iter().flat_map(|preset| preset.key_variables).map(|&name| name.to_owned());
        let named = self.providers.iter().flat_map(|provider| provider.key_variables.clone());
        usual.chain(named).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn provider(&self, name: &str) -> Result<&Provider, ConfigError> {
        self.providers.iter().find(|provider| provider.name == name).ok_or_else(|| {
            let known: Vec<_> = self.providers.iter().map(|provider| provider.name.as_str()).collect();
            ConfigError::UnknownProvider { name: one_line(name, 64), known: known.join(", ") }
        })
    }

    /// A provider to set up: a known one with these changes, or a new one, which needs an address.
    pub fn candidate(
        &self,
        name: ProviderName,
        base_url: Option<BaseUrl>,
        protocol: Option<Protocol>,
    ) -> Result<Provider, ConfigError> {
        let provider = match (self.provider(name.as_str()), base_url) {
            (known, None) => known?.clone(),
            (Ok(known), Some(base_url)) => known.clone().at(base_url),
            (Err(_), Some(base_url)) => Provider::new(name, Protocol::OpenAiChat, base_url),
        };
        Ok(Provider { protocol: protocol.unwrap_or(provider.protocol), ..provider })
    }

    /// Resolves `model`, or else [`Self::current`]. A key in the keyring makes this block.
    pub fn choose(
        &self,
        model: Option<&str>,
        effort: Option<Effort>,
        env: &Env,
    ) -> Result<Choice, ConfigError> {
        let (provider, model) = match model {
            Some(name) => self.split(name)?,
            None => self.current(env)?,
        };
        let key = self.key(provider, env)?.map(|key| key.secret);
        Ok(self.choice(provider, model, effort, key))
    }

    /// The model of a new session: the file's, or else that of the first preset with a key.
    pub fn current(&self, env: &Env) -> Result<(&Provider, &str), ConfigError> {
        if let Some(name) = &self.model {
            return self.split(name);
        }
        let mut hosted =
            self.providers.iter().filter_map(|provider| Some((provider, provider.default_model?)));
        hosted.find(|(provider, _)| self.key_source(provider, env).is_some()).ok_or(ConfigError::NoModel)
    }

    pub(crate) fn choice(
        &self,
        provider: &Provider,
        model: &str,
        effort: Option<Effort>,
        key: Option<Secret>,
    ) -> Choice {
        let mut tuning = provider.models.get(model).cloned().unwrap_or_default();
        tuning.effort = effort.or(tuning.effort).or(self.effort);
        Choice {
            name: format!("{}/{model}", provider.name),
            origin: Origin {
                provider: provider.name.clone(),
                protocol: provider.protocol,
                model: model.into(),
            },
            endpoint: provider.endpoint(key),
            tuning,
            max_requests: provider.max_requests,
        }
    }

    /// The provider and model that `provider/model`, or a provider alone, stands for.
    pub fn split<'n>(&self, name: &'n str) -> Result<(&Provider, &'n str), ConfigError> {
        let bad = || ConfigError::BadModel(one_line(name, 80));
        match name.trim().split_once('/') {
            Some((provider, model)) if is_model_name(model) => Ok((self.provider(provider)?, model)),
            Some(_) => Err(bad()),
            None => {
                let provider = self.provider(name.trim()).map_err(|_| bad())?;
                Ok((provider, provider.default_model.ok_or_else(bad)?))
            }
        }
    }
}

/// Such a name can be shown, typed and saved as it is.
pub fn is_model_name(model: &str) -> bool {
    (1..=MAX_MODEL_BYTES).contains(&model.len())
        && model.trim() == model
        && !model.contains(char::is_control)
        && printable(model) == model
}
