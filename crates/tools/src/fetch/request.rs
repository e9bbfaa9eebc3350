//! A GET and its redirects, with each hop judged and resolved as the sandbox's proxy does it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Certificate, Client, Proxy, Response, StatusCode, Url, redirect};
use rustls_native_certs::load_certs_from_paths;
use rutter_core::text::one_line;
use rutter_core::{Env, Permission};
use rutter_sandbox::{Gate, Policy, Route, Target, Verdict, normal_host};
use tokio::time::Instant;

use super::FetchError;
use crate::Context;

pub const MAX_BODY_BYTES: usize = 10 << 20;
pub const MAX_REDIRECTS: usize = 10;
/// For all hops together. Waiting for a person does not count.
pub const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_URL_BYTES: usize = 8 << 10;

pub struct Hop {
    /// Its host is spelled as the target's is, so the name that is judged is the one that is reached.
    pub url: Url,
    pub target: Target,
}

pub struct Reply {
    pub url: Url,
    pub status: StatusCode,
    /// In lower case.
    pub content_type: String,
    pub body: Vec<u8>,
}

impl Hop {
    pub fn new(link: &str, base: Option<&Url>) -> Result<Self, FetchError> {
        let bad = |why| FetchError::BadUrl(one_line(link, 200), why);
        let url = Url::options().base_url(base).parse(link).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| bad("it is not a whole http:// or https:// URL"))?;
        url.set_fragment(None);
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(bad("it is over 8 KiB long"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad("WebFetch sends no user name or password"));
        }
        let host = url.host_str().and_then(normal_host).map(|host| host.to_string());
        let target = host.and_then(|host| {
            url.set_host(Some(&host)).ok()?;
            Target::new(&host, url.port_or_known_default()?)
        });
        Ok(Self { url, target: target.ok_or_else(|| bad("its host or port is not valid"))? })
    }

    async fn send(&self, route: Route, env: Arc<Env>, time: Duration) -> Result<Response, FetchError> {
        let url = self.url.clone();
        // Loading certificates reads files.
        let client = tokio::task::spawn_blocking(move || client(&url, route, &env)).await;
        let client = client.map_err(|error| self.failed(&error))?.map_err(|error| self.failed(&*error))?;
        let request = client.get(self.url.clone()).timeout(time).header(ACCEPT_ENCODING, "identity");
        let request = request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
        let response = request.send().await.map_err(|error| self.failed(&error))?;
        // Only the status is passed on, because the page could quote the credentials.
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(FetchError::Unreachable(
                self.target.clone(),
                "the user's own proxy answered 407".into(),
            ));
        }
        Ok(response)
    }

    async fn receive(self, mut response: Response) -> Result<Reply, FetchError> {
        if response.content_length().is_some_and(|bytes| bytes > MAX_BODY_BYTES as u64) {
            return Err(FetchError::TooBig);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failed(&error))? {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(FetchError::TooBig);
            }
            body.extend_from_slice(&chunk);
        }
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        Ok(Reply { url: self.url, status: response.status(), content_type, body })
    }

    fn failed(&self, error: &(dyn Error + 'static)) -> FetchError {
        if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
            return FetchError::Slow;
        }
        let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        FetchError::Unreachable(self.target.clone(), one_line(&cause.to_string(), 300))
    }
}

/// The call's policy, which alone knows of full mode and of a grant for this call only, and then the run's gate.
struct CallGate<'a> {
    policy: &'a Policy,
    run: Option<Arc<dyn Gate>>,
}

#[async_trait]
impl Gate for CallGate<'_> {
    async fn permits(&self, wanted: Permission) -> bool {
        match (self.policy.judge(&wanted), &self.run) {
            (Verdict::Allow, _) => true,
            (Verdict::Ask(_), Some(gate)) => gate.permits(wanted).await,
            _ => false,
        }
    }
}

pub async fn get(mut hop: Hop, gate: Option<Arc<dyn Gate>>, context: &Context) -> Result<Reply, FetchError> {
    let (gate, mut time) = (CallGate { policy: &context.policy, run: gate }, MAX_TIME);
    for _ in 0..=MAX_REDIRECTS {
        let route = hop.target.route(hop.url.scheme() == "https", &gate, &context.env).await?;
        let start = Instant::now();
        let response = hop.send(route, context.env.clone(), time).await?;
        match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
            Some(next) => hop = Hop::new(&String::from_utf8_lossy(next.as_bytes()), Some(&hop.url))?,
            None => return hop.receive(response).await,
        }
        time = time.saturating_sub(start.elapsed());
    }
    Err(FetchError::Redirects)
}

/// A client for one request, which can take only this route.
fn client(url: &Url, route: Route, env: &Env) -> Result<Client, Box<dyn Error + Send + Sync>> {
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(concat!("rutter/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .no_proxy();
    let builder = match route {
        Route::Direct(addresses) => builder.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses),
        Route::Upstream(upstream) if upstream.uri().scheme_str() == Some("http") => {
            let proxy = Proxy::all(upstream.uri().to_string())?;
            builder.proxy(upstream.basic_auth().cloned().into_iter().fold(proxy, Proxy::custom_http_auth))
        }
        Route::Upstream(_) => return Err("the user's own proxy must be an http:// one".into()),
    };
    let is_encrypted = url.scheme() == "https";
    Ok(if is_encrypted { builder.tls_certs_merge(own_roots(env)) } else { builder.tls_certs_only([]) }
        .build()?)
}

/// The certificates that the user trusts besides the system's.
fn own_roots(env: &Env) -> Vec<Certificate> {
    let folders: Vec<PathBuf> = env.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths).collect();
    let in_folders = folders.iter().flat_map(|folder| load_certs_from_paths(None, Some(folder)).certs);
    let in_file = load_certs_from_paths(env.get("SSL_CERT_FILE").map(Path::new), None).certs;
    let usable =
        in_folders.chain(in_file).filter(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    usable.filter_map(|der| Certificate::from_der(&der).ok()).collect()
}
