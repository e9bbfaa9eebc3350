//! What the four protocols have in common. Each adapter holds only the shapes that are its own.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use rutter_core::{Protocol, ToolSpec};
use serde_json::Value;

use crate::draft::Draft;
use crate::fault::Fault;
use crate::settings::{Facts, Quirk, Settings};
use crate::transcript::Transcript;

/// Said for the assistant where a message must have text and the model gave none.
const NO_REPLY: &str = "(no reply)";
/// What Gemini takes in place of a signature, on a call that it did not make itself.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub fn of(protocol: Protocol) -> &'static dyn Wire {
    match protocol {
        Protocol::OpenAiChat => &chat::Chat,
        Protocol::OpenAiResponses => &responses::Responses,
        Protocol::Anthropic => &anthropic::Anthropic,
        Protocol::Gemini => &gemini::Gemini,
    }
}

pub trait Wire: Send + Sync {
    fn settings(&self, facts: &Facts) -> Settings;
    /// The request's field that holds the conversation.
    fn messages_field(&self) -> &'static str;
    fn tools(&self, tools: &[ToolSpec]) -> Value;
    /// What follows [`Self::tools`] under [`Quirk::LoadsTools`], once the conversation has `loaded` these.
    fn deferred_tools(&self, _loaded: &[ToolSpec]) -> Vec<Value> {
        Vec::new()
    }
    fn system(&self, text: &str, settings: &mut Settings, out: &mut Transcript);
    fn user(&self, content: &Content, quirks: &[Quirk], out: &mut Transcript);
    /// Writes a reply and the results of its calls, or nothing if nothing of it can be sent.
    fn step(&self, parts: &[Part], quirks: &[Quirk], out: &mut Transcript);
    /// Whether an id that came from this origin can go back. `used` says that an earlier call has it.
    fn takes_id(&self, id: &str, used: bool) -> bool;
    fn decoder(&self) -> Box<dyn Decoder>;
}

pub trait Decoder: Send {
    /// Adds one event of the stream to the reply.
    fn read(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault>;
}

/// What the user or a tool said. `text` is never blank.
pub struct Content {
    pub text: String,
    pub pictures: Vec<Picture>,
}

impl Content {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), pictures: Vec::new() }
    }

    /// The text and then the pictures, each in a protocol's shape.
    fn shaped(&self, text: Value, picture: impl Fn(&Picture) -> Value) -> Vec<Value> {
        [text].into_iter().chain(self.pictures.iter().map(picture)).collect()
    }
}

#[derive(Clone)]
pub struct Picture {
    pub media_type: String,
    pub base64: String,
}

impl Picture {
    fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// A block of a reply. From another origin there is no reasoning, and `opaque` is null.
pub enum Part<'a> {
    Text { text: &'a str, opaque: &'a Value },
    Reasoning { text: &'a str, opaque: &'a Value },
    Call(Call<'a>),
}

impl Part<'_> {
    /// Whether it is a call, or text that is not blank.
    fn is_visible(&self) -> bool {
        match self {
            Self::Text { text, .. } => !text.trim().is_empty(),
            Self::Reasoning { .. } => false,
            Self::Call(_) => true,
        }
    }
}

/// A call that any provider accepts, with its result.
pub struct Call<'a> {
    pub id: String,
    /// The id is the one that this origin gave.
    pub original: bool,
    pub name: String,
    /// A JSON object, which `input` holds parsed.
    pub arguments: &'a str,
    pub input: Value,
    pub opaque: &'a Value,
    pub result: Content,
    pub failed: bool,
    /// Under [`Quirk::LoadsTools`], the tools that this call is the first to find.
    pub loads: Vec<ToolSpec>,
}

fn calls<'p, 'a>(parts: &'p [Part<'a>]) -> impl Iterator<Item = &'p Call<'a>> {
    parts.iter().filter_map(|part| match part {
        Part::Call(call) => Some(call),
        _ => None,
    })
}

/// The parts up to the last visible one, if any. Providers refuse a reply that ends in reasoning.
fn through_last_visible<'p, 'a>(parts: &'p [Part<'a>]) -> Option<&'p [Part<'a>]> {
    parts.get(..=parts.iter().rposition(Part::is_visible)?)
}

/// The pictures of a step's results as a user's message, for protocols whose results hold only text.
fn pictures_of_results(parts: &[Part]) -> Option<Content> {
    let pictures: Vec<_> = calls(parts).flat_map(|call| call.result.pictures.clone()).collect();
    let text = "The images from the tool results above, in order:".to_owned();
    (!pictures.is_empty()).then_some(Content { text, pictures })
}
