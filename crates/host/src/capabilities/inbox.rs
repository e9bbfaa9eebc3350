//! Reads on while a request waits, since it may be waiting for a call that this very client runs.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use rutter_protocol::{CapabilityResult, Frame, MAX_FRAME_BYTES, Method};

use super::Link;

const MAX_FRAMES_AHEAD: usize = 1024;

/// A connection's incoming frames, in order. Its end, or its drop, tells calls that the client has gone.
pub(crate) struct Inbox<S, E> {
    incoming: S,
    link: Arc<Link>,
    ahead: VecDeque<Result<String, E>>,
}

impl<S: Stream<Item = Result<String, E>> + Unpin, E> Inbox<S, E> {
    pub(crate) fn new(incoming: S, link: Arc<Link>) -> Self {
        Self { incoming, link, ahead: VecDeque::new() }
    }

    pub(crate) async fn next(&mut self) -> Option<Result<String, E>> {
        if self.ahead.is_empty() && !self.link.gone.is_cancelled() {
            self.read().await;
        }
        self.ahead.pop_front()
    }

    /// Runs `work` to its end. Only a connection that serves calls is read meanwhile.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = self.read(), if self.may_read_ahead() => {}
            }
        }
    }

    fn may_read_ahead(&self) -> bool {
        self.link.is_serving()
            && !self.link.gone.is_cancelled()
            && self.ahead.len() < MAX_FRAMES_AHEAD
            && self.ahead.iter().flatten().map(String::len).sum::<usize>() < MAX_FRAME_BYTES
    }

    /// A result is delivered now, and still answered in its turn.
    async fn read(&mut self) {
        let frame = self.incoming.next().await;
        if let Some(Ok(text)) = &frame {
            let is_awaited = !self.link.awaited.lock().is_empty();
            if is_awaited && let Some(result) = result_in(text) {
                self.link.deliver(result);
            }
        } else {
            self.link.gone.cancel();
        }
        self.ahead.extend(frame);
    }
}

impl<S, E> Drop for Inbox<S, E> {
    fn drop(&mut self) {
        self.link.gone.cancel();
    }
}

fn result_in(text: &str) -> Option<CapabilityResult> {
    let frame: Frame = serde_json::from_str(text).ok()?;
    let params = frame.params.filter(|_| frame.method.as_deref() == Some(CapabilityResult::NAME))?;
    serde_json::from_str(params.get()).ok()
}
