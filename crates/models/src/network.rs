//! How a server is reached: proxy and certificates, from the client's environment and not the Host's.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, Url};
use rustls_native_certs::load_certs_from_paths;
use rutter_core::Env;

use crate::fault::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;
/// Where Linux distributions keep their roots. The usual crates find them too, but only after
/// looking at this process's `SSL_CERT_FILE`, which belongs to whichever client started the Host.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// All that sets one HTTP client apart from another.
#[derive(Clone, PartialEq, Eq)]
pub struct Network {
    pub proxy: Option<Url>,
    no_proxy: String,
    /// `None` if nothing is encrypted, so that no certificate is loaded.
    trust: Option<Trust>,
}

/// Roots to trust besides the system's.
#[derive(Clone, PartialEq, Eq)]
struct Trust {
    file: Option<String>,
    dirs: Option<String>,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

impl Network {
    pub fn to(url: &Url, env: &Env) -> Result<Self, Fault> {
        let either_case = |name: &str| env.get(&name.to_lowercase()).or(env.get(name)).map(str::trim);
        let no_proxy = either_case("NO_PROXY").unwrap_or_default();
        let direct = is_loopback(url) || no_proxy.split(',').any(|entry| entry.trim() == "*");
        let names = [if url.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" }, "ALL_PROXY"];
        let given = names.into_iter().find_map(|name| Some((name, either_case(name)?))).filter(|_| !direct);
        let proxy = given.map(|(name, value)| proxy_url(name, value)).transpose()?;
        let no_proxy = if proxy.is_some() { no_proxy.to_owned() } else { String::new() };

        let encrypted = [url].into_iter().chain(&proxy).any(|url| url.scheme() == "https");
        let variable = |name| env.get(name).map(str::to_owned);
        let trust =
            encrypted.then(|| Trust { file: variable("SSL_CERT_FILE"), dirs: variable("SSL_CERT_DIR") });
        Ok(Self { proxy, no_proxy, trust })
    }

    pub fn client(&self) -> Result<Client, Fault> {
        self.builder()?.build().map_err(unusable)
    }

    fn builder(&self) -> Result<ClientBuilder, Fault> {
        // This fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("rutter/", env!("CARGO_PKG_VERSION")))
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .referer(false)
            .redirect(same_origin_only())
            .no_proxy();
        if let Some(url) = &self.proxy {
            let proxy = Proxy::all(url.clone()).map_err(unusable)?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.no_proxy)));
        }
        Ok(match &self.trust {
            None => builder.tls_certs_only([]),
            Some(trust) if cfg!(target_os = "macos") => builder.tls_certs_merge(trust.roots()?),
            Some(trust) => {
                let bundle = SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file());
                builder.tls_certs_only(load(bundle, None).into_iter().chain(trust.roots()?))
            }
        })
    }
}

impl Trust {
    fn roots(&self) -> Result<Vec<Certificate>, Fault> {
        let mut roots = Vec::new();
        if let Some(file) = self.file.as_deref().map(Path::new) {
            roots = load(Some(file).filter(|file| file.is_file()), None);
            if roots.is_empty() {
                let cause = format!("cannot be verified: {} holds no PEM certificate", file.display());
                return Err(Fault::fatal(cause, "Correct or unset SSL_CERT_FILE."));
            }
        }
        for dir in self.dirs.iter().flat_map(std::env::split_paths) {
            roots.extend(load(None, Some(&dir)));
        }
        Ok(roots)
    }
}

/// Bundles often hold a certificate or two that cannot be used. They must not spoil the rest.
fn load(file: Option<&Path>, dir: Option<&Path>) -> Vec<Certificate> {
    let found = load_certs_from_paths(file, dir).certs.into_iter();
    let usable = found.filter(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    usable.filter_map(|der| Certificate::from_der(&der).ok()).collect()
}

/// The value is left out of the error, since it may hold a password.
fn proxy_url(name: &str, value: &str) -> Result<Url, Fault> {
    let url = if value.contains("://") { Url::parse(value) } else { Url::parse(&format!("http://{value}")) };
    let known =
        |url: &Url| matches!(url.scheme(), "http" | "https" | "socks4" | "socks4a" | "socks5" | "socks5h");
    url.ok().filter(|url| known(url) && url.has_host()).ok_or_else(|| {
        let cause = format!("cannot be reached: {name} is not an http, https or socks5 URL");
        Fault::fatal(cause, "Correct or unset it.")
    })
}

/// Keys travel in headers that an HTTP client does not know to withhold from another server.
fn same_origin_only() -> Policy {
    Policy::custom(|attempt| {
        let at_home =
            attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
        if at_home && keeps_body && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

fn unusable(error: reqwest::Error) -> Fault {
    let cause = format!("cannot be reached: {}", root_cause(error));
    Fault::fatal(cause, "Check the proxy and certificate variables.")
}

/// The innermost error, which is the one that says something, and holds no URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests;
