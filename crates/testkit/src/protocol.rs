//! The four wire formats. Each module reads its vendor's requests and writes its streams.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use serde_json::{Value, json};

use crate::rules::{self, Signer, Verdict, require};
use crate::{Call, Failure, Part, Reply, Request, Tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

/// Server-sent events. Without the `closing` ones a client cannot know that it has the whole reply.
#[derive(Default)]
pub(crate) struct Stream {
    pub content: Vec<String>,
    pub closing: Vec<String>,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini];

    /// As `config.toml` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    pub(crate) fn served_at(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/responses" => Some(Self::Responses),
            "/v1/messages" => Some(Self::Anthropic),
            _ => gemini::model_in(path).map(|_| Self::Gemini),
        }
    }

    /// The header that must carry `key`, and its value.
    pub(crate) fn credential(self, key: &str) -> (&'static str, String) {
        match self {
            Self::Chat | Self::Responses => ("authorization", format!("Bearer {key}")),
            Self::Anthropic => ("x-api-key", key.to_owned()),
            Self::Gemini => ("x-goog-api-key", key.to_owned()),
        }
    }

    /// Fills in `request` from its body, as far as the vendor would accept it.
    pub(crate) fn read(self, request: &mut Request, signer: &Signer) -> Verdict {
        let body: Value =
            serde_json::from_slice(&request.body).map_err(|error| format!("bad JSON: {error}"))?;
        request.json = body.clone();
        request.model = text(&body["model"]);
        require!(self == Self::Gemini || body["stream"] == true, "this server only streams");
        match self {
            Self::Chat => chat::read(&body, request),
            Self::Responses => responses::read(&body, request, signer),
            Self::Anthropic => anthropic::read(&body, request, signer),
            Self::Gemini => gemini::read(&body, request, signer),
        }?;
        rules::check(request)
    }

    /// `number` is different for each request, and goes into the ids that the server chooses.
    pub(crate) fn stream(
        self,
        mut reply: Reply,
        request: &Request,
        signer: &Signer,
        number: usize,
    ) -> Stream {
        for (index, call) in reply.calls.iter_mut().enumerate() {
            if call.id.is_empty() && self != Self::Gemini {
                call.id = format!("call_{number}_{index}");
            }
        }
        match self {
            Self::Chat => chat::stream(&reply, request),
            Self::Responses => responses::stream(&reply, signer, number),
            Self::Anthropic => anthropic::stream(&reply, request, signer),
            Self::Gemini => gemini::stream(&reply, signer),
        }
    }

    pub(crate) fn error_body(self, failure: &Failure) -> Value {
        let (kind, google) = match failure.status {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "NOT_FOUND"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
            529 => ("overloaded_error", "UNAVAILABLE"),
            500.. => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        let (message, code) = (&failure.message, failure.code.as_deref());
        match self {
            Self::Chat | Self::Responses => {
                json!({"error": {"message": message, "type": kind, "code": code}})
            }
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": code.unwrap_or(kind), "message": message}})
            }
            Self::Gemini => {
                json!({"error": {"code": failure.status, "message": message, "status": code.unwrap_or(google)}})
            }
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content is a list of blocks, or a string that stands for one block of type `kind`.
fn blocks(content: &Value, kind: &str) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({"type": kind, "text": text})],
        other => list(other).to_vec(),
    }
}

fn joined_text(content: &Value) -> String {
    blocks(content, "text").iter().map(|block| text(&block["text"])).collect()
}

fn tool(declaration: &Value, schema: &str) -> Tool {
    Tool {
        name: text(&declaration["name"]),
        description: text(&declaration["description"]),
        parameters: declaration[schema].clone(),
    }
}

/// OpenAI's form of a call, whose arguments are JSON inside a string.
fn quoted_call(id: &Value, function: &Value) -> Verdict<Part> {
    let arguments = serde_json::from_str(&text(&function["arguments"]))
        .map_err(|error| format!("the arguments of {id} are not valid JSON: {error}"))?;
    Ok(Part::Call(Call::new(text(&function["name"]), arguments).id(text(id))))
}

/// Text arrives in two deltas, so that a client must join them.
fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (head, tail) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [head, tail].into_iter().filter(|half| !half.is_empty())
}

fn pieces(reply: &Reply) -> impl Iterator<Item = &str> {
    let pieces: Vec<_> = match reply.pace_ms {
        Some(_) => reply.text.split_inclusive(' ').collect(),
        None => halves(&reply.text).collect(),
    };
    pieces.into_iter()
}

fn data(value: &Value) -> String {
    format!("data: {value}\n\n")
}

fn event(value: Value) -> String {
    format!("event: {}\n{}", text(&value["type"]), data(&value))
}
