//! An HTTP listener: TLS, the limits that hold before anyone has signed in, and the checks of `Host` and
//! `Origin`. It knows no route and no token.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rutter_protocol::{ciphers, is_loopback, tune};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::AbortOnDropHandle;

const MAX_EXCHANGES: usize = 128;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For the TLS handshake, and again for the request's head.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(120);

/// Every response has these, unless its route has set them.
const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Response = hyper::Response<Full<Bytes>>;

#[async_trait]
pub(crate) trait Routes: Send + Sync + 'static {
    /// The body is unread. A route that reads it sets its own limit.
    async fn respond(self: Arc<Self>, request: Request, from: IpAddr) -> Response;
}

#[derive(Clone, Debug)]
pub struct Listen {
    pub address: SocketAddr,
    /// What it answers to, besides loopback and its own address.
    pub names: Vec<String>,
    pub tls: Option<Tls>,
}

/// Two PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    pub chain: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{0} is not loopback, so it needs TLS; add --tls-cert FILE --tls-key FILE")]
    NeedsTls(SocketAddr),
    #[error("{0} does not say what clients will call this Host; add --name NAME")]
    NeedsName(SocketAddr),
    #[error("{0:?} is not a name to answer to; give a domain or an IP address, with no scheme or port")]
    Name(String),
    #[error("cannot use {} for TLS: {cause}", .file.display())]
    Tls { file: PathBuf, cause: String },
    #[error("cannot listen on {address}: {source}")]
    Bind { address: SocketAddr, source: io::Error },
}

impl Listen {
    /// Finds every mistake that can be found without taking the port.
    pub fn check(&self) -> Result<(), ListenError> {
        self.door().map(drop)
    }

    fn door(&self) -> Result<Door, ListenError> {
        let ip = self.address.ip();
        if self.tls.is_none() && !ip.is_loopback() {
            return Err(ListenError::NeedsTls(self.address));
        }
        if self.names.is_empty() && ip.is_unspecified() {
            return Err(ListenError::NeedsName(self.address));
        }
        let own = (!ip.is_unspecified()).then(|| ip.to_string());
        Ok(Door {
            names: self.names.iter().chain(&own).map(|name| as_in_a_url(name)).collect::<Result<_, _>>()?,
            tls: self.tls.as_ref().map(Tls::acceptor).transpose()?,
        })
    }
}

fn as_in_a_url(name: &str) -> Result<String, ListenError> {
    let parsed = url::Host::parse(name).or_else(|_| url::Host::parse(&format!("[{name}]")));
    parsed.map(|host| host.to_string()).map_err(|_| ListenError::Name(name.to_owned()))
}

impl Tls {
    fn acceptor(&self) -> Result<TlsAcceptor, ListenError> {
        let bad = |file: &Path, cause: &dyn Display| ListenError::Tls {
            file: file.into(),
            cause: cause.to_string(),
        };
        let chain =
            CertificateDer::pem_file_iter(&self.chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| bad(&self.chain, &error))?;
        if chain.is_empty() {
            return Err(bad(&self.chain, &"it holds no PEM certificate"));
        }
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| bad(&self.key, &error))?;
        let config = ServerConfig::builder_with_provider(ciphers())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(|error| bad(&self.key, &error))?).into())
    }
}

pub(crate) struct Front {
    pub(crate) address: SocketAddr,
    /// Connections that have not become WebSockets.
    pub(crate) max_exchanges: usize,
    listener: TcpListener,
    door: Arc<Door>,
}

struct Door {
    names: Vec<String>,
    tls: Option<TlsAcceptor>,
}

impl Front {
    pub(crate) async fn bind(listen: &Listen) -> Result<Self, ListenError> {
        let door = Arc::new(listen.door()?);
        let failed = |source| ListenError::Bind { address: listen.address, source };
        let listener = TcpListener::bind(listen.address).await.map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            max_exchanges: MAX_EXCHANGES,
            listener,
            door,
        })
    }

    /// A route's future may be dropped, so what must finish is spawned.
    pub(crate) async fn serve(self, routes: Arc<dyn Routes>) -> Infallible {
        let mut exchanges = VecDeque::<AbortOnDropHandle<_>>::new();
        loop {
            let (stream, from) = match self.listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::error!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            exchanges.retain(|exchange| !exchange.is_finished());
            // The oldest gives way, so that connections which say nothing keep nobody out.
            if exchanges.len() == self.max_exchanges {
                exchanges.pop_front();
            }
            let exchange = self.door.clone().greet(stream, from.ip().to_canonical(), routes.clone());
            exchanges.push_back(AbortOnDropHandle::new(tokio::spawn(timeout(EXCHANGE_PATIENCE, exchange))));
        }
    }
}

impl Door {
    async fn greet(self: Arc<Self>, stream: TcpStream, from: IpAddr, routes: Arc<dyn Routes>) {
        tune(&stream).ok();
        let Some(tls) = &self.tls else { return self.exchange(stream, from, routes).await };
        if let Ok(Ok(stream)) = timeout(HANDSHAKE_PATIENCE, tls.accept(stream)).await {
            self.exchange(stream, from, routes).await;
        }
    }

    /// One request and its response.
    async fn exchange<S>(self: Arc<Self>, stream: S, from: IpAddr, routes: Arc<dyn Routes>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = service_fn(move |request: Request| {
            let (refusal, routes) = (self.refusal(request.headers()), routes.clone());
            async move {
                let mut response = match refusal {
                    Some(refusal) => refusal,
                    None => routes.respond(request, from).await,
                };
                for (name, value) in HEADERS.into_iter().chain([("connection", "close")]) {
                    response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_PATIENCE).max_buf_size(MAX_HEAD_BYTES);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
    }

    /// A foreign `Host` is a rebound name, and a foreign `Origin` is another site's page. Any port may lead
    /// here, through a tunnel, but the page must have come by the same one.
    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_own =
            |name: &str| is_loopback(name) || self.names.iter().any(|own| own.eq_ignore_ascii_case(name));
        let Some(host) = host.filter(|host| is_own(host.host())) else {
            return Some(plain(StatusCode::MISDIRECTED_REQUEST, "This Host does not answer to that name."));
        };
        // A public name with no TLS here is that of a proxy which has it.
        let scheme = if self.tls.is_none() && is_loopback(host.host()) { "http" } else { "https" };
        let own = format!("{scheme}://{host}");
        let foreign = headers.get_all(header::ORIGIN).iter().any(|origin| origin != own.as_str());
        foreign.then(|| plain(StatusCode::FORBIDDEN, "Another site's page may not use this Host."))
    }
}

pub(crate) fn respond(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(crate) fn plain(status: StatusCode, text: impl Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{text}\n"))
}
