//! Tools that clients offer: who offers what to which session, and the calls that await an answer.

mod inbox;
mod offer;
mod tool;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rutter_core::SessionId;
use rutter_protocol::{
    CapabilityNotice, CapabilityResult, Code, OfferCapabilities, RpcError, encode_notification,
};
use rutter_tools::{Shelf, Tool};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use inbox::Inbox;
use offer::Offer;
use tool::ClientTool;

const MAX_SESSIONS: usize = 256;

/// Every connection's offers.
#[derive(Default)]
pub(crate) struct Capabilities {
    /// Oldest first.
    links: Mutex<Vec<Weak<Link>>>,
    connections: AtomicU64,
}

/// One connection, as the tools that it offers know it.
pub(crate) struct Link {
    number: u64,
    /// Weak, so that a call which waits in line does not hold the connection open.
    outbox: mpsc::WeakSender<String>,
    offers: Mutex<HashMap<SessionId, Vec<Arc<Offer>>>>,
    tickets: AtomicU64,
    awaited: Mutex<HashMap<u64, oneshot::Sender<CapabilityResult>>>,
    gone: CancellationToken,
}

impl Capabilities {
    pub(crate) fn link(&self, outbox: &mpsc::Sender<String>) -> Arc<Link> {
        let link = Arc::new(Link {
            number: self.connections.fetch_add(1, Ordering::Relaxed),
            outbox: outbox.downgrade(),
            offers: Mutex::default(),
            tickets: AtomicU64::new(1),
            awaited: Mutex::default(),
            gone: CancellationToken::new(),
        });
        let mut links = self.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        link
    }

    /// It follows the offers as they change, in the middle of a turn too.
    pub(crate) fn shelf(self: &Arc<Self>, session: &SessionId) -> Arc<dyn Shelf> {
        Arc::new(ClientShelf { capabilities: self.clone(), session: session.clone() })
    }
}

impl Link {
    /// All or nothing.
    pub(crate) fn offer(&self, request: OfferCapabilities) -> Result<(), RpcError> {
        let tools = Offer::admit(request.tools).map_err(|why| Code::INVALID_PARAMS.because(why))?;
        let mut offers = self.offers.lock();
        offers.remove(&request.session);
        if tools.is_empty() {
            return Ok(());
        }
        if offers.len() >= MAX_SESSIONS {
            return Err(Code::INVALID_REQUEST.because(format!(
                "a connection may offer tools to {MAX_SESSIONS} sessions; offer none to one of them first"
            )));
        }
        offers.insert(request.session, tools);
        Ok(())
    }

    fn offered_to(&self, session: &SessionId) -> Vec<Arc<Offer>> {
        let offers = self.offers.lock();
        offers.get(session).filter(|_| !self.gone.is_cancelled()).cloned().unwrap_or_default()
    }

    fn is_serving(&self) -> bool {
        !self.offers.lock().is_empty() || !self.awaited.lock().is_empty()
    }

    async fn send(&self, notice: &CapabilityNotice) -> Option<()> {
        self.outbox.upgrade()?.send(encode_notification(notice).ok()?).await.ok()
    }

    fn deliver(&self, result: CapabilityResult) {
        if let Some(call) = self.awaited.lock().remove(&result.ticket) {
            call.send(result).ok();
        }
    }
}

struct ClientShelf {
    capabilities: Arc<Capabilities>,
    session: SessionId,
}

impl Shelf for ClientShelf {
    fn category(&self) -> &str {
        "the user's computer"
    }

    /// Where two connections offer one name, the newer serves it.
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let mut by_name = std::collections::BTreeMap::new();
        for link in self.capabilities.links.lock().iter().filter_map(Weak::upgrade) {
            for offer in link.offered_to(&self.session) {
                let tool = ClientTool { link: link.clone(), session: self.session.clone(), offer };
                by_name.insert(tool.spec().name.clone(), Arc::new(tool) as _);
            }
        }
        by_name.into_values().collect()
    }

    fn is_vacant(&self) -> bool {
        self.tools().is_empty()
    }
}
