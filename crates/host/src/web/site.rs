//! The routes: signing in, the GUI's files, webhooks, and the protocol over WebSocket.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use rutter_protocol::{Access, MAX_FRAME_BYTES, RpcError, web_frames, web_limit};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use super::failures::Failures;
use super::front::{Request, Response, Routes, plain};
use super::pages::{self, Assets, Pages};
use crate::connection;
use crate::gateway::{Purse, Registry};
use crate::host::Host;
use crate::peer::Peer;

/// No request that only reads is long.
const MAX_WATCH_MESSAGE_BYTES: usize = 64 << 10;
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// Whose tokens a site takes, and to which Host they lead.
pub(crate) enum Audience {
    Gui(Arc<Host>),
    Remote(Arc<Host>),
    Tenants(Arc<Registry>),
}

/// What the sites of one process share.
pub(crate) struct Lobby {
    pub(super) pages: Pages,
    failures: Failures,
    sockets: Arc<Semaphore>,
}

/// What a good token gives.
pub(crate) struct Pass {
    pub(crate) host: Arc<Host>,
    pub(crate) peer: Peer,
    /// The sockets that are left to its token, or to its tenant.
    pub(crate) seats: Arc<Semaphore>,
    pub(crate) purse: Option<Arc<Purse>>,
    /// A gateway watches a token for as long as this is held.
    pub(crate) _revoked: Arc<CancellationToken>,
}

pub(crate) struct Site {
    lobby: Arc<Lobby>,
    audience: Audience,
    /// Ends its listener and its sockets.
    pub(super) closed: CancellationToken,
}

impl Lobby {
    pub(crate) fn new(assets: Assets, max_sockets: usize) -> Self {
        let sockets = Arc::new(Semaphore::new(max_sockets));
        Self { pages: Pages::new(assets), failures: Failures::default(), sockets }
    }
}

#[async_trait]
impl Routes for Site {
    async fn respond(self: Arc<Self>, request: Request, from: IpAddr) -> Response {
        let responded = match request.uri().path().strip_prefix("/hooks/").map(str::to_owned) {
            Some(path) if request.method() == Method::POST => self.hook(&path, request).await,
            _ => self.for_holder(request, from).await,
        };
        responded.unwrap_or_else(|error| {
            tracing::error!("cannot serve a request from {from}: {error}");
            plain(StatusCode::BAD_GATEWAY, "The fleet's storage is away. Try again.")
        })
    }
}

fn offered_token(request: &Request) -> Option<String> {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer =
        header.and_then(|text| text.split_once(' ')).filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let in_query = query.find(|(name, _)| name == "token").map(|(_, token)| token);
    bearer.map(|(_, token)| token).or(in_query.as_deref()).map(|token| token.trim().to_owned())
}

fn unknown(request: &Request) -> Response {
    let mut response = match request.uri().path() {
        "/" => pages::sign_in(),
        _ => plain(StatusCode::UNAUTHORIZED, "This needs a token."),
    };
    response.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    response
}

impl Site {
    pub(crate) fn new(lobby: Arc<Lobby>, audience: Audience) -> Self {
        Self { lobby, audience, closed: CancellationToken::new() }
    }

    /// A webhook has a signature in place of a token.
    async fn hook(&self, path: &str, request: Request) -> Result<Response, RpcError> {
        let (host, path) = match &self.audience {
            Audience::Gui(host) | Audience::Remote(host) => (Some(host.clone()), path.to_owned()),
            Audience::Tenants(registry) => {
                let (tenant, rest) = path.split_once('/').unwrap_or_default();
                (registry.find(tenant).await?, rest.to_owned())
            }
        };
        let Some(host) = host else { return Ok(plain(StatusCode::NOT_FOUND, "There is no such webhook.")) };
        // Spawned, as it may be in a commit when its sender goes.
        let taken = host.connections.clone().spawn(async move { host.take_hook(&path, request).await });
        Ok(taken.await.unwrap_or_else(|_| plain(StatusCode::INTERNAL_SERVER_ERROR, "It failed. Try again.")))
    }

