//! The rules that hold on every protocol, and the signatures on reasoning.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};

use crate::{Part, Protocol, Request};

/// The error is what the vendor would say.
pub(crate) type Verdict<T = ()> = Result<T, String>;

macro_rules! require {
    ($holds:expr, $($complaint:tt)+) => {
        if !$holds {
            return Err(format!($($complaint)+));
        }
    };
}
pub(crate) use require;

const MAX_TOOLS: usize = 128;
const MAX_IMAGES: usize = 100;

pub(crate) fn check(request: &Request) -> Verdict {
    require!(!request.model.is_empty(), "a model is required");
    require!(request.images().len() <= MAX_IMAGES, "too many images");
    for text in [request.user_texts(), request.assistant_texts(), request.results()].concat() {
        require!(!text.trim().is_empty(), "text must not be blank");
    }
    let asks = matches!(
        request.parts.last(),
        Some(Part::User(_) | Part::Image(_) | Part::Result { .. } | Part::Loaded(_))
    );
    check_tools(request)?;
    check_calls(request)?;
    check_pairs(&request.parts)?;
    require!(asks, "the conversation must end with a user message");
    Ok(())
}

fn is_word(text: &str, max: usize) -> bool {
    (1..=max).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c))
}

/// The strictest of the vendors' rules, since any session may move to any vendor.
fn is_name(text: &str) -> bool {
    is_word(text, 64) && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn check_tools(request: &Request) -> Verdict {
    require!(request.tools.len() <= MAX_TOOLS, "too many tools");
    let mut names = HashSet::new();
    for field in ["tools", "tool_choice", "parallel_tool_calls", "toolConfig"] {
        require!(
            !request.tools.is_empty() || request.json.get(field).is_none(),
            "{field} needs a tool that is not deferred"
        );
    }
    for tool in request.visible_tools() {
        let (name, schema) = (&tool.name, &tool.parameters);
        require!(is_name(name), "invalid tool name {name:?}");
        require!(names.insert(name), "tool name {name:?} is repeated");
        let combined = ["oneOf", "anyOf", "allOf"].iter().any(|key| schema.get(key).is_some());
        require!(schema["type"] == "object" && !combined, "the schema of {name} must be a plain object");
    }
    Ok(())
}

fn check_calls(request: &Request) -> Verdict {
    let mut ids = HashSet::new();
    for call in request.calls() {
        let id = &call.id;
        require!(is_name(&call.name), "invalid name {:?} in a call", call.name);
        require!(call.arguments.is_object(), "the arguments of {id} must be a JSON object");
        // Servers that speak Chat Completions issue odd and repeated ids, and want them back.
        let (valid, fresh) = match request.protocol {
            Protocol::Chat => ((1..=40).contains(&id.len()), true),
            Protocol::Responses => ((1..=64).contains(&id.len()), ids.insert(id)),
            Protocol::Anthropic => (is_word(id, 128), ids.insert(id)),
            Protocol::Gemini => (true, true),
        };
        require!(valid, "invalid call id {id:?}");
        require!(fresh, "call id {id:?} is repeated");
    }
    Ok(())
}

/// A step's calls are followed at once by one result each.
fn check_pairs(parts: &[Part]) -> Verdict {
    let mut open: Vec<&str> = Vec::new();
    let mut answering = false;
    for part in parts {
        if let Part::Result { id, .. } = part {
            let place = open.iter().position(|call| call == id);
            open.remove(place.ok_or_else(|| format!("result {id} answers no call"))?);
            answering = true;
            continue;
        }
        if answering || matches!(part, Part::User(_) | Part::Image(_) | Part::Loaded(_)) {
            require!(open.is_empty(), "calls {open:?} have no result");
        }
        answering = false;
        if let Part::Call(call) = part {
            open.push(&call.id);
        }
    }
    require!(open.is_empty(), "calls {open:?} have no result");
    Ok(())
}

/// Each server has a secret of its own, so a signature is good only where it was made.
#[derive(Default)]
pub(crate) struct Signer(RandomState);

impl Signer {
    /// Sixteen hex digits, which are also valid base64.
    pub(crate) fn sign(&self, protocol: Protocol, content: impl Debug) -> String {
        format!("{:016x}", self.0.hash_one(format!("{protocol:?}{content:?}")))
    }
}
