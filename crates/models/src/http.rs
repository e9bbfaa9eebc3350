//! Sends requests, and keeps secrets out of what is said about them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, RequestBuilder, Response, Url};
use rutter_core::text::one_line;
use rutter_core::{Delta, Env, Protocol};
use serde_json::Value;
use tokio::time::timeout;

use crate::fault::{Fault, MAX_ERROR_BYTES};
use crate::json::{list, text};
use crate::network::{Network, root_cause};
use crate::stream::{Habit, read_reply};
use crate::{Endpoint, ErrorKind, Model, ModelError, Reply};

const MAX_CLIENTS: usize = 8;
const MAX_HABITS: usize = 256;
const MAX_LIST_BYTES: usize = 16 << 20;
/// How long a list of models, or the body of an error, may take.
const SHORT_TIMEOUT: Duration = Duration::from_secs(15);
/// Anything shorter is a placeholder, and hiding it would garble the message.
const SHORTEST_SECRET: usize = 4;

/// Shares connections among all turns that reach the network in the same way.
#[derive(Default)]
pub struct Http {
    /// The most recently used comes last.
    clients: Mutex<Vec<(Network, Client)>>,
    /// By address and model.
    habits: Mutex<HashMap<(Url, String), Arc<Habit>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedModel {
    pub id: String,
    pub context_window: Option<u64>,
}

impl Http {
    /// `env` is the client's environment, which chooses the proxy and further certificates.
    pub fn model(&self, endpoint: Endpoint, model: &str, env: &Env) -> Result<Arc<dyn Model>, ModelError> {
        let server = self.server(&endpoint, env)?;
        let url = match endpoint.protocol {
            Protocol::OpenAiChat => server.url(&["chat", "completions"], None),
            Protocol::OpenAiResponses => server.url(&["responses"], None),
            Protocol::Anthropic => server.url(&["messages"], None),
            Protocol::Gemini => {
                let method = format!("{}:streamGenerateContent", model.trim_start_matches("models/"));
                server.url(&["models", &method], Some(("alt", "sse")))
            }
        };
        let mut habits = self.habits.lock();
        if habits.len() == MAX_HABITS {
            habits.clear();
        }
        let habit = habits.entry((url.clone(), model.to_owned())).or_default().clone();
        Ok(Arc::new(Remote { server, url, habit, protocol: endpoint.protocol }))
    }

    pub async fn list_models(&self, endpoint: &Endpoint, env: &Env) -> Result<Vec<ListedModel>, ModelError> {
        let server = self.server(endpoint, env)?;
        let page = match endpoint.protocol {
            Protocol::Anthropic => Some(("limit", "1000")),
            Protocol::Gemini => Some(("pageSize", "1000")),
            Protocol::OpenAiChat | Protocol::OpenAiResponses => None,
        };
        let listing = async {
            let response = server.send(server.client.get(server.url(&["models"], page))).await?;
            listed(&read_start(response, MAX_LIST_BYTES).await)
        };
        let patience = server.idle_timeout.min(SHORT_TIMEOUT);
        let listed = timeout(patience, listing).await.unwrap_or(Err(Fault::silent(patience)));
        listed.map_err(|fault| server.voice.report(fault))
    }

    fn server(&self, endpoint: &Endpoint, env: &Env) -> Result<Server, ModelError> {
        let base = Url::parse(&endpoint.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| ModelError {
            kind: ErrorKind::Fatal,
            cause: "the provider's base URL is not valid".into(),
            advice: "Write it like https://example.com/v1.",
        })?;
        let voice = Voice::new(endpoint, &base);
        let connect = || {
            let network = Network::to(&base, env)?;
            Ok((headers(endpoint)?, network.proxy.is_some(), self.client(network)?))
        };
        let (headers, proxied, client) = connect().map_err(|fault| voice.report(fault))?;
        Ok(Server { client, base, headers, proxied, idle_timeout: endpoint.idle_timeout, voice })
    }

    fn client(&self, network: Network) -> Result<Client, Fault> {
        let mut clients = self.clients.lock();
        let client = match clients.iter().position(|(known, _)| *known == network) {
            Some(at) => clients.remove(at).1,
            None => network.client()?,
        };
        if clients.len() == MAX_CLIENTS {
            clients.remove(0);
        }
        clients.push((network, client.clone()));
        Ok(client)
    }
}

fn headers(endpoint: &Endpoint) -> Result<HeaderMap, Fault> {
    let key = endpoint.api_key.as_ref().map(|key| key.0.trim()).filter(|key| !key.is_empty());
    let key = key.map(|key| match endpoint.protocol {
        Protocol::OpenAiChat | Protocol::OpenAiResponses => ("authorization", format!("Bearer {key}")),
        Protocol::Anthropic => ("x-api-key", key.to_owned()),
        Protocol::Gemini => ("x-goog-api-key", key.to_owned()),
    });
    let version =
        (endpoint.protocol == Protocol::Anthropic).then(|| ("anthropic-version", "2023-06-01".into()));
    let chosen = endpoint.headers.iter().map(|(name, value)| (name.as_str(), value.0.trim().to_owned()));
    let mut headers = HeaderMap::new();
    for (name, value) in key.into_iter().chain(version).chain(chosen) {
        let invalid = || {
            let cause =
                format!("cannot be sent the header {name:?}, which has a character that HTTP forbids");
            Fault::fatal(cause, "Check the API key and the provider's headers.")
        };
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers
            .try_insert(HeaderName::try_from(name).map_err(|_| invalid())?, value)
            .map_err(|_| invalid())?;
    }
    Ok(headers)
}

/// Words a server's faults for a person and for the log.
struct Voice {
    origin: String,
    /// Longest first, so that none is left half hidden.
    secrets: Vec<String>,
}

impl Voice {
    fn new(endpoint: &Endpoint, base: &Url) -> Self {
        let given = endpoint.api_key.iter().chain(endpoint.headers.iter().map(|(_, value)| value));
        let words = given.flat_map(|secret| secret.0.split_whitespace()).filter(|&word| word != "Bearer");
        let mut secrets: Vec<_> = words.chain(base.password()).map(str::to_owned).collect();
        secrets.extend(base.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { origin: base.origin().ascii_serialization(), secrets }
    }

    fn report(&self, Fault { kind, cause, advice }: Fault) -> ModelError {
        let cause = self.secrets.iter().fold(cause, |cause, secret| cause.replace(secret, "***"));
        let cause = one_line(&cause, 500);
        ModelError { kind, cause: format!("{} {}", self.origin, cause.trim_end_matches('.')), advice }
    }
}

struct Server {
    client: Client,
    base: Url,
    headers: HeaderMap,
    proxied: bool,
    idle_timeout: Duration,
    voice: Voice,
}

impl Server {
    fn url(&self, path: &[&str], query: Option<(&str, &str)>) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }

