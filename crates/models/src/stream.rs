//! Reads a response's bytes as one reply.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use rutter_core::{Delta, Protocol};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::timeout;

use crate::Reply;
use crate::draft::Draft;
use crate::fault::{Fault, MAX_ERROR_BYTES};
use crate::wire::{self, Decoder};

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 512 << 20;
/// How long to wait for the usage, once the server has said why the reply is over.
const LINGER: Duration = Duration::from_secs(2);
/// How long to wait for the end of the body, without which the connection cannot be used again.
const DRAIN: Duration = Duration::from_millis(100);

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
    let mut draft = Draft::new(on_delta);
    while let Some(event) = events.next().await {
        let event = match event {
            Ok(event) => event,
            Err(error) => return draft.finish().ok_or_else(|| broken(error)),
        };
        read_event(&event, decoder.as_mut(), &mut draft)?;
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

fn read_event(event: &Sse, decoder: &mut dyn Decoder, draft: &mut Draft) -> Result<(), Fault> {
    let data = event.data.as_deref().unwrap_or_default().trim();
    if event.event.as_deref() == Some("error") {
        return Err(Fault::answered(None, data));
    }
    if data == "[DONE]" {
        if draft.is_empty() && draft.stop.is_none() {
            return Err(Fault::transient("ended its stream without a reply"));
        }
        draft.end();
    }
    if !data.starts_with('{') {
        return Ok(());
    }
    // Skipping a damaged event could silently take a piece out of a file that the model is writing.
    let event: Value = serde_json::from_str(data)
        .map_err(|error| Fault::transient(format!("sent an event that is not JSON ({error})")))?;
    if Fault::is_error(&event) {
        return Err(Fault::answered(None, data));
    }
    decoder.read(&event, draft)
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
