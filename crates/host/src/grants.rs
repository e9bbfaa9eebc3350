//! Placeholder.

use std::sync::Arc;

use rutter_protocol::*;

use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{Routed, route};

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        RevokeGit(_) => Ok(()),
    }
}

pub trait Grants: Send + Sync {}

impl Host {
    /// Clones into `folder`, which does not exist yet, in the session's sandbox.
    pub(crate) async fn clone_source(
        self: &Arc<Self>,
        _session: &rutter_core::SessionId,
        _url: &str,
        _branch: Option<&str>,
        _folder: &std::path::Path,
    ) -> Result<(), RpcError> {
        todo!()
    }
}
