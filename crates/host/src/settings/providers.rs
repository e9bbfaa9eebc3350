//! Setting up a provider, by the steps of `rutter setup`.

use rutter_config::{Config, ConfigError, Draft, Key, KeySource, Provider, Vault, is_model_name, probe};
use rutter_core::Env;
use rutter_models::ListedModel;
use rutter_protocol::{Candidate, Code, KeyPlace, ProviderEntry, RpcError, SaveProvider};

use crate::errors::{self, blocking};
use crate::host::Host;

/// A candidate, with all that it takes to reach it.
struct Trial {
    config: Config,
    env: Env,
    provider: Provider,
    key: Option<Key>,
}

impl Host {
    pub(crate) async fn discover_providers(&self) -> Result<Vec<String>, RpcError> {
        let (config, env) = self.configuration().await?;
        let local = config.providers().iter().filter(|provider| provider.base_url.is_loopback());
        let running = probe::discover(&self.http, local, &env).await;
        Ok(running.into_iter().map(|(provider, _)| provider.name.clone()).collect())
    }

    pub(crate) async fn probe_provider(&self, given: Candidate) -> Result<Vec<String>, RpcError> {
        let listed = self.listed(&self.trial(given).await?).await?;
        Ok(listed.into_iter().map(|model| model.id).collect())
    }

    pub(crate) async fn save_provider(
        &self,
        SaveProvider { provider, model, make_default, no_keyring }: SaveProvider,
    ) -> Result<Option<KeyPlace>, RpcError> {
        if !is_model_name(&model) {
            return Err(Code::INVALID_PARAMS.because("that cannot be the name of a model"));
        }
        let trial = self.trial(provider).await?;
        // Some servers list nothing. Only the test decides.
        let listed = self.listed(&trial).await.unwrap_or_default();
        let Trial { config, env, provider, key } = trial;
        let draft = Draft { make_default, ..Draft::new(provider, key, model, &listed) };
        let tested = self.unless_stopping(probe::test(&self.http, &config.trial(&draft), &env)).await?;
        tested.map_err(|error| {
            Code::CONFIG.because(format!("nothing was saved: {}", config.mask(&error.to_string())))
        })?;
        let vault = if no_keyring { Vault::File } else { Vault::Keyring };
        blocking(move || Ok(config.save(&draft, vault).map_err(errors::config)?.map(place))).await
    }

    async fn trial(&self, given: Candidate) -> Result<Trial, RpcError> {
        let (config, env) = self.configuration().await?;
        let name = given.name.trim().parse().map_err(|problem| Code::INVALID_PARAMS.because(problem))?;
        let base_url = given.base_url.map(|text| text.parse()).transpose();
        let base_url = base_url.map_err(|problem| Code::INVALID_PARAMS.because(problem))?;
        let provider = config.candidate(name, base_url, given.protocol).map_err(errors::config)?;

        // A stored key knows its address. These secrets do not, and would follow the provider.
        if config.provider(&provider.name).is_ok_and(|known| known.base_url != provider.base_url)
            && (provider.has_headers()
                || matches!(config.key_source(&provider, &env), Some(KeySource::Variable(_))))
        {
            return Err(Code::CONFIG.because(format!(
                "config.toml gives {} a key or headers, which must not go to another address; \
                 use a new name, or edit the file",
                provider.name
            )));
        }
        blocking(move || {
            let key = match given.key {
                Some(entered) => Key::new(&entered.0, KeySource::Entered).map(Some),
                None => config.key(&provider, &env),
            };
            let key = key.map_err(|error| match error {
                ConfigError::MissingKey { provider, .. }
                | ConfigError::KeyForAnotherAddress { provider, .. } => {
                    Code::CONFIG.because(format!("{provider} has no key stored for this address; enter one"))
                }
                error => errors::config(error),
            })?;
            Ok(Trial { config, env, provider, key })
        })
        .await
    }

    async fn listed(
        &self,
        Trial { config, env, provider, key }: &Trial,
    ) -> Result<Vec<ListedModel>, RpcError> {
        let endpoint = provider.endpoint(key.as_ref().map(|key| key.secret.clone()));
        let listed = self.unless_stopping(probe::list_models(&self.http, &endpoint, env)).await?;
        listed.map_err(|error| Code::CONFIG.because(config.mask(&error.to_string())))
    }
}

pub(super) fn entry(config: &Config, provider: &Provider, env: &Env) -> ProviderEntry {
    ProviderEntry {
        name: provider.name.clone(),
        protocol: provider.protocol,
        base_url: provider.base_url.to_string(),
        local: provider.base_url.is_loopback(),
        configured: provider.configured,
        default_model: provider.default_model.map(String::from),
        needs_key: provider.needs_key,
        key_variable: provider.key_variables.first().cloned(),
        key: config.key_source(provider, env).map(|source| match source {
            KeySource::Stored(vault) => place(vault),
            KeySource::Variable(_) | KeySource::Entered => KeyPlace::Environment,
        }),
        key_stored: config.has_stored_key(&provider.name),
    }
}

fn place(vault: Vault) -> KeyPlace {
    match vault {
        Vault::Keyring => KeyPlace::Keyring,
        Vault::File => KeyPlace::File,
    }
}
