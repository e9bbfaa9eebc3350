//! One connection to the Host. Requests are answered in order; open another to overlap them.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::UnixStream;

use crate::frames::line_frames;
use crate::{
    AnyFrames, FleetNotice, Frame, GetStatus, Hello, HostStatus, MAX_FRAME_BYTES, Method, Notification,
    PROTOCOL_VERSION, Remote, RpcError, StateRoot, encode_request, is_same_user,
};

/// How long a Host may take to start, to answer its first request, or to stop.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// A turn or a request that kills its Host every time must not do so for ever.
pub const MAX_HOST_RESTARTS: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Refused(#[from] RpcError),
    #[error("the Host went away")]
    Disconnected,
    #[error("the Host could not start: {0}")]
    Start(String),
    #[error("the Host of {} does not answer; end its process and try again", .0.display())]
    Unresponsive(PathBuf),
    #[error("a Host of version {0} is running, and this Rutter cannot talk to it; run `rutter host stop`")]
    Incompatible(String),
    #[error("cannot use the State Root {}: {source}", .root.display())]
    Root { root: PathBuf, source: io::Error },
    /// Trying again may help.
    #[error("cannot reach the Host at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("cannot use the Host at {url}: {cause}")]
    Rejected { url: String, cause: String },
    #[error("a request may have {} MiB at most", MAX_FRAME_BYTES >> 20)]
    TooLarge,
    #[error("a message to or from the Host is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl ClientError {
    pub(crate) fn root(root: &StateRoot) -> impl Fn(io::Error) -> Self {
        |source| Self::Root { root: root.path().to_owned(), source }
    }
}

pub struct Client {
    line: Line,
    host: HostStatus,
    tenant: Option<String>,
}

struct Line {
    frames: AnyFrames,
    is_remote: bool,
    requests: u64,
    /// Notifications that arrived while a reply was awaited.
    backlog: VecDeque<Notification>,
    on_waiting: fn(),
}

impl Client {
    /// Connects to the running Host, of whatever version. It starts none.
    pub async fn existing(root: &StateRoot) -> Result<Option<Self>, ClientError> {
        let greet = async {
            let stream = match async { UnixStream::connect(root.socket()?).await }.await {
                Ok(stream) if is_same_user(&stream) => stream,
                Ok(_) => {
                    return Err(ClientError::root(root)(io::Error::other("another user's Host owns it")));
                }
                Err(error) if is_absent(&error) => return Ok(None),
                Err(error) => return Err(ClientError::root(root)(error)),
            };
            let mut line = Line::new(Box::new(line_frames(stream)), false);
            match line.call(&GetStatus {}).await {
                Ok(host) => Ok(Some(Self { line, host, tenant: None })),
                // It was on its way out.
                Err(ClientError::Disconnected) => Ok(None),
                Err(error) => Err(error),
            }
        };
        tokio::time::timeout(PATIENCE, greet)
            .await
            .map_err(|_| ClientError::Unresponsive(root.path().to_owned()))?
    }

    pub(crate) async fn remote(remote: &Remote) -> Result<Self, ClientError> {
        let greet = async {
            let mut line = Line::new(remote.open().await?, true);
            match line.call(&GetStatus {}).await {
                Ok(host) if host.protocol == PROTOCOL_VERSION => {
                    let welcome = line.call(&Hello {}).await.map_err(|error| remote.unreachable(error))?;
                    Ok(Self { line, host, tenant: welcome.tenant })
                }
                Ok(host) => {
                    Err(remote.rejected(format!("it has version {}; use the same here", host.version)))
                }
                Err(error) => Err(remote.unreachable(error)),
            }
        };
        tokio::time::timeout(PATIENCE, greet).await.map_err(|_| remote.unreachable("it does not answer"))?
    }

    /// What the Host said of itself when the connection was made.
    pub fn host(&self) -> &HostStatus {
        &self.host
    }

    /// Set if the Host is a fleet.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// `tell` is called once for each request that a fleet's workers are slow to answer.
    pub fn on_waiting(&mut self, tell: fn()) {
        self.line.on_waiting = tell;
    }

    /// For a client that passes frames on. Notifications that have already arrived are lost.
    pub fn into_frames(self) -> AnyFrames {
        self.line.frames
    }

    pub async fn call<M: Method>(&mut self, params: &M) -> Result<M::Reply, ClientError> {
        self.line.call(params).await
    }

    /// Waits for the next notification. Dropping the future loses none.
    pub async fn notification(&mut self) -> Result<Notification, ClientError> {
        loop {
            if let Some(notification) = self.line.backlog.pop_front() {
                return Ok(notification);
            }
            let text = self.line.read().await?;
            self.line.note(&text);
        }
    }
}

/// An id that no other input has.
pub fn new_input_id() -> rutter_core::InputId {
    uuid::Uuid::new_v4().as_u128().into()
}

fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | WouldBlock)
}

/// This machine's environment, and the keys in it, never leave for another.
fn encode_for_remote<M: Method>(id: &Value, params: &M) -> serde_json::Result<String> {
    let mut params = serde_json::to_value(params)?;
    if let Some(Value::Object(caller)) = params.get_mut("caller") {
        caller.retain(|field, _| field == "directory");
    }
    serde_json::to_string(&json!({"jsonrpc": "2.0", "id": id, "method": M::NAME, "params": params}))
}

impl Line {
    fn new(frames: AnyFrames, is_remote: bool) -> Self {
        Self { frames, is_remote, requests: 0, backlog: VecDeque::new(), on_waiting: || {} }
    }

    async fn call<M: Method>(&mut self, params: &M) -> Result<M::Reply, ClientError> {
        self.requests += 1;
        let id = Value::from(self.requests);
        let request =
            if self.is_remote { encode_for_remote(&id, params) } else { encode_request(&id, params) }?;
        if request.len() > MAX_FRAME_BYTES {
            return Err(ClientError::TooLarge);
        }
        self.frames.send(request).await.map_err(|_| ClientError::Disconnected)?;
        loop {
            let text = self.read().await?;
            let frame: Frame = serde_json::from_str(&text)?;
            match frame.error {
                _ if frame.id != id => self.note(&text),
                Some(error) => return Err(error.into()),
                None => return Ok(serde_json::from_str(frame.result.map_or("null", |result| result.get()))?),
            }
        }
    }

    async fn read(&mut self) -> Result<String, ClientError> {
        let text = self.frames.next().await.and_then(Result::ok);
        // A Host that is killed may leave half a frame.
        text.filter(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
            .ok_or(ClientError::Disconnected)
    }

    /// Skips the reply to an abandoned request, and whatever only a newer client knows.
    fn note(&mut self, text: &str) {
        match serde_json::from_str(text) {
            Ok(notification) => self.backlog.push_back(notification),
            Err(_) if serde_json::from_str::<FleetNotice>(text).is_ok() => (self.on_waiting)(),
            Err(_) => {}
        }
    }
}
