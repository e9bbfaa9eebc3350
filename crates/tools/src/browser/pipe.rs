//! The DevTools pipe: JSON messages, each ended by a NUL.

use rutter_sandbox::Pipes;
use serde_json::{Value, json};
use tokio_util::bytes::{Bytes, BytesMut};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::error::BrowserError;

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub struct Pipe {
    codec: AnyDelimiterCodec,
    unread: BytesMut,
    sent: u64,
}

impl Default for Pipe {
    fn default() -> Self {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![0], vec![0], MAX_MESSAGE_BYTES);
        Self { codec, unread: BytesMut::new(), sent: 0 }
    }
}

impl Pipe {
    /// Returns the id that the reply will have. An empty session is the browser's own.
    pub fn send(&mut self, pipes: &Pipes, session: &str, method: &str, params: Value) -> u64 {
        self.sent += 1;
        let mut command = json!({"id": self.sent, "method": method, "params": params});
        if !session.is_empty() {
            command["sessionId"] = session.into();
        }
        pipes.write(format!("{command}\0"));
        self.sent
    }

    /// It is cancel-safe.
    pub async fn receive(&mut self, pipes: &Pipes) -> Result<Bytes, BrowserError> {
        // A page that floods its console must not hold the thread.
        tokio::task::consume_budget().await;
        loop {
            if let Some(message) = self.codec.decode(&mut self.unread).map_err(|_| BrowserError::TooBig)? {
                return Ok(message);
            }
            self.unread.extend_from_slice(&pipes.read().await.ok_or(BrowserError::Lost)?);
        }
    }
}

/// Null if it is not JSON.
pub fn parse(message: &[u8]) -> Value {
    serde_json::from_slice(message).or_else(|_| serde_json::from_slice(&mended(message))).unwrap_or_default()
}

/// A page's text can hold half of a surrogate pair, which no Rust string can.
fn mended(mut rest: &[u8]) -> Vec<u8> {
    let unit = |bytes: &[u8]| {
        u16::from_str_radix(str::from_utf8(bytes.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok()
    };
    let mut whole = Vec::with_capacity(rest.len());
    while let Some(&first) = rest.first() {
        let length = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                whole.extend(b"\\ufffd");
                rest = &rest[6..];
                continue;
            }
            _ if first == b'\\' => rest.len().min(2),
            _ => 1,
        };
        whole.extend(&rest[..length]);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&whole).into_owned().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_does_not_lose_the_message() {
        assert_eq!(parse(br#""\ud83d\ude00 \ud83d \\ud83d""#), "\u{1f600} \u{fffd} \\ud83d");
        assert_eq!(parse(b"\"\\"), Value::Null);
    }
}
