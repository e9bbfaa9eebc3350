//! The questions of `rutter setup`, in order, with a way back from every failure.

use std::io;

use rutter_config::{Config, Draft, Key, KeySource, Provider, ProviderName, is_model_name, probe};
use rutter_core::{Env, Protocol};
use rutter_models::{Http, ListedModel};

use super::prompt::{complain, hidden, parsed, pick, text, waiting};

#[derive(Clone, Copy)]
enum Step {
    EnterKey,
    ListModels,
    PickModel,
    TypeModel,
    Test,
    AnotherProvider,
    Quit,
}

struct Dialogue<'a> {
    config: &'a Config,
    env: &'a Env,
    http: Http,
}

/// A draft that has passed its test, or `None` if the user gives up.
pub async fn run(
    config: &Config,
    env: &Env,
    mut provider: Option<Provider>,
    mut model: Option<String>,
) -> io::Result<Option<Draft>> {
    let dialogue = Dialogue { config, env, http: Http::default() };
    'provider: loop {
        let provider = match provider.take() {
            Some(provider) => provider,
            None => dialogue.provider().await?,
        };
        let mut key = dialogue.key(&provider).await?;
        let mut model = model.take();
        let mut listed = Vec::new();
        let mut step = Step::ListModels;
        loop {
            step = match (step, &model) {
                (Step::EnterKey, _) => {
                    key = enter_key(&provider).await?;
                    Step::ListModels
                }
                (Step::ListModels, _) => match dialogue.list(&provider, key.as_ref()).await {
                    Ok(models) => {
                        listed = models;
                        if model.is_some() { Step::Test } else { Step::PickModel }
                    }
                    Err(_) if model.is_some() => Step::Test,
                    Err(problem) => {
                        complain(problem);
                        recover(step).await?
                    }
                },
                (Step::PickModel, _) | (Step::Test, None) => {
                    model = pick_model(&provider, &listed).await?;
                    if model.is_some() { Step::Test } else { Step::TypeModel }
                }
                (Step::TypeModel, _) => {
                    model = Some(type_model(&provider).await?);
                    Step::Test
                }
                (Step::Test, Some(model)) => {
                    let draft = Draft::new(provider.clone(), key.clone(), model.clone(), &listed);
                    let choice = config.trial(&draft);
                    let test = probe::test(&dialogue.http, &choice, env);
                    match waiting(format!("Testing {}", choice.name), test).await {
                        Ok(()) => return Ok(Some(draft)),
                        Err(problem) => complain(problem),
                    }
                    recover(step).await?
                }
                (Step::AnotherProvider, _) => continue 'provider,
                (Step::Quit, _) => return Ok(None),
            }
        }
    }
}

