//! Feeds one client one session's events, at the client's own pace.

use std::sync::Arc;

use rutter_core::{Delta, Event, Fact, Seq};
use rutter_protocol::{Notification, encode_notification};
use rutter_runtime::{Update, Watcher};

use tokio::sync::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc::Sender;

use crate::gateway::Relay;
use crate::host::Host;
use crate::slot::Slot;

pub(crate) struct Subscription {
    pub(crate) host: Arc<Host>,
    pub(crate) slot: Arc<Slot>,
    /// Made before the log is first read, so that nothing falls between the two.
    pub(crate) watcher: Watcher,
    /// At a gateway, what feeds the watcher.
    pub(crate) _relay: Option<Arc<Relay>>,
    pub(crate) outbox: Sender<String>,
    /// Shared by a connection's subscriptions, so that a client which does not read holds one page in memory.
    pub(crate) paging: Arc<Mutex<()>>,
    /// The last event that the client has.
    pub(crate) sent: Seq,
}

impl Subscription {
    /// Ends when the client or the Host does.
    pub(crate) async fn follow(mut self) -> Option<()> {
        self.catch_up().await?;
        // A client gets a reply's deltas from its start and with no gap, or gets no more of them.
        let mut in_step = false;
        if let Some(reply) = self.watcher.reply.take().filter(|reply| reply.after == self.sent) {
            let reasoning =
                (!reply.reasoning.is_empty()).then_some(Delta::Reasoning { text: reply.reasoning });
            for delta in reasoning
                .into_iter()
                .chain((!reply.text.is_empty()).then_some(Delta::Text { text: reply.text }))
            {
                self.send(Notification::Delta { session: self.slot.place.id.clone(), delta }).await?;
            }
            in_step = true;
        }
        loop {
            let update = tokio::select! {
                biased;
                update = self.watcher.updates.recv() => update,
                () = self.host.closing.cancelled() => return Some(()),
            };
            let session = self.slot.place.id.clone();
            match &update {
                Ok(Update::Event(event)) if event.fact == Fact::ModelRequest => {
                    in_step = event.seq >= self.sent
                }
                Err(_) => in_step = false,
                Ok(_) => {}
            }
            match update {
                Ok(Update::Event(event)) if event.seq <= self.sent => {}
                Ok(Update::Event(event)) if event.seq == self.sent + 1 => self.send_event(event).await?,
                Ok(Update::Event(_)) | Err(RecvError::Lagged(_)) => self.catch_up().await?,
                Ok(Update::Delta(Delta::Text { .. } | Delta::Reasoning { .. })) if !in_step => {}
                Ok(Update::Delta(delta)) => self.send(Notification::Delta { session, delta }).await?,
                Ok(Update::Halted(halted)) => {
                    self.send(Notification::Halted { session, reason: halted.0 }).await?
                }
                Err(RecvError::Closed) => return Some(()),
            }
        }
    }

    async fn catch_up(&mut self) -> Option<()> {
        let session = self.slot.place.id.clone();
        loop {
            let _paging = self.paging.clone().lock_owned().await;
            let page = match self.host.events(&session, self.sent).await {
                Ok(page) => page,
                Err(error) => {
                    return self.send(Notification::Halted { session, reason: error.message }).await;
                }
            };
            for event in page.events {
                self.send_event(event).await?;
            }
            if let Some(reason) = page.unreadable.into_iter().next() {
                self.send(Notification::Halted { session: session.clone(), reason }).await?;
            }
            let Some(after) = page.after else { return Some(()) };
            self.sent = after;
        }
    }

    async fn send_event(&mut self, event: Arc<Event>) -> Option<()> {
        self.sent = event.seq;
        self.send(Notification::Event { session: self.slot.place.id.clone(), event }).await
    }

    async fn send(&self, notification: Notification) -> Option<()> {
        self.outbox.reserve().await.ok()?.send(encode_notification(&notification).ok()?);
        Some(())
    }
}
