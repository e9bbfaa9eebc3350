//! Where a provider is, and what its user has said about a model.

use std::fmt;
use std::time::Duration;

use rutter_core::{Effort, Price, Protocol};
use serde_json::{Map, Value};

/// A key or a header's value. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Nothing here is logged.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub protocol: Protocol,
    /// Up to and including the version, such as `https://api.anthropic.com/v1`.
    pub base_url: String,
    pub api_key: Option<Secret>,
    pub headers: Vec<(String, Secret)>,
    /// How long a response may be silent.
    pub idle_timeout: Duration,
}

/// The user's choices for a model. What is `None` follows from the model's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    pub effort: Option<Effort>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub price: Option<Price>,
    /// Further top-level fields of every request.
    pub extra_body: Map<String, Value>,
}
