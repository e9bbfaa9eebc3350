//! `rutter models`: what can follow `--model`.

use futures_util::stream::{FuturesUnordered, StreamExt};
use rutter_config::{Config, Provider, probe};
use rutter_core::Env;
use rutter_core::text::one_line;
use rutter_models::{Http, ListedModel};
use serde_json::json;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// List only this provider's models
    provider: Option<String>,
    /// Print an array of {name, provider, model, context_window, current}
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, here: &Surroundings) -> Result<(), Failure> {
    let config = Config::load(here.root.path())?;
    let providers = match &args.provider {
        Some(name) => vec![config.provider(name)?],
        None => config.providers().iter().collect(),
    };
    let current = config.current(&here.env).ok();
    let http = Http::default();
    let listings = providers.into_iter().map(|provider| {
        let in_use = current.filter(|(current, _)| current.name == provider.name).map(|(_, model)| model);
        let expected = args.provider.is_some()
            || in_use.is_some()
            || provider.configured
            || config.key_source(provider, &here.env).is_some();
        let (config, http) = (&config, &http);
        async move { (provider, in_use, listing(config, http, provider, expected, &here.env).await) }
    });
    let mut listings: FuturesUnordered<_> = listings.collect();

    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    while let Some((provider, in_use, listing)) = listings.next().await {
        let mut models = listing.unwrap_or_else(|problem| {
            output::note(format_args!("{}: {}", provider.name, one_line(&problem, 600)));
            failed.push(provider.name.as_str());
            Vec::new()
        });
        // A server may take a name that it does not list.
        if let Some(id) = in_use.filter(|id| models.iter().all(|model| model.id != *id)) {
            models.insert(0, ListedModel { id: id.into(), context_window: None });
        }
        let mut lines = String::new();
        for model in models {
            let (name, current) = (format!("{}/{}", provider.name, model.id), in_use == Some(&model.id));
            lines += &format!("{name}{}\n", if current { " *" } else { "" });
            rows.push(json!({
                "name": name,
                "provider": provider.name,
                "model": model.id,
                "context_window": model.context_window,
                "current": current,
            }));
        }
        // Each provider is printed as it answers, so that a slow one holds up no other.
        if !args.json {
            output::bytes(lines.as_bytes())?;
        }
    }
    if args.json {
        rows.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
        output::json(&rows)?;
    }
    if !failed.is_empty() {
        return Err(Failure::failed(format!("could not list the models of {}", failed.join(", "))));
    }
    if rows.is_empty() {
        output::note("No model was found. Run `rutter setup`.");
    }
    Ok(())
}

/// A provider that the user has not set up is not `expected` to answer, but a local one may.
async fn listing(
    config: &Config,
    http: &Http,
    provider: &Provider,
    expected: bool,
    env: &Env,
) -> Result<Vec<ListedModel>, String> {
    if !expected {
        let running = probe::discover(http, provider.base_url.is_loopback().then_some(provider), env).await;
        return Ok(running.into_iter().flat_map(|(_, models)| models).collect());
    }
    let find_key = {
        let (config, provider, env) = (config.clone(), provider.clone(), env.clone());
        move || config.key(&provider, &env).map_err(|error| error.to_string())
    };
    let key = tokio::task::spawn_blocking(find_key).await.map_err(|error| error.to_string())??;
    let endpoint = provider.endpoint(key.map(|key| key.secret));
    probe::list_models(http, &endpoint, env).await.map_err(|error| error.to_string())
}
