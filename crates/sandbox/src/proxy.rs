//! The only way out of a sandbox's network: plain HTTP and CONNECT, with each request judged.

mod client;
mod gates;
mod lending;
mod push;
mod repository;
mod target;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_ok;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Version, server};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rutter_core::Env;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

pub(crate) use self::gates::Bounded;
use self::gates::Unasked;
pub use self::lending::{Credential, Lender, Loans};
pub use self::repository::{BadRepository, Repository, is_branch};
pub(crate) use self::target::names_private;
pub use self::target::{Gate, Refusal, Route, Target, normal_host};
use self::target::{Lookup, system_lookup};

const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIME: Duration = Duration::from_secs(60);
const CONNECT_TIME: Duration = Duration::from_secs(30);
/// How long one address may be silent before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);
const TUNNEL_BUFFER_BYTES: usize = 64 << 10;

type Reply = Response<UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>>;
/// The far end of a tunnel, and what has already come from it.
type Tunnel = (TcpStream, Bytes);

/// Serves one client connection. Returns a note for the model if a request was denied.
pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    gate: Arc<dyn Gate>,
    env: Arc<Env>,
    loans: Option<Loans>,
) -> Option<String> {
    serve_by(system_lookup, stream, gate, env, loans).await
}

async fn serve_by(
    lookup: Lookup,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    gate: Arc<dyn Gate>,
    env: Arc<Env>,
    loans: Option<Loans>,
) -> Option<String> {
    let state =
        Arc::new(Connection { lookup, gate, env, loans, denial: Mutex::default(), tunnel: Mutex::default() });
    let shared = state.clone();
    let service = service_fn(move |request| {
        let state = shared.clone();
        async move { io::Result::Ok(state.answer(request).await) }
    });
    let served = server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .without_shutdown()
        .await;
    let tunnel = state.tunnel.lock().take();
    if let Ok(parts) = served {
        let mut client = parts.io.into_inner();
        // A broken connection is for the client to report.
        match tunnel {
            Some(tunnel) => relay(client, &parts.read_buf, tunnel).await.ok(),
            None => client.shutdown().await.ok(),
        };
    }
    state.denial.lock().take()
}

async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    sent: &[u8],
    tunnel: Tunnel,
) -> io::Result<()> {
    let (mut server, received) = tunnel;
    server.write_all(sent).await?;
    client.write_all(&received).await?;
    client.flush().await?;
    copy_bidirectional_with_sizes(&mut client, &mut server, TUNNEL_BUFFER_BYTES, TUNNEL_BUFFER_BYTES).await?;
    Ok(())
}

struct Connection {
    lookup: Lookup,
    gate: Arc<dyn Gate>,
    env: Arc<Env>,
    loans: Option<Loans>,
    denial: Mutex<Option<String>>,
    tunnel: Mutex<Option<Tunnel>>,
}

impl Connection {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let refusal = match self.carry(request).await {
            Ok(reply) => return reply,
            Err(refusal) => refusal,
        };
        let status = match refusal {
            Refusal::Denied(_) | Refusal::Forbidden(_) | Refusal::Ungranted(..) => {
                *self.denial.lock() = Some(refusal.to_string());
                StatusCode::FORBIDDEN
            }
            Refusal::Unfit(_) => StatusCode::BAD_REQUEST,
            Refusal::Unreachable(..) => StatusCode::BAD_GATEWAY,
        };
        let mut reply = text_reply(status, format!("{refusal}\n"));
        reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        // Closing delivers the note now, and not whenever the client lets go.
        reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        reply
    }

    async fn carry(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let target = target_of(&request)?;
        if let Some(loans) = self.loans.as_ref().filter(|_| target.host() == lending::STAND_IN) {
            return self.lend(loans, request).await;
        }
        let tunnels = request.method() == Method::CONNECT;
        let route = target.route_by(self.lookup, tunnels, &*self.gate, &self.env).await?;
        let carried = async {
            let server = timeout(CONNECT_TIME, connect(&route)).await??;
            server.set_nodelay(true)?;
            if !tunnels {
                return forward(request, &target, &route, server).await;
            }
            let tunnel = match route {
                Route::Direct(_) => (server, Bytes::new()),
                Route::Upstream(_) => {
                    timeout(CONNECT_TIME, tunnel_through(server, &target, &route)).await??
                }
            };
            *self.tunnel.lock() = Some(tunnel);
            Ok(text_reply(StatusCode::OK, String::new()))
        };
        carried.await.map_err(|cause| target.unreachable(cause))
    }
}

fn text_reply(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Full::from(text).map_err(Into::into).boxed_unsync());
    *reply.status_mut() = status;
    reply
}

