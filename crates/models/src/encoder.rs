//! Turns a prefix and items into a request, and whatever a model wrote into history that is accepted.

mod head;

use std::collections::{BTreeMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rutter_core::{
    Block, CallId, CallStatus, Digest, Exchange, Image, Item, Origin, Prefix, Protocol, Step, ToolSpec,
};
use serde_json::{Value, json};

use self::head::Head;
use crate::catalog::Name;
use crate::json::within_depth;
use crate::settings::{Quirk, Settings};
use crate::transcript::{Role, Transcript};
use crate::wire::{self, Call, Content, Part, Picture, Wire};

/// The version of the encoding. It changes whenever the same prefix and items would give other bytes.
pub const ENCODER: u32 = 1;

/// Said for the user wherever the assistant would speak first or twice running.
const NUDGE: &str = "Continue.";
const MAX_ARGUMENT_DEPTH: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("this request uses encoding {0}, and this Rutter knows only encoding {ENCODER}; update Rutter")]
    Version(u32),
    #[error("this request's settings cannot be read ({0}); update Rutter")]
    Settings(#[from] serde_json::Error),
}

/// A pure function of the prefix and the items pushed so far.
pub struct Encoder {
    wire: &'static dyn Wire,
    origin: Origin,
    quirks: Vec<Quirk>,
    head: Head,
    transcript: Transcript,
    /// [`NUDGE`] as a message, to end a request that would not end on the user.
    nudge: Transcript,
    used_ids: HashSet<String>,
}

impl Encoder {
    pub fn new(prefix: &Prefix) -> Result<Self, EncodeError> {
        if prefix.encoder != ENCODER {
            return Err(EncodeError::Version(prefix.encoder));
        }
        let mut settings: Settings = serde_json::from_value(prefix.settings.clone().into())?;
        let wire = wire::of(prefix.origin.protocol);
        let mut transcript = Transcript::default();
        if !prefix.system.trim().is_empty() {
            wire.system(&prefix.system, &mut settings, &mut transcript);
        }
        let head = Head::new(wire, &settings, &prefix.tools);

        let mut nudge = Transcript::default();
        wire.user(&Content::plain(NUDGE), &[], &mut nudge);
        let (origin, quirks) = (prefix.origin.clone(), settings.quirks);
        Ok(Self { wire, origin, quirks, head, transcript, nudge, used_ids: HashSet::new() })
    }

    /// `images` holds the item's pictures. One that is missing becomes a note.
    pub fn push(&mut self, item: &Item, images: &BTreeMap<Digest, Vec<u8>>) {
        match item {
            Item::User { text, images: wanted } => {
                self.wire.user(&content(text, wanted, images), &self.quirks, &mut self.transcript);
            }
            Item::Step(step) => {
                if self.awaits_user() {
                    self.wire.user(&Content::plain(NUDGE), &[], &mut self.transcript);
                }
                self.transcript.answered();
                let parts = self.parts(step, images);
                let learnt = (step.disowned && self.takes_stand_in(step)).then_some(Quirk::SignedCalls);
                let quirks: Vec<_> = self.quirks.iter().copied().chain(learnt).collect();
                self.wire.step(&parts, &quirks, &mut self.transcript);
            }
        }
    }

    /// `found`: the deferred tools that are callable now.
    pub fn body(&self, found: &[ToolSpec]) -> Bytes {
        let mut body = self.head.bytes(found);
        // Rounded up, or each body would outgrow the last one's memory and be given fresh pages.
        let size = body.len() + self.transcript.size() + 256;
        body.reserve_exact(size.next_multiple_of((size / 8).next_power_of_two()) - body.len());
        self.transcript.copy_to(&mut body, self.quirks.contains(&Quirk::CacheMarks));
        if self.awaits_user() {
            body.extend(self.transcript.last().map(|_| b','));
            self.nudge.copy_to(&mut body, false);
        }
        body.extend_from_slice(b"]}");
        body.into()
    }

