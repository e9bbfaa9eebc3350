//! The keys of `config.toml`.

use std::time::Duration;

use rutter_core::Price;
use rutter_models::{Secret, Tuning};

use crate::fields::{Field, Source, looks_like_a_secret};
use crate::{Config, ConfigError, Provider, browser, container, environment, mcp};

const MAX_PROVIDERS: usize = 256;
pub(crate) const MAX_TOKENS: u64 = 1_000_000_000;
const MAX_BUDGET: u64 = 1_000_000_000_000;
const MAX_IDLE_SECONDS: u64 = 86_400;
const MAX_REQUESTS: u32 = 65_536;

/// Lays the file over `config`, which holds the defaults.
pub(crate) fn apply(source: Source, config: &mut Config) -> Result<(), ConfigError> {
    let document = source.document()?;
    let mut model = None;
    for field in source.root(document.as_item()).fields()? {
        match field.name {
            "model" => model = Some(field),
            "effort" => config.effort = Some(field.keyword()?),
            "unattended_token_budget" => config.unattended_token_budget = field.count(MAX_BUDGET)?,
            "graph_token_budget" => config.graph_token_budget = field.count(MAX_BUDGET)?,
            "providers" => providers(&field, &mut config.providers)?,
            "browser" => config.browser = browser::read(&field)?,
            "mcp" => config.mcp = mcp::read(&field)?,
            "environment" => config.environment = environment::read(&field)?,
            "container" => config.container = container::read(&field)?,
            "python" => config.python_image = container::python_image(&field)?,
            "sandbox" => {
                if let Some(unknown) = config.sandbox.read(&field)?.into_iter().next() {
                    return Err(unknown);
                }
            }
            _ => {
                return Err(field.unknown(
                    "model, effort, unattended_token_budget, graph_token_budget, providers, sandbox, mcp, \
                     browser, environment, container, python",
                ));
            }
        }
    }
    // Last, because it refers to the providers.
    if let Some(field) = model {
        let name = field.text()?;
        match config.split(name) {
            Ok(_) => config.model = Some(name.into()),
            Err(ConfigError::BadModel(_)) => {
                return Err(field.bad("expected provider/model, as `rutter models` lists them"));
            }
            Err(error) => return Err(field.bad(error)),
        }
    }
    Ok(())
}

fn providers(table: &Field, providers: &mut Vec<Provider>) -> Result<(), ConfigError> {
    let tables = table.fields()?;
    if tables.len() > MAX_PROVIDERS {
        return Err(table.bad(format_args!("there can be at most {MAX_PROVIDERS} providers")));
    }
    for table in &tables {
        match providers.iter_mut().find(|preset| preset.name == table.name) {
            Some(preset) => provider(table, preset)?,
            None => providers.push(new_provider(table)?),
        }
    }
    Ok(())
}

fn new_provider(table: &Field) -> Result<Provider, ConfigError> {
    let name = table.name.parse().map_err(|problem| table.bad(problem))?;
    let fields = table.fields()?;
    // A misspelt key is the likelier cause of a missing one, so it is reported first.
    if let Some(unknown) = fields.iter().find(|field| !PROVIDER_KEYS.split(", ").any(|key| key == field.name))
    {
        return Err(unknown.unknown(PROVIDER_KEYS));
    }
    let required = |key| {
        let field = fields.iter().find(|field| field.name == key);
        field.ok_or_else(|| table.bad(format_args!("this is not a preset, so it needs `{key}`")))
    };
    let mut new = Provider::new(name, required("protocol")?.keyword()?, required("base_url")?.parse()?);
    provider(table, &mut new)?;
    Ok(new)
}

const PROVIDER_KEYS: &str =
    "protocol, base_url, api_key_env, headers, idle_timeout_seconds, max_requests, models";

fn provider(table: &Field, provider: &mut Provider) -> Result<(), ConfigError> {
    provider.configured = true;
    for field in table.fields()? {
        match field.name {
            "protocol" => provider.protocol = field.keyword()?,
            "base_url" => provider.base_url = field.parse()?,
            "api_key_env" => {
                provider.key_variables = variable(&field)?.into_iter().collect();
                provider.needs_key = !provider.key_variables.is_empty();
            }
            "headers" => provider.headers = field.fields()?.iter().map(header).collect::<Result<_, _>>()?,
            "idle_timeout_seconds" => {
                provider.idle_timeout = Some(Duration::from_secs(field.count(MAX_IDLE_SECONDS)?));
            }
            "max_requests" => provider.max_requests = field.count(MAX_REQUESTS)?,
            "models" => {
                for model in field.fields()? {
                    provider.models.insert(model.name.into(), tuning(&model)?);
                }
            }
            _ => return Err(field.unknown(PROVIDER_KEYS)),
        }
    }
    Ok(())
}

/// An empty name says that the provider needs no key.
pub(crate) fn variable(field: &Field) -> Result<Option<String>, ConfigError> {
    let name = field.text()?;
    if looks_like_a_secret(name) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(
            field.bad("expected the name of a variable, such as MY_API_KEY; `rutter setup` stores keys")
        );
    }
    Ok((!name.is_empty()).then(|| name.into()))
}

pub(crate) fn header(field: &Field) -> Result<(String, Secret), ConfigError> {
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if field.name.is_empty() || !field.name.bytes().all(in_name) {
        return Err(field.bad("this cannot be the name of a header"));
    }
    let value = field.text()?;
    if value.contains(char::is_control) {
        return Err(field.bad("a header's value cannot hold a line break or a control character"));
    }
    Ok((field.name.into(), Secret(value.into())))
}

fn tuning(table: &Field) -> Result<Tuning, ConfigError> {
    let mut tuning = Tuning::default();
    for field in table.fields()? {
        match field.name {
            "context_window" => tuning.context_window = Some(field.count(MAX_TOKENS)?),
            "max_output_tokens" => tuning.max_output_tokens = Some(field.count(MAX_TOKENS)?),
            "effort" => tuning.effort = Some(field.keyword()?),
            "price" => tuning.price = Some(price(&field)?),
            "extra_body" => tuning.extra_body = field.json_object()?,
            _ => return Err(field.unknown("context_window, max_output_tokens, effort, price, extra_body")),
        }
    }
    Ok(tuning)
}

fn price(table: &Field) -> Result<Price, ConfigError> {
    let (mut input, mut cached, mut cache_write, mut output) = (None, None, None, None);
    for field in table.fields()? {
        *match field.name {
            "input" => &mut input,
            "cached" => &mut cached,
            "cache_write" => &mut cache_write,
            "output" => &mut output,
            _ => return Err(field.unknown("input, cached, cache_write, output")),
        } = Some(field.millionths()?);
    }
    let (input, output) = input.zip(output).ok_or_else(|| table.bad("a price needs `input` and `output`"))?;
    Ok(Price { input, cached: cached.unwrap_or(input), cache_write: cache_write.unwrap_or(input), output })
}