fn target_of(request: &Request<Incoming>) -> Result<Target, Refusal> {
    let named = |authority: &Authority, usual_port| {
        // `port_u16` cannot tell a missing port from one that is out of range.
        let port = if authority.as_str() == authority.host() { usual_port } else { authority.port_u16() };
        Target::new(authority.host(), port?)
    };
    let uri = request.uri();
    if request.method() == Method::CONNECT {
        let target = uri.authority().and_then(|authority| named(authority, None));
        return target.ok_or(Refusal::Unfit("CONNECT needs a host and a port"));
    }
    if request.method() == Method::TRACE {
        return Err(Refusal::Unfit("TRACE could echo the credentials of another proxy"));
    }
    let target = uri.authority().filter(|_| uri.scheme_str() == Some("http"));
    let target = target.and_then(|authority| named(authority, Some(80)));
    let target =
        target.ok_or(Refusal::Unfit("it takes a whole http:// URL, or CONNECT for anything else"))?;
    let agrees = |host: &HeaderValue| {
        Authority::try_from(host.as_bytes())
            .is_ok_and(|host| named(&host, Some(80)).as_ref() == Some(&target))
    };
    if !request.headers().get_all(header::HOST).iter().all(agrees) {
        return Err(Refusal::Unfit("the Host header differs from the URL"));
    }
    Ok(target)
}

async fn connect(route: &Route) -> io::Result<TcpStream> {
    match route {
        Route::Direct(addresses) if addresses.is_empty() => Err(io::Error::other("the name has no address")),
        Route::Direct(addresses) => {
            let attempt = |(&address, place): (&SocketAddr, u32)| {
                Box::pin(async move {
                    if place > 0 {
                        sleep(HEAD_START * place).await;
                    }
                    TcpStream::connect(address).await
                })
            };
            Ok(select_ok(addresses.iter().zip(0..).map(attempt)).await?.0)
        }
        Route::Upstream(proxy) => {
            let uri = proxy.uri();
            let host = uri.host().filter(|_| uri.scheme_str() == Some("http"));
            let host = host.ok_or_else(|| io::Error::other("the user's own proxy must be an http:// one"))?;
            let connected = TcpStream::connect(format!("{host}:{}", uri.port_u16().unwrap_or(80))).await;
            connected.map_err(|error| io::Error::other(format!("the user's own proxy failed: {error}")))
        }
    }
}

/// Each request has a connection of its own and is framed anew, so a body cannot smuggle a second one.
async fn forward(
    mut request: Request<Incoming>,
    target: &Target,
    route: &Route,
    server: TcpStream,
) -> io::Result<Reply> {
    let authority = target.authority();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let origin =
        if matches!(route, Route::Upstream(_)) { format!("http://{authority}") } else { String::new() };
    *request.uri_mut() =
        format!("{origin}{}{query}", request.uri().path()).parse().map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    drop_hop_headers(request.headers_mut());
    address(request.headers_mut(), &authority, route)?;

    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true);
    let (mut sender, driver) = builder.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
    // It ends when the reply has been read or dropped.
    tokio::spawn(driver);
    let mut reply = sender.send_request(request).await.map_err(io::Error::other)?;
    if reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(upstream_refusal(reply.status()));
    }
    drop_hop_headers(reply.headers_mut());
    Ok(reply.map(|body| body.map_err(Into::into).boxed_unsync()))
}

async fn tunnel_through(proxy: TcpStream, target: &Target, route: &Route) -> io::Result<Tunnel> {
    let authority = target.to_string();
    let mut request = Request::connect(&authority).body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    address(request.headers_mut(), &authority, route)?;
    let (mut sender, driver) = http1::handshake(TokioIo::new(proxy)).await.map_err(io::Error::other)?;
    tokio::spawn(driver.with_upgrades());
    let reply = sender.send_request(request).await.map_err(io::Error::other)?;
    if !reply.status().is_success() {
        return Err(upstream_refusal(reply.status()));
    }
    let upgraded = hyper::upgrade::on(reply).await.map_err(io::Error::other)?;
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| io::ErrorKind::Unsupported)?;
    Ok((parts.io.into_inner(), parts.read_buf))
}

/// Only the status is passed on, because the page could quote the credentials.
fn upstream_refusal(status: StatusCode) -> io::Error {
    io::Error::other(format!("the user's own proxy answered {status}"))
}

fn address(headers: &mut HeaderMap, authority: &str, route: &Route) -> io::Result<()> {
    headers.insert(header::HOST, authority.parse().map_err(io::Error::other)?);
    if let Route::Upstream(proxy) = route
        && let Some(credentials) = proxy.basic_auth()
    {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    Ok(())
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = listed.collect::<Vec<_>>().join(",");
    let always = "connection,expect,keep-alive,proxy-authorization,proxy-connection,te,upgrade";
    for name in always.split(',').chain(listed.split(',')) {
        headers.remove(name.trim());
    }
}
