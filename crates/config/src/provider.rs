//! A provider: a preset, a table of the file, or the one laid over the other.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rutter_core::Protocol;
use rutter_models::{Endpoint, Secret, Tuning};
use url::{Host, Url};

use crate::presets::Preset;

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A laptop is silent for as long as it takes to read a long prompt.
const LOOPBACK_IDLE_TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_REQUESTS: u32 = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub name: String,
    pub protocol: Protocol,
    pub base_url: BaseUrl,
    pub key_variables: Vec<String>,
    pub needs_key: bool,
    pub default_model: Option<&'static str>,
    /// `config.toml` has a table for it.
    pub configured: bool,
    pub(crate) headers: Vec<(String, Secret)>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) max_requests: u32,
    pub(crate) models: BTreeMap<String, Tuning>,
}

impl Provider {
    pub fn new(name: ProviderName, protocol: Protocol, base_url: BaseUrl) -> Self {
        Self {
            name: name.0,
            protocol,
            base_url,
            key_variables: Vec::new(),
            needs_key: false,
            default_model: None,
            configured: false,
            headers: Vec::new(),
            idle_timeout: None,
            max_requests: MAX_REQUESTS,
            models: BTreeMap::new(),
        }
    }

    pub fn at(self, base_url: BaseUrl) -> Self {
        Self { base_url, ..self }
    }

    pub fn has_headers(&self) -> bool {
        !self.headers.is_empty()
    }

    pub fn endpoint(&self, api_key: Option<Secret>) -> Endpoint {
        let usual = if self.base_url.is_loopback() { LOOPBACK_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
        Endpoint {
            protocol: self.protocol,
            base_url: self.base_url.0.clone(),
            api_key,
            headers: self.headers.clone(),
            idle_timeout: self.idle_timeout.unwrap_or(usual),
        }
    }
}

impl From<&Preset> for Provider {
    fn from(preset: &Preset) -> Self {
        Self {
            key_variables: preset.key_variables.iter().map(|&name| name.into()).collect(),
            needs_key: preset.default_model.is_some(),
            default_model: preset.default_model,
            ..Self::new(ProviderName(preset.name.into()), preset.protocol, BaseUrl(preset.base_url.into()))
        }
    }
}

/// What may stand before the slash of `provider/model`.
#[derive(Clone, Debug)]
pub struct ProviderName(String);

impl ProviderName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ProviderName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let fits = |c: char| c.is_alphanumeric() || "._-".contains(c);
        if (1..=64).contains(&name.chars().count()) && name.chars().all(fits) {
            Ok(Self(name.into()))
        } else {
            Err("a provider's name has up to 64 letters, digits, dots, dashes and underscores")
        }
    }
}

/// An HTTP address in normal form, with no slash at its end. It holds no secret, so it may be shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl(String);

impl BaseUrl {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_loopback(&self) -> bool {
        Url::parse(&self.0).is_ok_and(|url| match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
            Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
            None => false,
        })
    }

    pub(crate) fn loopback_port(&self) -> Option<u16> {
        Url::parse(&self.0).ok().filter(|_| self.is_loopback())?.port_or_known_default()
    }
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an http or https address, such as http://127.0.0.1:8080/v1")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("an address cannot hold a user or password; use `headers` or a key");
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err("an address cannot hold `?` or `#`; end it at the version, such as /v1");
        }
        let address = url.as_str().trim_end_matches('/');
        let path = url.path().trim_end_matches('/');
        if ["/chat/completions", "/responses", "/messages"].iter().any(|route| path.ends_with(route)) {
            return Err("Rutter adds the route itself; end the address at the version, such as /v1");
        }
        Ok(Self(address.into()))
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
