//! Reads a response's bytes as one reply.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use rutter_core::{Delta, Protocol, Usage};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::timeout;

use crate::Reply;
use crate::draft::Draft;
use crate::fault::{Fault, MAX_ERROR_BYTES};
use crate::surrogates::Surrogates;
use crate::wire;

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 512 << 20;
/// How long to wait for the usage, once the server has said why the reply is over.
const LINGER: Duration = Duration::from_secs(2);
/// How long to wait for the end of the body, without which the connection cannot be used again.
const DRAIN: Duration = Duration::from_millis(100);

/// The starts of the names of events that carry a piece of the reply, as unnamed ones do.
const REPLY_EVENTS: &[&str] = &["message", "content_block", "response.", "chat.completion"];

/// Whether a model's last reply said why it was over. Some servers never do.
#[derive(Default)]
pub struct Habit(AtomicBool);

impl Habit {
    /// Judges a reply that ends in `[DONE]`, which a gateway also sends when it has lost its upstream.
    /// The habit changes with each reply, so a server that has merely changed its ways is asked again once.
    fn vouch_for(&self, draft: &Draft) -> Result<(), Fault> {
        if draft.is_empty() && draft.stop.is_none() {
            return Err(Fault::transient("ended its stream without a reply"));
        }
        let explained = draft.stop.is_some() || draft.usage != Usage::default();
        let expected = self.0.swap(explained, Ordering::Relaxed);
        if expected && !explained && !draft.has_whole_calls() {
            return Err(Fault::transient("ended its stream without its usual finish reason"));
        }
        Ok(())
    }
}

/// Shared by the reader of bytes and the reader of events, which take turns in one task.
struct Progress {
    patience: Duration,
    stream_bytes: usize,
    event_bytes: usize,
    /// The start of the body, in case it turns out to be no stream. Dropped at the first event.
    start: Option<Vec<u8>>,
}

impl Progress {
    fn count(&mut self, chunk: Bytes) -> Result<Bytes, Fault> {
        self.stream_bytes += chunk.len();
        self.event_bytes += chunk.len();
        if let Some(start) = &mut self.start {
            start.extend(chunk.iter().take(MAX_ERROR_BYTES - start.len()));
        }
        if self.event_bytes > MAX_EVENT_BYTES {
            Err(Fault::runaway(&format!("{} MiB in one event", MAX_EVENT_BYTES >> 20)))
        } else if self.stream_bytes > MAX_STREAM_BYTES {
            Err(Fault::runaway(&format!("{} MiB of events", MAX_STREAM_BYTES >> 20)))
        } else {
            Ok(chunk)
        }
    }
}

pub async fn read_reply(
    protocol: Protocol,
    body: BoxStream<'static, Result<Bytes, Fault>>,
    idle_timeout: Duration,
    habit: &Habit,
    on_delta: &(dyn Fn(Delta) + Sync),
) -> Result<Reply, Fault> {
    let progress =
        Progress { patience: idle_timeout, stream_bytes: 0, event_bytes: 0, start: Some(Vec::new()) };
    let progress = &Mutex::new(progress);
    let chunks = stream::unfold(body, |mut body| async move {
        let patience = progress.lock().patience;
        let chunk = timeout(patience, body.next()).await.unwrap_or(Some(Err(Fault::silent(patience))))?;
        Some((chunk.and_then(|chunk| progress.lock().count(chunk)), body))
    });
    // Not every server ends its last event with a blank line.
    let mut events =
        SseByteStream::new(chunks.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))])).boxed());

    let mut decoder = wire::of(protocol).decoder();
    let mut surrogates = Surrogates::default();
    let mut draft = Draft::new(on_delta);
    while let Some(event) = events.next().await {
        let event = match event {
            Ok(event) => event,
            Err(error) => return draft.finish().ok_or_else(|| broken(error)),
        };
        if event.data.as_deref().map(str::trim) == Some("[DONE]") {
            habit.vouch_for(&draft)?;
            draft.end();
        } else if let Some(event) = parse(&event, &mut surrogates)? {
            decoder.read(&event, &mut draft)?;
        }
        draft.check_limits()?;
        if draft.has_ended() {
            let _ = timeout(DRAIN, events.count()).await;
            break;
        }
        let mut progress = progress.lock();
        (progress.event_bytes, progress.start) = (0, None);
        if draft.stop.is_some() {
            progress.patience = idle_timeout.min(LINGER);
        }
    }
    draft.finish().ok_or_else(|| match &progress.lock().start {
        Some(start) => Fault::no_stream(&String::from_utf8_lossy(start)),
        None => Fault::transient("ended its stream before the reply was complete"),
    })
}

/// The event's JSON, or `None` if it is noise.
fn parse(event: &Sse, surrogates: &mut Surrogates) -> Result<Option<Value>, Fault> {
    let data = event.data.as_deref().unwrap_or_default().trim();
    let name = event.event.as_deref().unwrap_or_default();
    if name == "error" {
        return Err(Fault::reported(data));
    }
    if !data.starts_with('{') {
        return Ok(None);
    }
    let known = name.is_empty() || REPLY_EVENTS.iter().any(|start| name.starts_with(start));
    match serde_json::from_str(data).or_else(|_| serde_json::from_str(&surrogates.rejoin(data))) {
        Ok(event) if (known || name.contains("error")) && Fault::is_error(&event) => {
            Err(Fault::reported(data))
        }
        // Skipping a damaged event could silently take a piece out of a file that the model is writing.
        Err(error) if known => Err(Fault::transient(format!("sent an event that is not JSON ({error})"))),
        parsed => Ok(parsed.ok()),
    }
}

fn broken(error: sse_stream::Error) -> Fault {
    let cause = format!("sent a damaged stream ({error})");
    match error {
        sse_stream::Error::Body(inner) => inner.downcast().map_or(Fault::transient(cause), |fault| *fault),
        _ => Fault::transient(cause),
    }
}

#[cfg(test)]
mod tests;
