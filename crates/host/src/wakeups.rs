//! Placeholder.

use std::sync::Arc;

use rutter_protocol::*;

use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{Routed, route};

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        ListWakeups(_) => Ok(()),
    }
}

impl Host {
    /// Fires those of the session's schedules that are due.
    pub(crate) async fn fire_due(
        self: &Arc<Self>,
        _session: &rutter_core::SessionId,
    ) -> Result<(), RpcError> {
        Ok(())
    }

    /// Answers `POST /hooks/…`, on a local Host and on a gateway. `path` is `SESSION/WEBHOOK`.
    pub(crate) async fn take_hook(
        self: &Arc<Self>,
        _path: &str,
        _request: crate::web::Request,
    ) -> crate::web::Response {
        todo!()
    }
}
