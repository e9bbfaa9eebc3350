//! Feeds a session's watchers at a gateway as its owner would: events from the log, and deltas in their places.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rutter_core::{Delta, Fact, Seq, SessionId};
use rutter_protocol::{Code, RpcError};
use rutter_runtime::Update;
use rutter_store::StoreError;
use rutter_tools::Halted;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::Reception;
use crate::News;
use crate::errors::storage;
use crate::host::Host;
use crate::slot::Slot;

const MAX_FOLLOWED_A_TENANT: usize = 4096;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Relays(Mutex<HashMap<SessionId, Weak<Relay>>>);

/// The slot's feed is fed for as long as this is held.
#[derive(Default)]
pub(crate) struct Relay(OnceCell<AbortOnDropHandle<()>>);

impl Reception {
    /// The feed gets every event that is committed after this returns. The session need not exist yet.
    pub(crate) async fn relay(&self, host: &Arc<Host>, slot: &Arc<Slot>) -> Result<Arc<Relay>, RpcError> {
        let id = &slot.place.id;
        let relay = self.relays.of(id)?;
        let start = async || {
            let news = self.fleet.news(id, true).await;
            let seen = match host.store.head(id).await {
                Err(StoreError::NoSession(_)) => 0,
                head => head.map_err(storage)?.seq,
            };
            let feeder = Feeder { host: host.clone(), slot: slot.clone(), seen, request: 0, expected: None };
            Ok::<_, RpcError>(AbortOnDropHandle::new(tokio::spawn(feeder.run(news))))
        };
        relay.0.get_or_try_init(start).await?;
        Ok(relay)
    }
}

impl Relays {
    fn of(&self, id: &SessionId) -> Result<Arc<Relay>, RpcError> {
        let mut relays = self.0.lock();
        if let Some(relay) = relays.get(id).and_then(Weak::upgrade) {
            return Ok(relay);
        }
        if relays.len() >= relays.capacity().min(MAX_FOLLOWED_A_TENANT) {
            relays.retain(|_, relay| relay.strong_count() > 0);
        }
        if relays.len() >= MAX_FOLLOWED_A_TENANT {
            return Err(Code::QUOTA.because(format!(
                "a tenant may follow {MAX_FOLLOWED_A_TENANT} sessions at one gateway; close some clients"
            )));
        }
        let relay = Arc::default();
        relays.insert(id.clone(), Arc::downgrade(&relay));
        Ok(relay)
    }
}

struct Feeder {
    host: Arc<Host>,
    slot: Arc<Slot>,
    /// The last event that was fed.
    seen: Seq,
    /// The last model request among them.
    request: Seq,
    /// The number of the deltas that would continue its reply. `None`: it is over, or some were missed.
    expected: Option<u64>,
}

impl Feeder {
    async fn run(mut self, mut news: BoxStream<'static, News>) {
        while let Some(news) = news.next().await {
            match news {
                News::Moved => self.catch_up().await,
                News::Deltas { after, number, deltas } => {
                    if after > self.seen {
                        self.catch_up().await;
                    }
                    self.feed_deltas(after, number, deltas);
                }
                News::Halted(reason) => {
                    self.catch_up().await;
                    self.feed(Update::Halted(Halted(reason)));
                }
            }
        }
    }

    /// The log is read ahead of the news, so deltas may come after the reply that they were part of.
    fn feed_deltas(&mut self, after: Seq, number: u64, deltas: Vec<Delta>) {
        if after < self.request {
            return;
        }
        self.expected = self.expected.filter(|expected| *expected == number).map(|_| number + 1);
        for delta in deltas {
            if self.expected.is_some() || matches!(delta, Delta::Output { .. }) {
                self.feed(Update::Delta(delta));
            }
        }
    }

    /// No more news may come, so it outlasts a store that is away.
    async fn catch_up(&mut self) {
        while let Err(error) = self.read_to_the_head().await {
            match error.code {
                Code::NOT_FOUND if self.seen == 0 => return,
                Code::STORAGE => tokio::time::sleep(RETRY_PAUSE).await,
                _ => return self.feed(Update::Halted(Halted(error.message))),
            }
        }
    }

    async fn read_to_the_head(&mut self) -> Result<(), RpcError> {
        loop {
            let page = self.host.events(&self.slot.place.id, self.seen).await?;
            let Some(after) = page.after else { return Ok(()) };
            for event in page.events {
                match event.fact {
                    Fact::ModelRequest => (self.request, self.expected) = (event.seq, Some(0)),
                    Fact::ModelResponse { .. }
                    | Fact::ModelRetry { .. }
                    | Fact::RunInterrupted { .. }
                    | Fact::TurnEnded { .. } => self.expected = None,
                    _ => {}
                }
                self.feed(Update::Event(event));
            }
            self.seen = after;
        }
    }

    fn feed(&self, update: Update) {
        self.slot.place.feed.send(update);
    }
}
