//! Webhooks: where they arrive, and how a call becomes a firing.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{StatusCode, header};
use ring::rand::SystemRandom;
use rutter_core::{
    Input, InputId, MAX_PAYLOAD_BYTES, Session, SessionId, Trigger, WakeupChange, WakeupId, text,
};
use rutter_protocol::{Code, DeliverHook, Endpoint, GetEndpoint, Method, RpcError, replace_file};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::signature::Secret;
use crate::errors::{About, blocking};
use crate::host::{Host, now};
use crate::web::{Front, Listen, Ports, Request, Response, Routes, plain};

const KEY_FILE: &str = "webhook.key";
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const MAX_WAITING_CALLS: usize = 100;
const MAX_CALLS_A_MINUTE: usize = 120;
const MAX_REPEATS_A_MINUTE: u32 = 10;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Hooks {
    key: OnceCell<[u8; 32]>,
    listener: Mutex<Option<(u16, AbortOnDropHandle<()>)>>,
    minutes: parking_lot::Mutex<HashMap<(SessionId, WakeupId), Minute>>,
}

/// A webhook's signed calls of late, and how often each came. Neither a forgery nor a replay shuts others out.
struct Minute {
    began: Instant,
    calls: HashMap<InputId, u32>,
}

impl Hooks {
    fn is_one_too_many(&self, call: &DeliverHook) -> bool {
        let mut minutes = self.minutes.lock();
        minutes.retain(|_, minute| minute.began.elapsed() < MINUTE);
        let Minute { calls, .. } = minutes
            .entry((call.session.clone(), call.wakeup.clone()))
            .or_insert_with(|| Minute { began: Instant::now(), calls: HashMap::new() });
        if calls.len() >= MAX_CALLS_A_MINUTE && !calls.contains_key(&call.id) {
            return true;
        }
        let count = calls.entry(call.id.clone()).or_default();
        *count = count.saturating_add(1);
        *count > MAX_REPEATS_A_MINUTE
    }

    pub(super) async fn stop_listening(&self) {
        self.listener.lock().await.take();
    }
}

/// What becomes of a call.
#[derive(Clone, Copy)]
enum Verdict {
    Accepted,
    Ping,
    /// Also for a bad signature, so that nothing tells which webhooks there are.
    Unknown,
    Paused,
    TooMany,
    TooLarge,
    Unread,
    NotPost,
    Unavailable,
}

impl Verdict {
    fn response(self) -> Response {
        let (status, text) = match self {
            Self::Accepted => (StatusCode::ACCEPTED, "Accepted."),
            Self::Ping => (StatusCode::OK, "The signature is good. A ping starts no turn."),
            Self::Unknown => (StatusCode::NOT_FOUND, "There is no such webhook."),
            Self::Paused => (StatusCode::CONFLICT, "This webhook is paused."),
            Self::TooMany => (StatusCode::TOO_MANY_REQUESTS, "This webhook has too many calls. Try later."),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The body may have 1 MiB at most."),
            Self::Unread => (StatusCode::BAD_REQUEST, "The body did not arrive whole."),
            Self::NotPost => (StatusCode::METHOD_NOT_ALLOWED, "A webhook takes only POST."),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "It could not be stored. Try again."),
        };
        let mut response = plain(status, text);
        if matches!(self, Self::TooMany | Self::Unavailable) {
            response.headers_mut().insert(header::RETRY_AFTER, MINUTE.as_secs().into());
        }
        response
    }
}

impl From<RpcError> for Verdict {
    fn from(error: RpcError) -> Self {
        if matches!(error.code, Code::NOT_FOUND | Code::AWAY) {
            return Self::Unknown;
        }
        tracing::error!("a webhook's call was not taken: {error}");
        Self::Unavailable
    }
}

/// `Err`: it is not to be delivered.
fn judge(session: &Session, call: &DeliverHook) -> Result<(), Verdict> {
    let standing = session.wakeups.all.get(&call.wakeup).filter(|_| session.away.is_none());
    match standing.filter(|standing| standing.wakeup.trigger == Trigger::Webhook) {
        None => Err(Verdict::Unknown),
        Some(_) if session.inputs.contains_key(&call.id) => Err(Verdict::Accepted),
        Some(standing) if standing.paused => Err(Verdict::Paused),
        Some(_) if session.firings(&call.wakeup).count() >= MAX_WAITING_CALLS => Err(Verdict::TooMany),
        Some(_) => Ok(()),
    }
}

impl Host {
    /// Answers `POST /hooks/…`, on a local Host and on a gateway. `path` is `SESSION/WEBHOOK`.
    pub(crate) async fn take_hook(self: &Arc<Self>, path: &str, request: Request) -> Response {
        self.take_call(path, request).await.err().unwrap_or(Verdict::Accepted).response()
    }

