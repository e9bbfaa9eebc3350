//! Asking providers what they have, and whether they answer.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_core::{Env, Item, Prefix, ToolSpec};
use rutter_models::{ENCODER, Encoder, Endpoint, ErrorKind, Http, ListedModel, ModelError, settings};
use serde_json::json;

use crate::config::is_model_name;
use crate::{Choice, Provider};

const DISCOVERY_WAIT: Duration = Duration::from_secs(2);
const LIST_WAIT: Duration = Duration::from_secs(10);
/// A local server may have to load the model first.
const TEST_WAIT: Duration = Duration::from_secs(120);
const TEST_OUTPUT_TOKENS: u64 = 256;

/// Which of `candidates` are running, with their models. Anything may be listening on a usual port,
/// so no key is sent.
pub async fn discover<'a>(
    http: &Http,
    candidates: impl IntoIterator<Item = &'a Provider>,
    env: &Env,
) -> Vec<(&'a Provider, Vec<ListedModel>)> {
    let asked = candidates.into_iter().map(|provider| async move {
        let endpoint = provider.endpoint(None);
        let models = within(DISCOVERY_WAIT, &endpoint, list_models(http, &endpoint, env)).await;
        Some((provider, models.ok()?))
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// Sorted by name. A name that could not be shown or typed is left out.
pub async fn list_models(
    http: &Http,
    endpoint: &Endpoint,
    env: &Env,
) -> Result<Vec<ListedModel>, ModelError> {
    let mut models = within(LIST_WAIT, endpoint, http.list_models(endpoint, env)).await?;
    models.retain(|model| is_model_name(&model.id));
    models.sort_by(|a, b| a.id.cmp(&b.id));
    models.dedup_by(|a, b| a.id == b.id);
    Ok(models)
}

/// Sends one tiny request. It offers a tool, because a model that refuses tools cannot run a turn.
pub async fn test(http: &Http, choice: &Choice, env: &Env) -> Result<(), ModelError> {
    let Choice { origin, endpoint, .. } = choice;
    let mut tuning = choice.tuning.clone();
    tuning.max_output_tokens.get_or_insert(TEST_OUTPUT_TOKENS);
    let tool = ToolSpec {
        name: "note".into(),
        description: "Keeps a note.".into(),
        parameters: json!({"type": "object", "properties": {"text": {"type": "string"}}}),
    };
    let prefix = Prefix {
        origin: origin.clone(),
        system: "This is a connection test.".into(),
        tools: vec![tool],
        settings: settings(origin, &endpoint.base_url, &tuning, "rutter-test"),
        encoder: ENCODER,
    };
    let mut encoder = Encoder::new(&prefix).map_err(|error| ModelError {
        kind: ErrorKind::Fatal,
        cause: error.to_string(),
        advice: "",
    })?;
    encoder.push(&Item::User { text: "Reply with OK.".into(), images: Vec::new() }, &BTreeMap::new());
    let model = http.model(endpoint.clone(), &origin.model, env)?;
    within(TEST_WAIT, endpoint, model.respond(encoder.body(&[]), &|_| ())).await.map(drop)
}

async fn within<T>(
    wait: Duration,
    endpoint: &Endpoint,
    request: impl Future<Output = Result<T, ModelError>>,
) -> Result<T, ModelError> {
    tokio::time::timeout(wait, request).await.unwrap_or_else(|_| {
        let (address, seconds) = (&endpoint.base_url, wait.as_secs());
        let cause = format!("{address} did not answer in {seconds} seconds");
        Err(ModelError { kind: ErrorKind::Unreachable, cause, advice: "Check the server and its address." })
    })
}
