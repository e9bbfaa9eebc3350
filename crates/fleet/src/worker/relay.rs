//! Sends a session's deltas to the gateways, for as long as somebody watches.

use std::time::Duration;

use rutter_core::{Delta, Fact, Seq, text};
use rutter_host::News;
use rutter_runtime::{Feed, Update, Watcher};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::backend::Backend;

/// How long a delta waits for others to go with it.
const GATHER: Duration = Duration::from_millis(40);
/// A notification holds under 8,000 bytes.
const MAX_PAYLOAD_BYTES: usize = 7_700;
/// It fits even if JSON escapes every byte.
pub(super) const MAX_PIECE_BYTES: usize = 1_200;

pub(super) async fn publish(backend: &Backend, channel: &str, news: &[News]) {
    let payloads = Vec::from_iter(news.iter().filter_map(|news| serde_json::to_string(news).ok()));
    let statement = "SELECT pg_notify($1, payload) FROM unnest($2::text[]) AS payload";
    // Deltas may be dropped, and their numbers show the gap.
    backend.query(statement, &[&channel, &payloads]).await.ok();
}

/// Holding a watcher of the feed is also what tells the run that a person is there.
pub(super) async fn relay(
    backend: Backend,
    channel: String,
    feed: Feed,
    mut is_watched: watch::Receiver<bool>,
) {
    while is_watched.wait_for(|is| *is).await.is_ok() {
        let left = async { is_watched.wait_for(|is| !*is).await.is_ok() };
        tokio::select! {
            _ = left => {}
            () = forward(&backend, &channel, feed.watch()) => return,
        }
    }
}

async fn forward(backend: &Backend, channel: &str, Watcher { mut updates, reply }: Watcher) {
    let mut batch = Batch::default();
    if let Some(reply) = reply {
        batch.after = reply.after;
        batch.push(Delta::Reasoning { text: reply.reasoning });
        batch.push(Delta::Text { text: reply.text });
    }
    let mut due = Instant::now();
    loop {
        let is_waiting = !batch.deltas.is_empty() || !batch.sealed.is_empty();
        let update = tokio::select! {
            biased;
            () = sleep_until(due), if is_waiting => {
                batch.seal();
                publish(backend, channel, &std::mem::take(&mut batch.sealed)).await;
                due = Instant::now() + GATHER;
                continue;
            }
            update = updates.recv() => update,
        };
        match update {
            Ok(Update::Delta(delta)) => batch.push(delta),
            Ok(Update::Event(event)) => {
                batch.seal();
                batch.after = event.seq;
                if event.fact == Fact::ModelRequest {
                    batch.number = 0;
                }
            }
            // Another lease goes on where this one halts.
            Ok(Update::Halted(_)) => {}
            Err(RecvError::Lagged(_)) => {
                batch.seal();
                batch.number += 1;
            }
            Err(RecvError::Closed) => return,
        }
    }
}

#[derive(Default)]
struct Batch {
    after: Seq,
    number: u64,
    deltas: Vec<Delta>,
    bytes: usize,
    sealed: Vec<News>,
}

impl Batch {
    fn push(&mut self, mut delta: Delta) {
        let whole = std::mem::take(text_of(&mut delta));
        let mut rest = whole.as_str();
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(text::head(rest, MAX_PIECE_BYTES).len());
            piece.clone_into(text_of(&mut delta));
            let bytes = serde_json::to_vec(&delta).map_or(0, |json| json.len() + 1);
            if self.bytes + bytes > MAX_PAYLOAD_BYTES {
                self.seal();
            }
            self.deltas.push(delta.clone());
            (self.bytes, rest) = (self.bytes + bytes, after);
        }
    }

    fn seal(&mut self) {
        if !self.deltas.is_empty() {
            let deltas = std::mem::take(&mut self.deltas);
            self.sealed.push(News::Deltas { after: self.after, number: self.number, deltas });
            (self.number, self.bytes) = (self.number + 1, 0);
        }
    }
}

fn text_of(delta: &mut Delta) -> &mut String {
    let (Delta::Text { text } | Delta::Reasoning { text } | Delta::Output { text, .. }) = delta;
    text
}
