//! The decisions that shape a request. They are logged, so a later catalog cannot change an old request.

use reqwest::Url;
use rutter_core::{Effort, Origin};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::catalog::Name;
use crate::{Tuning, json, network, wire};

/// A way in which one server or model needs its history written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quirk {
    /// The prompt is cached only up to blocks that are marked.
    CacheMarks,
    /// A call's id has exactly nine letters or digits.
    NineCharacterIds,
    /// Only the assistant may speak before the user does.
    AlternatingRoles,
    /// Every assistant message has a `reasoning_content`, if only an empty one.
    ReasoningOnEveryStep,
    /// The first call of every step has a thought signature.
    SignedCalls,
    /// A found tool is loaded at the place in the conversation where it was found.
    LoadsTools,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Top-level fields of the request.
    #[serde(default)]
    pub fields: Map<String, Value>,
    #[serde(default)]
    pub quirks: Vec<Quirk>,
}

impl Settings {
    pub fn set(&mut self, patch: Value) {
        json::merge(&mut self.fields, &patch);
    }

    pub fn quirk_if(&mut self, applies: bool, quirk: Quirk) {
        self.quirks.extend(applies.then_some(quirk));
    }
}

/// What an adapter decides from.
pub struct Facts<'a> {
    pub model: &'a str,
    pub name: Name,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<u64>,
    pub cache_key: &'a str,
    url: Option<Url>,
}

impl Facts<'_> {
    /// Whether the server is in one of these domains.
    pub fn served_by(&self, domains: &[&str]) -> bool {
        let host = self.url.as_ref().and_then(Url::host_str).unwrap_or_default();
        let mut subdomains = domains.iter().filter_map(|domain| host.strip_suffix(domain));
        subdomains.any(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    }

    pub fn is_local(&self) -> bool {
        self.url.as_ref().is_some_and(network::is_loopback)
    }
}

/// The value of `Prefix::settings`. `cache_key` is the same for all requests that share a prefix.
pub fn settings(origin: &Origin, base_url: &str, tuning: &Tuning, cache_key: &str) -> Map<String, Value> {
    let mut settings = wire::of(origin.protocol).settings(&Facts {
        model: &origin.model,
        name: Name::of(&origin.model),
        effort: tuning.effort,
        max_output_tokens: tuning.max_output_tokens,
        cache_key: rutter_core::text::head(cache_key, 64),
        url: Url::parse(base_url).ok(),
    });
    settings.set(json!(tuning.extra_body));
    Map::from_iter([("fields".into(), settings.fields.into()), ("quirks".into(), json!(settings.quirks))])
}

#[cfg(test)]
mod tests;
