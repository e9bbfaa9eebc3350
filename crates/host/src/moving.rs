//! Placeholder.

use std::sync::Arc;

use rutter_protocol::*;

use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{Routed, route};

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        SendSession(_) => Ok(()),
    }
}
