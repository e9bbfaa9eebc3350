//! Reads a stream of chat completion chunks.

use rutter_core::{Stop, Usage};
use serde_json::{Value, json};

use super::CAME_IN;
use super::fragments::Fragments;
use crate::draft::{Draft, Kind, Slot};
use crate::fault::Fault;
use crate::json::{count, extended, fields, list, merge, text};
use crate::wire::Decoder;

/// Fields of a delta that are read for their meaning, or belong only in a response.
const NOT_OPAQUE: &[&str] = &[
    "role",
    "content",
    "refusal",
    "tool_calls",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "audio",
    "function_call",
    "logprobs",
    "usage",
];

#[derive(Default)]
pub struct Reader {
    text: Option<Slot>,
    /// Also holds the opaque fields of the message as a whole.
    reasoning: Option<Slot>,
    calls: Fragments,
    refused: bool,
}

impl Decoder for Reader {
    fn read(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let choice = &event["choices"][0];
        if choice["error"].is_object() {
            return Err(Fault::reported(&choice["error"].to_string()));
        }
        self.delta(&choice["delta"], draft);
        let usage = &event["usage"];
        if count(&usage["prompt_tokens"]) > 0 {
            let (input_tokens, details) = (count(&usage["prompt_tokens"]), &usage["prompt_tokens_details"]);
            // Some servers count reasoning in the total only.
            let unprompted = count(&usage["total_tokens"]).saturating_sub(input_tokens);
            draft.usage = Usage {
                input_tokens,
                cached_tokens: count(&details["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"])),
                cache_write_tokens: count(&details["cache_write_tokens"]),
                output_tokens: count(&usage["completion_tokens"]).max(unprompted),
            };
        }
        draft.stop = match text(&choice["finish_reason"]) {
            "" => draft.stop,
            "length" | "model_length" => Some(Stop::Length),
            "content_filter" => Some(Stop::Refused),
            reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                return Err(Fault::transient(format!("broke off its reply ({reason})")));
            }
            _ => Some(if self.refused { Stop::Refused } else { Stop::Finished }),
        };
        Ok(())
    }
}

impl Reader {
    fn delta(&mut self, delta: &Value, draft: &mut Draft) {
        // Some servers send the same thought under both names.
        let mut names = ["reasoning_content", "reasoning"].into_iter();
        if let Some(name) = names.find(|&name| !text(&delta[name]).is_empty()) {
            self.think(name, text(&delta[name]), draft);
        }
        for detail in list(&delta["reasoning_details"]) {
            let slot = self.reasoning(draft);
            draft
                .amend(slot, "reasoning_details", &json!([detail]), |details, _| add_detail(details, detail));
        }
        for (name, value) in fields(delta).filter(|&(name, value)| goes_back(name, value)) {
            let slot = self.reasoning(draft);
            draft.amend(slot, name, value, |field, more| match field {
                Value::Object(whole) if more.is_object() => merge(whole, &extended(json!({}), more)),
                _ => field.clone_from(more),
            });
        }
        self.say(text(&delta["content"]), draft);
        for chunk in list(&delta["content"]) {
            for thought in list(&chunk["thinking"]) {
                self.think("content", text(&thought["text"]), draft);
            }
            self.say(text(&chunk["text"]), draft);
        }
        self.say(text(&delta["refusal"]), draft);
        self.refused |= !text(&delta["refusal"]).is_empty();
        for fragment in list(&delta["tool_calls"]) {
            self.calls.add(fragment, draft);
        }
    }

    fn say(&mut self, piece: &str, draft: &mut Draft) {
        if !piece.is_empty() {
            let slot = *self.text.get_or_insert_with(|| draft.open(Kind::Text));
            draft.append(slot, piece);
        }
    }

    fn think(&mut self, field: &str, piece: &str, draft: &mut Draft) {
        let slot = self.reasoning(draft);
        if draft.text(slot).is_empty() {
            draft.keep(slot, CAME_IN, &field.into());
        }
        draft.append(slot, piece);
    }

    fn reasoning(&mut self, draft: &mut Draft) -> Slot {
        *self.reasoning.get_or_insert_with(|| draft.open(Kind::Reasoning))
    }
}

/// Vendors put state in an object of their own, or name it for what it is. Other unknown fields describe
/// one chunk (`channel`, `index`, `token_ids`), and strict servers refuse them in a request.
fn goes_back(name: &str, value: &Value) -> bool {
    let sealed = ["signature", "opaque", "encrypted"].iter().any(|word| name.contains(word));
    let named = sealed || matches!(name, "extra_content" | "phase");
    (named && value != "") || (fields(value).next().is_some() && !NOT_OPAQUE.contains(&name))
}

/// OpenRouter streams a signed thought in pieces, and wants it back whole.
fn add_detail(details: &mut Value, piece: &Value) {
    let Value::Array(details) = details else { return *details = json!([piece]) };
    let continued = details.last_mut().and_then(Value::as_object_mut).filter(|last| {
        let same = |name| last.get(name).unwrap_or(&Value::Null) == &piece[name];
        let signed = last.get("signature").is_some_and(|signature| !text(signature).is_empty());
        same("type") && same("index") && !signed && piece["type"] != "reasoning.encrypted"
    });
    let Some(last) = continued else { return details.push(piece.clone()) };
    for (name, value) in fields(piece) {
        match (name, last.get_mut(name)) {
            ("text" | "summary", Some(Value::String(whole))) => whole.push_str(text(value)),
            _ => drop(last.insert(name.to_owned(), value.clone())),
        }
    }
}