    async fn for_holder(self: Arc<Self>, request: Request, from: IpAddr) -> Result<Response, RpcError> {
        let Some(token) = offered_token(&request) else { return Ok(unknown(&request)) };
        let Some(pass) = self.pass(&token, request.uri().path()).await? else {
            let mut response = unknown(&request);
            // Only wrong tokens are held up. Any web page can fail from its reader's address.
            if self.lobby.failures.is_one_too_many(from, Instant::now()) {
                sleep(FAILURE_PAUSE).await;
                *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            }
            return Ok(response);
        };
        Ok(match (request.method(), request.uri().path()) {
            (&Method::GET, "/ws") => self.upgrade(request, pass),
            (&Method::GET, path) => self.lobby.pages.get(path, &token).await,
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "Only GET is served."),
        })
    }

    async fn pass(&self, token: &str, path: &str) -> Result<Option<Pass>, RpcError> {
        let (host, takes_gui_tokens) = match &self.audience {
            Audience::Gui(host) => (host, true),
            Audience::Remote(host) => (host, false),
            Audience::Tenants(registry) => return registry.pass(token).await,
        };
        let holder = host.web.tokens.holder(token).filter(|holder| !holder.entry.gui || takes_gui_tokens);
        let Some(holder) = holder else { return Ok(None) };
        if holder.entry.gui && path == "/" {
            host.forget_sign_in_file();
        }
        Ok(Some(Pass {
            host: host.clone(),
            peer: Peer { access: holder.entry.access, dismissed: holder.revoked.child_token() },
            seats: holder.sockets,
            purse: None,
            _revoked: Arc::new(holder.revoked),
        }))
    }

    fn upgrade(self: Arc<Self>, mut request: Request, pass: Pass) -> Response {
        let response = match create_response_with_body(&request, Default::default) {
            Ok(response) => response,
            Err(error) => return plain(StatusCode::BAD_REQUEST, error),
        };
        let seats = [&pass.seats, &self.lobby.sockets].map(|seats| seats.clone().try_acquire_owned());
        if seats.iter().any(Result::is_err) {
            return plain(StatusCode::SERVICE_UNAVAILABLE, "There are too many connections.");
        }
        let upgrade = hyper::upgrade::on(&mut request);
        pass.host.connections.clone().spawn(async move {
            self.converse(upgrade, &pass).await;
            drop(seats);
        });
        response
    }

    async fn converse(&self, upgrade: OnUpgrade, Pass { host, peer, purse, .. }: &Pass) {
        let Ok(stream) = upgrade.await else { return };
        let pay = |bytes| {
            if purse.as_ref().is_some_and(|purse| !purse.covers(bytes)) {
                tracing::warn!("closed a socket, as its tenant's messages take too much memory");
                peer.dismissed.cancel();
            }
        };
        // A message is paid for as it arrives.
        let arrived = AtomicUsize::new(0);
        let count = |bytes: &[u8]| pay(arrived.fetch_add(bytes.len(), Ordering::Relaxed) + bytes.len());
        let stream = InspectReader::new(TokioIo::new(stream), count);
        let limit = if peer.access == Access::Watch { MAX_WATCH_MESSAGE_BYTES } else { MAX_FRAME_BYTES };
        let socket = WebSocketStream::from_raw_socket(stream, Role::Server, Some(web_limit(limit)));
        let (outgoing, incoming) = web_frames(socket.await).split();
        let incoming = incoming.inspect(|_| arrived.store(0, Ordering::Relaxed));
        let mut outgoing = outgoing.with(|text: String| {
            pay(text.len());
            std::future::ready(std::io::Result::Ok(text))
        });
        let dismiss_with_the_site = async {
            self.closed.cancelled().await;
            peer.dismissed.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = connection::serve(host.clone(), peer.clone(), incoming, &mut outgoing) => {}
            () = dismiss_with_the_site => {}
        }
        timeout(CLOSE_PATIENCE, outgoing.close()).await.ok();
    }
}
