//! What a model is sent and what it says, in terms that no provider owns.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::text::keywords;
use crate::{CallId, Digest};

keywords! {
    /// The wire format that a provider speaks.
    Protocol {
        OpenAiChat = "openai-chat",
        OpenAiResponses = "openai-responses",
        Anthropic = "anthropic",
        Gemini = "gemini",
    }
}

keywords! {
    /// How hard a model should think. Each adapter maps it to the nearest level that the model has.
    Effort {
        Off = "off",
        Low = "low",
        Medium = "medium",
        High = "high",
        Max = "max",
    }
}

/// Who wrote a reply. Reasoning, call ids and opaque fields go back to the same origin only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub provider: String,
    pub protocol: Protocol,
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema with a plain object at its root.
    pub parameters: Value,
}

/// All of a request but the conversation. With the [`Item`]s it fixes every byte that is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prefix {
    pub origin: Origin,
    pub system: String,
    pub tools: Vec<ToolSpec>,
    /// Chosen and read by the origin's adapter alone.
    pub settings: Map<String, Value>,
    /// The version of the adapters' encoding.
    pub encoder: u32,
}

/// A picture that was made small enough for every provider when it entered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub blob: Digest,
    pub media_type: String,
    pub bytes: u64,
}

/// One piece of a reply, in the order it came. `opaque` is whatever else its origin wants back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        opaque: Value,
    },
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        opaque: Value,
    },
    /// The place of the reply's next call. `id` is the origin's, and empty if it gave none.
    Call {
        id: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        opaque: Value,
    },
}

/// What a reply says to the user.
pub fn spoken(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

keywords! {
    /// Why a reply ended. Its calls run whatever this says.
    Stop {
        Finished = "finished",
        /// The output limit or the context window cut it short.
        Length = "length",
        /// The model or a content filter refused.
        Refused = "refused",
    }
}

/// Token counts. `input` is the whole prompt: `cached` and `cache_write` are parts of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// Reasoning included.
    pub output_tokens: u64,
}

impl Usage {
    /// The tokens that were not read from the provider's cache.
    pub fn fresh(&self) -> u64 {
        self.input_tokens.saturating_sub(self.cached_tokens).saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// A piece of a reply that is still arriving. It is no event and may be dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Delta {
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    /// What a running call has printed since its last delta.
    Output {
        call: CallId,
        text: String,
    },
}

keywords! {
    CallStatus {
        Ok = "ok",
        /// The call ran as asked, but what it ran failed: a command with a non-zero status.
        Unsuccessful = "unsuccessful",
        /// The call was refused or failed. Its text starts with `Error:`.
        Error = "error",
    }
}

/// The most bytes of a result that a model is shown.
pub const MAX_RESULT_BYTES: usize = 50_000;

/// A call's result as the model sees it. `text` is never blank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    pub status: CallStatus,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Deferred tools that are callable from the next step to the end of the turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<ToolSpec>,
}

impl Output {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { status: CallStatus::Ok, text: text.into(), images: Vec::new(), found: Vec::new() }
    }

    pub fn error(cause: impl std::fmt::Display) -> Self {
        Self { status: CallStatus::Error, ..Self::ok(format!("Error: {cause}")) }
    }
}

/// A call with its result.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub call: CallId,
    /// As the model wrote it, so possibly not a name that a provider accepts.
    pub name: String,
    /// As the model wrote them, so possibly not JSON.
    pub arguments: String,
    pub output: Output,
}

/// A reply with the results of all its calls. Being one item, nothing can come between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub origin: Origin,
    pub blocks: Vec<Block>,
    /// One for each [`Block::Call`], in the same order.
    pub exchanges: Vec<Exchange>,
    /// The provider refused this step's reasoning, so it is encoded like a step from another origin.
    pub disowned: bool,
}

/// One entry of the model's context.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// From the person or from Rutter. `text` is never blank.
    User {
        text: String,
        images: Vec<Image>,
    },
    Step(Step),
}

impl Item {
    pub fn is_from_person(&self) -> bool {
        matches!(self, Self::User { text, .. } if !text.starts_with(crate::TAG))
    }

    pub fn images(&self) -> Box<dyn Iterator<Item = &Image> + Send + '_> {
        match self {
            Self::User { images, .. } => Box::new(images.iter()),
            Self::Step(step) => Box::new(step.exchanges.iter().flat_map(|exchange| &exchange.output.images)),
        }
    }
}
