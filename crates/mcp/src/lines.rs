//! From the lines that a server prints to messages. An answer is mended or fails its call, and is never dropped.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::{Deserializer, json};

/// The code of the error that stands in for an answer that cannot be read.
pub(crate) const UNREADABLE: i32 = i32::MIN;
/// How many of a line's opening braces are tried as the start of an answer.
const MAX_STARTS: usize = 8;

/// The ids of the requests that have no answer yet.
#[derive(Default)]
pub(crate) struct Awaited(Mutex<BTreeSet<u64>>);

impl Awaited {
    pub fn sent(&self, message: &ClientJsonRpcMessage) {
        if let JsonRpcMessage::Request(request) = message {
            self.0.lock().extend(json!(request.id).as_u64());
        }
    }

    /// A banner or a log line gives no message.
    pub fn read(&self, line: &str) -> Vec<ServerJsonRpcMessage> {
        let line = line.trim_start_matches('\u{feff}').trim();
        let messages = match serde_json::from_str(line).or_else(|error| recover(line).ok_or(error)) {
            Ok(message) => vec![message],
            Err(error) => self.failures(line, &error),
        };
        for id in messages.iter().filter_map(answered) {
            self.0.lock().remove(&id);
        }
        messages
    }

    fn failures(&self, line: &str, cause: &serde_json::Error) -> Vec<ServerJsonRpcMessage> {
        let Mended { keys, id, .. } = mend(line);
        let has = |key| keys.contains(&key);
        let is_answer = has("result") || has("error") || (has("jsonrpc") && has("id") && !has("method"));
        if !(line.starts_with('{') && is_answer && (has("jsonrpc") || id.is_some())) {
            return Vec::new();
        }
        let error = json!({"code": UNREADABLE, "message": format!("sent an unreadable answer ({cause})")});
        // Without an id it may be the answer to any of them.
        let awaited = self.0.lock();
        let concerned = awaited.iter().filter(|&&awaited| id.is_none_or(|id| id == awaited));
        let failure = |id| serde_json::from_value(json!({"jsonrpc": "2.0", "id": id, "error": error})).ok();
        concerned.filter_map(failure).collect()
    }
}

fn answered(message: &ServerJsonRpcMessage) -> Option<u64> {
    match message {
        JsonRpcMessage::Response(response) => json!(response.id).as_u64(),
        JsonRpcMessage::Error(error) => json!(error.id).as_u64(),
        _ => None,
    }
}

fn recover(line: &str) -> Option<ServerJsonRpcMessage> {
    line.match_indices('{').take(MAX_STARTS).find_map(|(start, _)| {
        let text = mend(line.get(start..)?).text;
        let message = ServerJsonRpcMessage::deserialize(&mut Deserializer::from_str(&text)).ok()?;
        // A request after other words is more likely a log of one of ours.
        (start == 0 || answered(&message).is_some()).then_some(message)
    })
}

#[derive(Default)]
struct Mended<'a> {
    text: String,
    /// Of the outermost object.
    keys: Vec<&'a str>,
    id: Option<u64>,
}

/// Turns half a surrogate pair into U+FFFD, and the numbers that JSON lacks into null.
fn mend(mut rest: &str) -> Mended<'_> {
    let (mut mended, mut depth) = (Mended::default(), 0_usize);
    let mut string = None;
    while let Some(next) = rest.chars().next() {
        let (mut length, mut substitute) = (next.len_utf8(), None);
        match (string, next) {
            (None, '"') => string = rest.get(1..),
            (None, '{' | '[') => depth += 1,
            (None, '}' | ']') => depth = depth.saturating_sub(1),
            (None, _) => {
                if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|it| rest.starts_with(**it))
                {
                    (length, substitute) = (word.len(), Some("null"));
                }
            }
            (Some(_), '\\') => match (escaped(rest, 0), escaped(rest, 6)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => length = 12,
                (Some(0xd800..=0xdfff), _) => (length, substitute) = (6, Some("\u{fffd}")),
                _ => length += rest.chars().nth(1).map_or(0, char::len_utf8),
            },
            (Some(inside), '"') => {
                string = None;
                let value = rest.get(1..).and_then(|after| after.trim_start().strip_prefix(':'));
                if let (1, Some(key), Some(value)) = (depth, inside.get(..inside.len() - rest.len()), value) {
                    mended.keys.push(key);
                    if key == "id" {
                        mended.id = u64::deserialize(&mut Deserializer::from_str(value)).ok();
                    }
                }
            }
            (Some(_), _) => {}
        }
        let Some((piece, after)) = rest.split_at_checked(length) else { break };
        mended.text += substitute.unwrap_or(piece);
        rest = after;
    }
    mended
}

fn escaped(text: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
}
