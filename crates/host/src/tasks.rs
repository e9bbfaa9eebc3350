//! Placeholder.

use std::sync::Arc;

use rutter_protocol::*;

use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{Routed, route};

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        StartTask(_) => Ok(()),
    }
}

/// The children of a supervisor on a worker: sessions that any worker may run.
pub(crate) fn spread(family: crate::children::Family) -> Arc<dyn rutter_runtime::Children> {
    Arc::new(family)
}
