//! The three kinds of Host, and what the two that serve a fleet need of it.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rutter_core::{Delta, Digest, Seq, SessionId};
use rutter_protocol::{Code, Method, RpcError};
use serde_json::Value;

use crate::gateway::Reception;
use crate::gc::Collector;
use crate::host::Host;
use crate::lease::Lease;

pub(crate) enum Role {
    /// It owns a State Root, and every session in it.
    Alone(Collector),
    /// It is one of a worker's, and owns one session for as long as its lease lasts.
    Worker(Lease),
    /// It is one of a gateway's, and owns nothing: it reads one tenant's logs, and passes the rest on.
    Gateway(Reception),
}

/// One tenant's sessions, as seen from a process that does not own them.
#[async_trait]
pub trait Fleet: Send + Sync {
    fn tenant(&self) -> &str;

    /// Leaves a request for the session's owner, durably, and has a worker wake the session if it sleeps.
    /// The session need not exist. The owner takes the request as from a local client, with its own environment.
    async fn tell(&self, session: &SessionId, method: &str, params: Value) -> Result<(), RpcError>;

    /// As `tell`, and waits for the reply.
    async fn ask(&self, session: &SessionId, method: &str, params: Value) -> Result<Value, RpcError>;

    /// Whether a worker holds the session, or is due to.
    async fn is_awake(&self, session: &SessionId) -> Result<bool, RpcError>;

    /// It misses no change after it has returned, and outlasts a lost connection.
    /// With `watching`, a person is taken to be there, and deltas come too.
    async fn news(&self, session: &SessionId, watching: bool) -> BoxStream<'static, News>;

    /// The session's whole workspace, as of its last commit.
    async fn image(&self, session: &SessionId) -> Result<Option<Digest>, RpcError>;

    /// What the tenant's secrets are derived from.
    async fn key(&self) -> Result<[u8; 32], RpcError>;

    fn grants(&self) -> Arc<dyn crate::Grants>;
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum News {
    /// The log may have grown.
    Moved,
    /// It comes after event `after`. `number` counts from 0 since the last model request, so that a gap shows.
    Deltas {
        after: Seq,
        number: u64,
        deltas: Vec<Delta>,
    },
    Halted(String),
}

impl dyn Fleet {
    pub async fn call<M: Method>(&self, session: &SessionId, request: &M) -> Result<M::Reply, RpcError> {
        let malformed = |error| Code::INTERNAL.because(error);
        let reply = self.ask(session, M::NAME, serde_json::to_value(request).map_err(malformed)?).await?;
        serde_json::from_value(reply).map_err(malformed)
    }
}

impl Host {
    pub(crate) fn fleet(&self) -> Option<&Arc<dyn Fleet>> {
        match &self.role {
            Role::Alone(_) => None,
            Role::Worker(lease) => Some(&lease.fleet),
            Role::Gateway(reception) => Some(&reception.fleet),
        }
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        if let Role::Worker(lease) = &self.role { Some(lease) } else { None }
    }
}
