//! `rutter setup`: choose a provider, key and model, test them, and only then save.

mod dialogue;
pub mod prompt;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Read};

use rutter_config::{
    BaseUrl, Config, ConfigError, Draft, Key, KeySource, Provider, ProviderName, Vault, is_model_name, probe,
};
use rutter_core::Protocol;
use rutter_core::text::printable;
use rutter_models::Http;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

/// More than any key, so that a longer input is refused and not cut short.
const MAX_STDIN_BYTES: u64 = 65_536;

#[derive(Default, clap::Args)]
pub struct Args {
    /// A preset, such as anthropic or ollama, or a name for your own server
    #[arg(long, value_name = "NAME")]
    provider: Option<ProviderName>,
    /// The provider's address, up to and including the version
    #[arg(long, value_name = "URL", requires = "provider")]
    base_url: Option<String>,
    /// openai-chat (the default for a new provider), openai-responses, anthropic or gemini
    #[arg(long, requires = "provider")]
    protocol: Option<Protocol>,
    /// The provider's name for the model; provider/model if there is no --provider
    #[arg(long)]
    model: Option<String>,
    /// Read the key from standard input, and ask nothing
    #[arg(long)]
    key_stdin: bool,
    /// Store the key in an owner-only file, not in the system's keyring
    #[arg(long)]
    no_keyring: bool,
}

pub async fn run(args: Args, here: &Surroundings) -> Result<(), Failure> {
    let config = Config::load(here.root.path())?;
    let (provider, model) = args.given(&config)?;
    let draft = if !args.key_stdin && io::stdin().is_terminal() && io::stderr().is_terminal() {
        prompt::guarded(dialogue::run(&config, &here.env, provider, model)).await?
    } else {
        let provider = provider.ok_or_else(|| {
            Failure::usage("there is no terminal to ask on; name the provider with --provider")
        })?;
        let key = if args.key_stdin { Some(key_from_stdin()?) } else { known_key(&config, &provider, here)? };
        unattended(&config, here, provider, key, model).await?
    };
    save(&config, here, &draft, if args.no_keyring { Vault::File } else { Vault::Keyring })
}

impl Args {
    /// The provider and the model, as far as the flags settle them.
    fn given(&self, config: &Config) -> Result<(Option<Provider>, Option<String>), Failure> {
        let Some(name) = &self.provider else {
            let named = self.model.as_deref().map(|model| config.split(model)).transpose()?;
            return Ok(named.map(|(provider, model)| (provider.clone(), model.to_owned())).unzip());
        };
        // Parsed here because clap's error would repeat the address, which may hold a password.
        let base_url = self.base_url.as_deref().map(str::parse::<BaseUrl>).transpose();
        let base_url = base_url.map_err(|problem| Failure::usage(format!("--base-url: {problem}")))?;
        let provider = config
            .candidate(name.clone(), base_url, self.protocol)
            .map_err(|unknown| Failure::usage(format!("{unknown}; a new one needs --base-url")))?;
        if let Some(model) = self.model.as_deref().filter(|model| !is_model_name(model)) {
            return Err(Failure::usage(format!("--model: {model:?} cannot be the name of a model")));
        }
        Ok((Some(provider), self.model.clone()))
    }
}

fn known_key(config: &Config, provider: &Provider, here: &Surroundings) -> Result<Option<Key>, Failure> {
    config.key(provider, &here.env).map_err(|error| match error {
        ConfigError::MissingKey { provider, variable }
        | ConfigError::KeyForAnotherAddress { provider, variable, .. } => {
            Failure::usage(format!("{provider} needs a key; set {variable}, or pipe it in with --key-stdin"))
        }
        error => error.into(),
    })
}

fn key_from_stdin() -> Result<Key, Failure> {
    if io::stdin().is_terminal() {
        return Err(Failure::usage(
            "--key-stdin would show the key as you type; pipe it in, or drop the flag",
        ));
    }
    let text = io::read_to_string(io::stdin().take(MAX_STDIN_BYTES))
        .map_err(|cause| Failure::usage(format!("cannot read the key from standard input: {cause}")))?;
    Ok(Key::new(&text, KeySource::Entered)?)
}

async fn unattended(
    config: &Config,
    here: &Surroundings,
    provider: Provider,
    key: Option<Key>,
    model: Option<String>,
) -> Result<Draft, Failure> {
    let http = Http::default();
    let endpoint = provider.endpoint(key.as_ref().map(|key| key.secret.clone()));
    let listed = probe::list_models(&http, &endpoint, &here.env).await;
    // Some servers list nothing, which matters only if the model has to come from the list.
    let model = match (model.or(provider.default_model.map(String::from)), listed.as_deref()) {
        (Some(model), _) => model,
        (None, Ok([only])) => only.id.clone(),
        (None, Ok(models)) => {
            let (name, count) = (&provider.name, models.len());
            return Err(Failure::usage(format!("{name} lists {count} models; name one with --model")));
        }
        (None, Err(error)) => return Err(Failure::failed(format!("nothing was saved: {error}"))),
    };
    let draft = Draft::new(provider, key, model, &listed.unwrap_or_default());
    let tested = probe::test(&http, &config.trial(&draft), &here.env).await;
    tested.map_err(|error| Failure::failed(format!("nothing was saved: {error}")))?;
    Ok(draft)
}

fn save(config: &Config, here: &Surroundings, draft: &Draft, vault: Vault) -> Result<(), Failure> {
    here.root.create().map_err(|cause| ConfigError::Write { path: here.root.path().into(), cause })?;
    let stored = config.save(draft, vault)?;
    let say = |line: String| output::note(printable(&line));
    say(format!(
        "{}/{} works, and is saved in {}.",
        draft.provider.name,
        draft.model,
        config.path().display()
    ));
    match stored {
        Some(Vault::Keyring) => say("The key is in the system's keyring.".into()),
        Some(Vault::File) => {
            let why = if vault == Vault::Keyring { "No keyring took the key, so it" } else { "The key" };
            say(format!("{why} is in {}, which only you can read.", config.keys_path().display()));
        }
        None => {}
    }
    if let Some(KeySource::Variable(name)) = config.key_source(&draft.provider, &here.env) {
        say(match stored {
            Some(_) => format!("{name} is set and comes first; unset it to use the stored key."),
            None => format!("The key is not stored, so keep {name} set."),
        });
    }
    Ok(())
}
