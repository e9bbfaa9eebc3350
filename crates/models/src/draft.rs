//! A reply while it arrives, within limits that no server can talk it out of.

use rutter_core::{Block, Delta, Stop, Usage};
use serde_json::{Map, Value};

use crate::fault::Fault;
use crate::json::{RESERVED_KEY, has_reserved_key, within_depth};
use crate::{ProposedCall, Reply};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_CALLS: usize = 512;
const MAX_BLOCKS: usize = 4_096;
/// Opaque fields are stored inside an event, which must stay shallow enough to be read again.
const MAX_OPAQUE_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Text,
    Reasoning,
    Call,
}

/// A block of the draft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    at: usize,
    pub kind: Kind,
}

struct Piece {
    kind: Kind,
    /// For a call, its arguments.
    text: String,
    id: String,
    name: String,
    opaque: Map<String, Value>,
}

pub struct Draft<'a> {
    /// Set once the server has said why the reply is over. Usage may still follow.
    pub stop: Option<Stop>,
    pub usage: Usage,
    ended: bool,
    pieces: Vec<Piece>,
    calls: usize,
    bytes: usize,
    on_delta: &'a (dyn Fn(Delta) + Sync),
}

impl<'a> Draft<'a> {
    pub fn new(on_delta: &'a (dyn Fn(Delta) + Sync)) -> Self {
        let (usage, pieces) = (Usage::default(), Vec::new());
        Self { stop: None, usage, ended: false, pieces, calls: 0, bytes: 0, on_delta }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn open(&mut self, kind: Kind) -> Slot {
        self.calls += usize::from(kind == Kind::Call);
        let at = self.pieces.len();
        let (text, id, name, opaque) = Default::default();
        self.pieces.push(Piece { kind, text, id, name, opaque });
        Slot { at, kind }
    }

    pub fn append(&mut self, slot: Slot, more: &str) {
        let Some(piece) = self.pieces.get_mut(slot.at).filter(|_| !more.is_empty()) else { return };
        self.bytes += more.len();
        piece.text.push_str(more);
        match slot.kind {
            Kind::Text => (self.on_delta)(Delta::Text { text: more.to_owned() }),
            Kind::Reasoning => (self.on_delta)(Delta::Reasoning { text: more.to_owned() }),
            Kind::Call => {}
        }
    }

    /// Takes the server's final copy of a block, if it gave one, over what was streamed.
    pub fn settle(&mut self, slot: Slot, whole: &str) {
        let Some(piece) = self.pieces.get_mut(slot.at).filter(|_| !whole.is_empty()) else { return };
        if let Some(rest) = whole.strip_prefix(&piece.text) {
            self.append(slot, rest);
        } else {
            self.bytes += whole.len();
            whole.clone_into(&mut piece.text);
        }
    }

    /// Gives a call its id, unless it has one, and its name, unless that is empty.
    pub fn identify(&mut self, slot: Slot, id: &str, name: &str) {
        let Some(piece) = self.pieces.get_mut(slot.at) else { return };
        if piece.id.is_empty() {
            self.bytes += id.len();
            id.clone_into(&mut piece.id);
        }
        if !name.is_empty() && name != piece.name {
            self.bytes += name.len();
            name.clone_into(&mut piece.name);
        }
    }

    /// The block's text so far.
    pub fn text(&self, slot: Slot) -> &str {
        self.pieces.get(slot.at).map_or("", |piece| &piece.text)
    }

    /// Drops arguments that only stood in for those that are now to come.
    pub fn restart(&mut self, slot: Slot) {
        if let Some(piece) = self.pieces.get_mut(slot.at) {
            piece.text.clear();
        }
    }

    /// Whether there are calls, and the arguments of each are a whole object.
    pub fn has_whole_calls(&self) -> bool {
        let mut calls = self.pieces.iter().filter(|piece| piece.kind == Kind::Call);
        self.calls > 0 && calls.all(|call| serde_json::from_str::<Map<_, _>>(&call.text).is_ok())
    }

    /// Lets `join` put `more` into an opaque field, which is null at first, unless the log could not be read back.
    pub fn amend(&mut self, slot: Slot, name: &str, more: &Value, join: impl FnOnce(&mut Value, &Value)) {
        self.bytes += more.to_string().len();
        let storable =
            within_depth(more, MAX_OPAQUE_DEPTH - 1) && name != RESERVED_KEY && !has_reserved_key(more);
        if let Some(piece) = self.pieces.get_mut(slot.at).filter(|_| storable) {
            let field = piece.opaque.entry(name).or_insert_with(|| {
                self.bytes += name.len();
                Value::Null
            });
            join(field, more);
        }
    }

    /// Sets an opaque field.
    pub fn keep(&mut self, slot: Slot, name: &str, value: &Value) {
        self.amend(slot, name, value, Value::clone_from);
    }

    /// Adds to an opaque field that is a string.
    pub fn keep_more(&mut self, slot: Slot, name: &str, more: &str) {
        self.amend(slot, name, &more.into(), |field, first| match field {
            Value::String(whole) => whole.push_str(more),
            _ => field.clone_from(first),
        });
    }

    /// Notes the stream's terminal event.
    pub fn end(&mut self) {
        self.ended = true;
        self.stop.get_or_insert(Stop::Finished);
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn check_limits(&self) -> Result<(), Fault> {
        let excess = if self.bytes > MAX_REPLY_BYTES {
            format!("{} MiB", MAX_REPLY_BYTES >> 20)
        } else if self.calls > MAX_CALLS {
            format!("{MAX_CALLS} tool calls")
        } else if self.pieces.len() > MAX_BLOCKS {
            format!("{MAX_BLOCKS} blocks")
        } else {
            return Ok(());
        };
        Err(Fault::runaway(&excess))
    }

    /// The reply, if the server has said that it is over.
    pub fn finish(self) -> Option<Reply> {
        let stop = self.stop?;
        let (mut blocks, mut calls) = (Vec::new(), Vec::new());
        for Piece { kind, text, id, name, opaque } in self.pieces {
            let opaque = if opaque.is_empty() { Value::Null } else { Value::Object(opaque) };
            match kind {
                Kind::Call => {
                    // No arguments at all are an empty object, unless they may have been cut off.
                    let none = text.trim().is_empty() && stop == Stop::Finished;
                    calls.push(ProposedCall { name, arguments: if none { "{}".into() } else { text } });
                    blocks.push(Block::Call { id, opaque });
                }
                _ if text.is_empty() && opaque.is_null() => {}
                Kind::Text => blocks.push(Block::Text { text, opaque }),
                Kind::Reasoning => blocks.push(Block::Reasoning { text, opaque }),
            }
        }
        Some(Reply { blocks, calls, stop, usage: self.usage })
    }
}
