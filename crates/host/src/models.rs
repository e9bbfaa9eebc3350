//! The models that a caller could use.

use futures_util::future::join_all;
use rutter_config::{Config, Provider, probe};
use rutter_core::Env;
use rutter_core::text::one_line;
use rutter_models::ListedModel;
use rutter_protocol::{ListModels, ModelEntry, Models, RpcError};
use tokio::task::block_in_place;

use crate::errors::{self, blocking};
use crate::host::Host;

impl Host {
    pub(crate) async fn models(
        &self,
        ListModels { provider: only, caller }: ListModels,
    ) -> Result<Models, RpcError> {
        let config = &block_in_place(|| self.config())?;
        let caller = self.acting_as(config, &caller);
        let providers = match &only {
            Some(name) => vec![config.provider(name).map_err(errors::config)?],
            None => config.providers().iter().collect(),
        };
        let (env, current) = (&caller.env, config.current(&caller.env).ok());
        let listings = providers.into_iter().map(|provider| {
            let in_use = current.filter(|(current, _)| current.name == provider.name).map(|(_, model)| model);
            let expected = only.is_some()
                || in_use.is_some()
                || provider.configured
                || config.key_source(provider, env).is_some();
            async move { (&provider.name, in_use, self.listing(config, provider, expected, env).await) }
        });

        let mut found = Models::default();
        for (provider, in_use, listing) in join_all(listings).await {
            let mut models = listing.unwrap_or_else(|problem| {
                found
                    .problems
                    .push(format!("could not list the models of {provider}: {}", one_line(&problem, 600)));
                Vec::new()
            });
            // A server may take a name that it does not list.
            if let Some(id) = in_use.filter(|id| models.iter().all(|model| model.id != *id)) {
                models.insert(0, ListedModel { id: id.into(), context_window: None });
            }
            found.models.extend(models.into_iter().map(|ListedModel { id, context_window }| ModelEntry {
                name: format!("{provider}/{id}"),
                current: in_use == Some(&id),
                context_window,
            }));
        }
        Ok(found)
    }

    /// A provider that the user has not set up is not `expected` to answer, but a local one may.
    async fn listing(
        &self,
        config: &Config,
        provider: &Provider,
        expected: bool,
        env: &Env,
    ) -> Result<Vec<ListedModel>, String> {
        if !expected {
            let running =
                probe::discover(&self.http, provider.base_url.is_loopback().then_some(provider), env).await;
            return Ok(running.into_iter().flat_map(|(_, models)| models).collect());
        }
        let find_key = {
            let (config, provider, env) = (config.clone(), provider.clone(), env.clone());
            move || config.key(&provider, &env).map_err(errors::config)
        };
        let key = blocking(find_key).await.map_err(|error| error.message)?;
        let endpoint = provider.endpoint(key.map(|key| key.secret));
        probe::list_models(&self.http, &endpoint, env).await.map_err(|error| config.mask(&error.to_string()))
    }
}
