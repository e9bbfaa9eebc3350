//! The routes: signing in, the GUI's files, and the protocol over WebSocket.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use rutter_protocol::{Access, MAX_FRAME_BYTES, web_frames, web_limit};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;

use super::front::{Request, Response, Routes, plain};
use super::pages;
use super::tokens::Holder;
use crate::connection;
use crate::host::Host;
use crate::peer::Peer;

/// No request that only reads is long.
const MAX_WATCH_MESSAGE_BYTES: usize = 64 << 10;
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Gui,
    Remote,
}

pub(super) struct Site {
    host: Arc<Host>,
    audience: Audience,
    /// Ends its listener and its sockets.
    pub(super) closed: CancellationToken,
}

#[async_trait]
impl Routes for Site {
    async fn respond(self: Arc<Self>, request: Request, from: IpAddr) -> Response {
        let Some(token) = offered_token(&request) else { return unknown(&request) };
        let holder = self.host.web.tokens.holder(&token);
        let Some(holder) = holder.filter(|holder| !holder.entry.gui || self.audience == Audience::Gui) else {
            let mut response = unknown(&request);
            // Only wrong tokens are held up. Any web page can fail from its reader's address.
            if self.host.web.failures.is_one_too_many(from, Instant::now()) {
                sleep(FAILURE_PAUSE).await;
                *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            }
            return response;
        };
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/ws") => self.upgrade(request, holder),
            (&Method::GET, path) => {
                if holder.entry.gui && path == "/" {
                    self.host.forget_sign_in_file();
                }
                self.host.web.pages.get(path, &token).await
            }
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "Only GET is served."),
        }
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
    pub(super) fn new(host: Arc<Host>, audience: Audience) -> Self {
        Self { host, audience, closed: CancellationToken::new() }
    }

    fn upgrade(self: Arc<Self>, mut request: Request, holder: Holder) -> Response {
        let response = match create_response_with_body(&request, Default::default) {
            Ok(response) => response,
            Err(error) => return plain(StatusCode::BAD_REQUEST, error),
        };
        let seats = [&holder.sockets, &self.host.web.sockets].map(|seats| seats.clone().try_acquire_owned());
        if seats.iter().any(Result::is_err) {
            return plain(StatusCode::SERVICE_UNAVAILABLE, "There are too many connections.");
        }
        let peer = Peer { access: holder.entry.access, dismissed: holder.revoked.child_token() };
        let (upgrade, host) = (hyper::upgrade::on(&mut request), self.host.clone());
        host.connections.spawn(async move {
            self.converse(upgrade, peer).await;
            drop(seats);
        });
        response
    }

    async fn converse(&self, upgrade: OnUpgrade, peer: Peer) {
        let Ok(stream) = upgrade.await else { return };
        let limit = if peer.access == Access::Watch { MAX_WATCH_MESSAGE_BYTES } else { MAX_FRAME_BYTES };
        let socket =
            WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(web_limit(limit)));
        let (mut outgoing, incoming) = web_frames(socket.await).split();
        let dismiss_with_the_site = async {
            self.closed.cancelled().await;
            peer.dismissed.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = connection::serve(self.host.clone(), peer.clone(), incoming, &mut outgoing) => {}
            () = dismiss_with_the_site => {}
        }
        timeout(CLOSE_PATIENCE, outgoing.close()).await.ok();
    }
}