    /// Whether a disowned step may need a stand-in for its signature. A compaction disowns steps on every
    /// server, and many refuse a field that they do not know, so there must be a sign of Gemini.
    fn takes_stand_in(&self, step: &Step) -> bool {
        let is_signed = |block: &Block| matches!(block, Block::Call { opaque, .. } if opaque["extra_content"]["google"].is_object());
        self.origin.protocol == Protocol::Gemini
            || Name::of(&self.origin.model).mentions(&["gemini"])
            || (step.origin == self.origin && step.blocks.iter().any(is_signed))
    }

    fn awaits_user(&self) -> bool {
        matches!(self.transcript.last(), None | Some(Role::Assistant | Role::System))
    }

    /// The step's blocks, without what only another origin may see.
    fn parts<'a>(&mut self, step: &'a Step, images: &BTreeMap<Digest, Vec<u8>>) -> Vec<Part<'a>> {
        let own = step.origin == self.origin && !step.disowned;
        let keep = |opaque: &'a Value| if own { opaque } else { &Value::Null };
        let mut exchanges = step.exchanges.iter();
        let mut ids = HashSet::new();
        let parts = step.blocks.iter().filter_map(|block| match block {
            Block::Text { text, opaque } => Some(Part::Text { text, opaque: keep(opaque) }),
            Block::Reasoning { text, opaque } => own.then_some(Part::Reasoning { text, opaque }),
            Block::Call { id, opaque } => {
                let Exchange { call, name, arguments, output } = exchanges.next()?;
                let original = own && self.takes_id(id) && ids.insert(id);
                let id = if original { id.clone() } else { self.portable_id(call) };
                self.used_ids.insert(id.clone());
                let (arguments, input) = object_arguments(arguments);
                let mut result = content(&output.text, &output.images, images);
                let loads = self.head.load(&output.found, &mut result.text);
                Some(Part::Call(Call {
                    id,
                    original,
                    name: portable_name(name),
                    arguments,
                    input,
                    opaque: keep(opaque),
                    result,
                    loads,
                    failed: output.status == CallStatus::Error,
                }))
            }
        });
        parts.collect()
    }

    fn takes_id(&self, id: &str) -> bool {
        let nine = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let fits = nine || !self.quirks.contains(&Quirk::NineCharacterIds);
        fits && !id.trim().is_empty() && self.wire.takes_id(id, self.used_ids.contains(id))
    }

    /// Nine letters and digits, which every provider accepts.
    fn portable_id(&self, call: &CallId) -> String {
        let mut digest = Digest::of(call.as_str().as_bytes());
        loop {
            let id = format!("{digest:.9}");
            if !self.used_ids.contains(&id) {
                return id;
            }
            digest = digest.chain(&self.used_ids.len().to_string().into_bytes());
        }
    }
}

fn content(text: &str, wanted: &[Image], blobs: &BTreeMap<Digest, Vec<u8>>) -> Content {
    let mut content = Content::plain(if text.trim().is_empty() { "(empty)" } else { text });
    for Image { blob, media_type, .. } in wanted {
        match blobs.get(blob) {
            Some(bytes) => {
                let base64 = BASE64_STANDARD.encode(bytes);
                content.pictures.push(Picture { media_type: media_type.clone(), base64 });
            }
            None => content.text.push_str("\n[An image was left out here.]"),
        }
    }
    content
}

/// The arguments as text and parsed, or an empty object. The call's result says what was wrong with them.
fn object_arguments(arguments: &str) -> (&str, Value) {
    match serde_json::from_str(arguments) {
        Ok(input @ Value::Object(_)) if within_depth(&input, MAX_ARGUMENT_DEPTH) => (arguments, input),
        _ => ("{}", json!({})),
    }
}

/// The nearest name that matches `[A-Za-z_][A-Za-z0-9_-]{0,63}`.
fn portable_name(name: &str) -> String {
    let lead = (!name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')).then_some('_');
    let legal = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    lead.into_iter().chain(legal).take(64).collect()
}

#[cfg(test)]
mod found_tests;
#[cfg(test)]
mod tests;