    /// The response, if its status is a success.
    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let sent = timeout(self.idle_timeout, request.headers(self.headers.clone()).send()).await;
        let response =
            sent.map_err(|_| Fault::silent(self.idle_timeout))?.map_err(|error| self.failed(error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok(response);
        }
        if status.is_redirection() {
            let target = headers.get(LOCATION).and_then(|to| self.base.join(to.to_str().ok()?).ok());
            let shown = target.map(|to| format!("{}{}", to.origin().ascii_serialization(), to.path()));
            let cause = format!("redirects to {}", shown.as_deref().unwrap_or("an unnamed address"));
            return Err(Fault::fatal(cause, "If you trust that server, make it the provider's base URL."));
        }
        let body = timeout(self.idle_timeout.min(SHORT_TIMEOUT), read_start(response, MAX_ERROR_BYTES)).await;
        Err(Fault::answered(status.as_u16(), &headers, &body.unwrap_or_default()))
    }

    fn failed(&self, error: reqwest::Error) -> Fault {
        if !error.is_connect() {
            return dropped(error);
        }
        let reason = root_cause(error);
        if reason.contains("certificate") {
            let advice =
                "If a private authority signed it, set SSL_CERT_FILE to that authority's certificate.";
            Fault::fatal(format!("cannot be verified: {reason}"), advice)
        } else {
            let advice = match self.proxied {
                true => "Check the proxy that the environment names, the base URL and the network.",
                false => "Check that the server is running, the base URL and the network.",
            };
            Fault { kind: ErrorKind::Unreachable, cause: format!("cannot be reached: {reason}"), advice }
        }
    }
}

struct Remote {
    server: Server,
    url: Url,
    habit: Arc<Habit>,
    protocol: Protocol,
}

#[async_trait]
impl Model for Remote {
    async fn respond(&self, body: Bytes, on_delta: &(dyn Fn(Delta) + Sync)) -> Result<Reply, ModelError> {
        let server = &self.server;
        let request = server.client.post(self.url.clone()).body(body);
        let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, "text/event-stream");
        let reply = async {
            let chunks = server.send(request).await?.bytes_stream().map_err(dropped).boxed();
            read_reply(self.protocol, chunks, server.idle_timeout, &self.habit, on_delta).await
        };
        reply.await.map_err(|fault| server.voice.report(fault))
    }
}

fn dropped(error: reqwest::Error) -> Fault {
    Fault::transient(format!("dropped the connection: {}", root_cause(error)))
}

/// As much of the body as arrives, up to `limit` bytes.
async fn read_start(mut response: Response, limit: usize) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk.iter().take(limit - body.len()));
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn listed(body: &str) -> Result<Vec<ListedModel>, Fault> {
    const WINDOWS: &[&str] = &[
        "/context_length",
        "/context_window",
        "/max_context_length",
        "/max_model_len",
        "/max_input_tokens",
        "/inputTokenLimit",
        "/meta/n_ctx",
    ];
    let json = serde_json::from_str(body).unwrap_or(Value::Null);
    if Fault::is_error(&json) {
        return Err(Fault::reported(body));
    }
    // Ollama with nothing installed lists null.
    let entries = json.get("data").or(json.get("models")).or(json.is_array().then_some(&json));
    let advice = "Check the provider's base URL and protocol.";
    let entries = entries.ok_or_else(|| Fault::fatal("sent no list of models", advice))?;
    let models = list(entries).iter().filter_map(|entry| {
        let methods = entry.get("supportedGenerationMethods").map(list);
        let id = entry["id"].as_str().unwrap_or(text(&entry["name"]).trim_start_matches("models/"));
        let context_window = WINDOWS.iter().find_map(|path| entry.pointer(path)?.as_u64().filter(|&n| n > 0));
        let generates = methods.is_none_or(|methods| methods.contains(&"generateContent".into()));
        (generates && !id.is_empty()).then(|| ListedModel { id: id.to_owned(), context_window })
    });
    Ok(models.collect())
}

#[cfg(test)]
mod tests;