    async fn take_call(self: &Arc<Self>, path: &str, request: Request) -> Result<(), Verdict> {
        let (head, body) = request.into_parts();
        if head.method != hyper::Method::POST {
            return Err(Verdict::NotPost);
        }
        let body = match timeout(BODY_PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(Verdict::TooLarge),
            _ => return Err(Verdict::Unread),
        };
        let named =
            path.split_once('/').and_then(|(session, hook)| session.parse().ok().zip(hook.parse().ok()));
        let (session, wakeup) = named.ok_or(Verdict::Unknown)?;
        let id = self
            .secret(&session, &wakeup)
            .await?
            .check(&head.headers, &body, now())
            .ok_or(Verdict::Unknown)?;
        let payload = text::clip(&String::from_utf8_lossy(&body), MAX_PAYLOAD_BYTES).into_owned();
        let call = DeliverHook { session, id, wakeup, payload };
        if self.alarms.hooks.is_one_too_many(&call) {
            return Err(Verdict::TooMany);
        }
        let _admitted = self.admit_request(Some(DeliverHook::NAME)).await;
        self.read_session(&call.session, |session| judge(session, &call)).await??;
        if head.headers.get("x-github-event").is_some_and(|event| event == "ping") {
            return Err(Verdict::Ping);
        }
        let Some(fleet) = self.fleet() else { return Ok(Box::pin(self.deliver_hook(call)).await?) };
        let params = serde_json::to_value(&call).map_err(|error| Code::INTERNAL.because(error))?;
        Ok(fleet.tell(&call.session, DeliverHook::NAME, params).await?)
    }

    pub(super) async fn deliver_hook(self: &Arc<Self>, call: DeliverHook) -> Result<(), RpcError> {
        let DeliverHook { session, id, wakeup, payload } = call;
        let slot = self.slot(&session);
        let input = Input::Wakeup(WakeupChange::Deliver { wakeup, payload });
        slot.open().await?.journal.deliver(&id, &input).await.about(&session)?;
        self.start_firing(&slot).await
    }

    pub(super) async fn endpoint(self: &Arc<Self>, request: GetEndpoint) -> Result<Endpoint, RpcError> {
        let GetEndpoint { session: id, wakeup } = request;
        let trigger = |session: &Session| {
            session.check_here().and(session.wakeups.get(&wakeup)).map(|it| it.wakeup.trigger.clone())
        };
        if self.read_session(&id, trigger).await?.about(&id)? != Trigger::Webhook {
            return Err(Code::INVALID_PARAMS.because(format!("{wakeup} is a schedule, and has no URL")));
        }
        let secret = self.secret(&id, &wakeup).await?.text();
        if let Some(fleet) = self.fleet() {
            return Ok(Endpoint {
                path: format!("/hooks/{}/{id}/{wakeup}", fleet.tenant()),
                loopback: None,
                secret,
            });
        }
        let (path, port) = (format!("/hooks/{id}/{wakeup}"), self.listen_for_hooks().await?);
        Ok(Endpoint { loopback: Some(format!("http://{}:{port}{path}", Ipv4Addr::LOCALHOST)), path, secret })
    }

    async fn secret(&self, session: &SessionId, wakeup: &WakeupId) -> Result<Secret, RpcError> {
        let path = self.root.path().join(KEY_FILE);
        let load = move || {
            key_in(&path)
                .map_err(|error| Code::STORAGE.because(format!("cannot use {}: {error}", path.display())))
        };
        let key = match self.fleet() {
            Some(fleet) => fleet.key().await?,
            None => *self.alarms.hooks.key.get_or_try_init(|| blocking(load)).await?,
        };
        Ok(Secret::derive(&key, session, wakeup))
    }

    /// Senders keep the URL, so it never moves to another port by itself.
    pub(super) async fn listen_for_hooks(self: &Arc<Self>) -> Result<u16, RpcError> {
        let mut listener = self.alarms.hooks.listener.lock().await;
        if let Some((port, _)) = *listener {
            return Ok(port);
        }
        let address: SocketAddr = (Ipv4Addr::LOCALHOST, Ports::load(&self.root).hooks.unwrap_or(0)).into();
        let front =
            Front::bind(&Listen { address, names: Vec::new(), tls: None }).await.map_err(|error| {
                let root = self.root.path().display();
                Code::CONFIG.because(format!(
                    "webhooks: {error}. Free the port, or change `hooks` in {root}/ports.json"
                ))
            })?;
        let port = front.address.port();
        if port != address.port() {
            Ports::remember_hooks(&self.root, port)
                .map_err(|error| Code::STORAGE.because(format!("cannot write to the State Root: {error}")))?;
        }
        let (routes, stopping) = (Arc::new(HooksOnly(self.clone())), self.stopping.clone());
        let serving = tokio::spawn(async move {
            stopping.run_until_cancelled(front.serve(routes)).await;
        });
        *listener = Some((port, AbortOnDropHandle::new(serving)));
        Ok(port)
    }
}

/// Makes the key if there is none.
fn key_in(path: &Path) -> io::Result<[u8; 32]> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let random = ring::rand::generate(&SystemRandom::new());
            let key: [u8; 32] = random.map_err(|_| io::Error::other("there is no randomness"))?.expose();
            replace_file(path, key).map(|()| key)
        }
        read => read?.try_into().map_err(|_| io::Error::other("it is damaged; remove it to get new secrets")),
    }
}

struct HooksOnly(Arc<Host>);

#[async_trait]
impl Routes for HooksOnly {
    async fn respond(self: Arc<Self>, request: Request, _: IpAddr) -> Response {
        let (host, path) = (self.0.clone(), request.uri().path().trim_start_matches("/hooks/").to_owned());
        let taken = self.0.connections.spawn(async move { host.take_hook(&path, request).await });
        taken.await.unwrap_or_else(|_| Verdict::Unavailable.response())
    }
}