impl Dialogue<'_> {
    /// Those that are ready to use come first.
    async fn provider(&self) -> io::Result<Provider> {
        let providers = self.config.providers();
        let local = providers.iter().filter(|provider| provider.base_url.is_loopback());
        let running =
            waiting("Looking for local servers".into(), probe::discover(&self.http, local, self.env)).await;
        let mut options = Vec::new();
        for provider in providers {
            let models =
                running.iter().find(|(found, _)| found.name == provider.name).map(|found| found.1.len());
            let (ready, note) = match (models, self.config.key_source(provider, self.env)) {
                (Some(1), _) => (true, "running, with 1 model".into()),
                (Some(count), _) => (true, format!("running, with {count} models")),
                (None, _) if provider.base_url.is_loopback() => {
                    (false, format!("not found at {}", provider.base_url))
                }
                (None, Some(source)) => (true, format!("has {source}")),
                (None, None) => (false, String::new()),
            };
            options.push((
                ready,
                format!("{:<11} {note}", provider.name).trim_end().to_owned(),
                Some(provider),
            ));
        }
        options.sort_by_key(|(ready, ..)| !ready);
        options.push((false, "Another server, by its address".into(), None));
        match pick("Provider", options.into_iter().map(|(_, label, provider)| (label, provider)).collect())
            .await?
        {
            Some(provider) => Ok(provider.clone()),
            None => self.new_provider().await,
        }
    }

    async fn new_provider(&self) -> io::Result<Provider> {
        let base_url = parsed("Address, such as http://127.0.0.1:8080/v1", None).await?;
        let protocols = Protocol::ALL.iter().map(|&protocol| (protocol.to_string(), protocol));
        let protocol = pick("Protocol (most servers speak the first)", protocols.collect()).await?;
        let is_free = |name: &str| self.config.provider(name).is_err();
        loop {
            let name: ProviderName =
                parsed("A name for it", is_free("custom").then(|| "custom".into())).await?;
            if is_free(name.as_str()) {
                return Ok(Provider::new(name, protocol, base_url));
            }
            complain("that name is taken; `rutter setup --provider NAME --base-url URL` changes an address");
        }
    }

    async fn key(&self, provider: &Provider) -> io::Result<Option<Key>> {
        if let Some(source) = self.config.key_source(provider, self.env) {
            if pick("Key", vec![(format!("Use {source}"), true), ("Enter a key to store".into(), false)])
                .await?
            {
                match self.config.key(provider, self.env) {
                    Ok(key) => return Ok(key),
                    Err(problem) => complain(problem),
                }
            }
        } else if !provider.needs_key && self.config.providers().contains(provider) {
            return Ok(None);
        }
        enter_key(provider).await
    }

    async fn list(&self, provider: &Provider, key: Option<&Key>) -> Result<Vec<ListedModel>, String> {
        let endpoint = provider.endpoint(key.map(|key| key.secret.clone()));
        let listing = probe::list_models(&self.http, &endpoint, self.env);
        match waiting(format!("Asking {} for its models", provider.name), listing).await {
            Ok(models) if models.is_empty() => {
                Err(format!("{} lists no model; load one into it", provider.name))
            }
            listed => listed.map_err(|error| error.to_string()),
        }
    }
}

async fn enter_key(provider: &Provider) -> io::Result<Option<Key>> {
    let optional = if provider.needs_key { "" } else { "; Enter for none" };
    loop {
        let entered = hidden(format!("Key for {} (hidden{optional})", provider.name)).await?;
        if entered.is_empty() && !provider.needs_key {
            return Ok(None);
        }
        match Key::new(&entered, KeySource::Entered) {
            Ok(key) => return Ok(Some(key)),
            Err(problem) => complain(problem),
        }
    }
}

/// `None` when the model has to be typed.
async fn pick_model(provider: &Provider, listed: &[ListedModel]) -> io::Result<Option<String>> {
    if listed.is_empty() {
        return Ok(None);
    }
    let mut names: Vec<_> = listed.iter().map(|model| model.id.as_str()).collect();
    names.sort_by_key(|&name| Some(name) != provider.default_model);
    let mut options: Vec<_> =
        names.into_iter().map(|name| (name.to_owned(), Some(name.to_owned()))).collect();
    options.push(("Another model, by its name".into(), None));
    pick("Model", options).await
}

async fn type_model(provider: &Provider) -> io::Result<String> {
    loop {
        let model = text("Model's name", provider.default_model.map(String::from)).await?;
        if is_model_name(&model) {
            return Ok(model);
        }
        complain("that cannot be the name of a model");
    }
}

async fn recover(failed: Step) -> io::Result<Step> {
    let model = match failed {
        Step::ListModels => ("Type the model's name", Step::TypeModel),
        _ => ("Choose another model", Step::PickModel),
    };
    let options = [
        ("Try again", failed),
        ("Enter a key", Step::EnterKey),
        model,
        ("Choose another provider", Step::AnotherProvider),
        ("Quit without saving", Step::Quit),
    ];
    pick("What next?", options.map(|(label, step)| (label.into(), step)).into()).await
}
