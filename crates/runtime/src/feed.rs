//! What a session's watchers are sent. Sending never waits: one that falls behind reads the log instead.

use std::sync::Arc;

use parking_lot::Mutex;
use rutter_core::{Delta, Event, Fact, Seq};
use rutter_tools::Halted;
use tokio::sync::broadcast;

/// Updates that a watcher may fall behind by.
const CAPACITY: usize = 256;

#[derive(Clone, Debug)]
pub enum Update {
    /// It is on disk.
    Event(Arc<Event>),
    Delta(Delta),
    Halted(Halted),
}

#[derive(Clone)]
pub struct Feed {
    sender: broadcast::Sender<Update>,
    reply: Arc<Mutex<Option<OpenReply>>>,
}

/// The reply that is streaming, so far.
#[derive(Clone, Debug, Default)]
pub struct OpenReply {
    /// The last event before now.
    pub after: Seq,
    pub reasoning: String,
    pub text: String,
}

pub struct Watcher {
    pub updates: broadcast::Receiver<Update>,
    /// What the first deltas in `updates` continue.
    pub reply: Option<OpenReply>,
}

impl Default for Feed {
    fn default() -> Self {
        Self { sender: broadcast::Sender::new(CAPACITY), reply: Arc::default() }
    }
}

impl Feed {
    pub fn watch(&self) -> Watcher {
        let reply = self.reply.lock();
        Watcher { updates: self.sender.subscribe(), reply: reply.clone() }
    }

    pub fn is_watched(&self) -> bool {
        self.sender.receiver_count() > 0
    }

    pub fn send(&self, update: Update) {
        let mut reply = self.reply.lock();
        match (&update, reply.as_mut()) {
            (Update::Event(event), open) => match (&event.fact, open) {
                (Fact::ModelRequest, _) => {
                    *reply = Some(OpenReply { after: event.seq, ..OpenReply::default() })
                }
                (
                    Fact::ModelResponse { .. }
                    | Fact::ModelRetry { .. }
                    | Fact::RunInterrupted { .. }
                    | Fact::TurnEnded { .. },
                    _,
                ) => *reply = None,
                (_, Some(open)) => open.after = event.seq,
                (_, None) => {}
            },
            (Update::Delta(Delta::Text { text }), Some(open)) => open.text.push_str(text),
            (Update::Delta(Delta::Reasoning { text }), Some(open)) => open.reasoning.push_str(text),
            _ => {}
        }
        // An error means only that nobody is watching.
        self.sender.send(update).ok();
    }
}
