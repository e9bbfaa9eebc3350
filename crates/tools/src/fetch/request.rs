//! A GET and its redirects, with each hop judged and resolved as the sandbox's proxy does it.

use std::error::Error;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Response, StatusCode, Url};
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
        let client = route.client(&self.url, env).await.map_err(|error| self.failed(&*error))?;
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

    fn forbids(&self, wanted: &Permission) -> bool {
        matches!(self.policy.judge(wanted), Verdict::Deny(_))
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
