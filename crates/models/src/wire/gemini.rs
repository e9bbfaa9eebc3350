//! Gemini's own `generateContent`.

use rutter_core::{Stop, ToolSpec, Usage};
use serde_json::{Value, json};

use super::{Content, Decoder, NO_REPLY, Part, UNSIGNED, Wire, calls, pictures_of_results};
use crate::ErrorKind;
use crate::catalog::Thinking;
use crate::draft::{Draft, Kind, Slot};
use crate::fault::Fault;
use crate::json::{count, extended, list, text};
use crate::settings::{Facts, Quirk, Settings};
use crate::transcript::{Role, Transcript};

const SIGNATURE: &str = "thoughtSignature";

pub struct Gemini;

impl Wire for Gemini {
    fn settings(&self, facts: &Facts) -> Settings {
        let thinking = facts.name.thinking();
        let mut settings = Settings::default();
        settings.quirk_if(matches!(thinking, Thinking::Levels(_)), Quirk::SignedCalls);
        let config = match (thinking, facts.effort) {
            (Thinking::Never, _) | (Thinking::Unknown, None) => None,
            (_, None) => Some(json!({ "includeThoughts": true })),
            (_, Some(effort)) => Some(match thinking.budget(effort) {
                Some(budget) => json!({ "includeThoughts": budget > 0, "thinkingBudget": budget }),
                None => json!({ "includeThoughts": true, "thinkingLevel": thinking.level(effort) }),
            }),
        };
        let chosen = json!({ "maxOutputTokens": facts.max_output_tokens, "thinkingConfig": config });
        settings.set(json!({ "generationConfig": extended(json!({}), &chosen) }));
        settings
    }

    fn messages_field(&self) -> &'static str {
        "contents"
    }

    fn tools(&self, tools: &[ToolSpec]) -> Value {
        let tool = |ToolSpec { name, description, parameters }: &_| json!({ "name": name, "description": description, "parametersJsonSchema": parameters });
        json!([{ "functionDeclarations": tools.iter().map(tool).collect::<Value>() }])
    }

    fn system(&self, text: &str, settings: &mut Settings, _: &mut Transcript) {
        settings.set(json!({ "systemInstruction": { "parts": [{ "text": text }] } }));
    }

    fn user(&self, content: &Content, _: &[Quirk], out: &mut Transcript) {
        let parts = content.shaped(
            json!({ "text": content.text }),
            |picture| json!({ "inlineData": { "mimeType": picture.media_type, "data": picture.base64 } }),
        );
        out.message(Role::User, &json!({ "role": "user", "parts": parts }));
    }

    fn step(&self, parts: &[Part], quirks: &[Quirk], out: &mut Transcript) {
        let mut stand_in = quirks.contains(&Quirk::SignedCalls).then_some(UNSIGNED);
        let mut said = Vec::new();
        let mut results = Vec::new();
        for part in parts {
            match part {
                Part::Text { text, opaque } if part.is_visible() || !opaque.is_null() => {
                    said.push(extended(json!({ "text": text }), opaque));
                }
                Part::Reasoning { text, opaque } if !opaque.is_null() => {
                    said.push(extended(json!({ "text": text, "thought": true }), opaque));
                }
                Part::Text { .. } | Part::Reasoning { .. } => {}
                Part::Call(call) => {
                    // Calls pair with results by position. An id is sent only if Gemini gave it.
                    let id = json!({ "id": call.original.then_some(&call.id) });
                    let function = extended(json!({ "name": call.name, "args": call.input }), &id);
                    let signed = extended(json!({ "functionCall": function }), call.opaque);
                    said.push(extended(signed, &json!({ SIGNATURE: stand_in.take() })));
                    let field = if call.failed { "error" } else { "output" };
                    let result = json!({ "name": call.name, "response": { field: call.result.text } });
                    results.push(json!({ "functionResponse": extended(result, &id) }));
                }
            }
        }
        if said.is_empty() {
            return;
        }
        if !parts.iter().any(Part::is_visible) {
            said.push(json!({ "text": NO_REPLY }));
        }
        out.message(Role::Assistant, &json!({ "role": "model", "parts": said }));
        if calls(parts).next().is_some() {
            out.message(Role::Tool, &json!({ "role": "user", "parts": results }));
        }
        if let Some(pictures) = pictures_of_results(parts) {
            self.user(&pictures, quirks, out);
        }
    }

    fn takes_id(&self, id: &str, used: bool) -> bool {
        !used && id.len() <= 64
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

#[derive(Default)]
struct Reader {
    /// The unsigned text or thought that the next part may continue.
    open: Option<Slot>,
}

impl Decoder for Reader {
    fn read(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let candidate = &event["candidates"][0];
        for part in list(&candidate["content"]["parts"]) {
            self.part(part, draft);
        }
        let usage = &event["usageMetadata"];
        if usage["promptTokenCount"].is_u64() {
            let thoughts = count(&usage["thoughtsTokenCount"]);
            draft.usage = Usage {
                input_tokens: count(&usage["promptTokenCount"]),
                cached_tokens: count(&usage["cachedContentTokenCount"]),
                cache_write_tokens: 0,
                output_tokens: count(&usage["candidatesTokenCount"]).saturating_add(thoughts),
            };
        }
        draft.stop = match text(&candidate["finishReason"]) {
            "" if event["promptFeedback"]["blockReason"].is_string() => Some(Stop::Refused),
            "" | "FINISH_REASON_UNSPECIFIED" => draft.stop,
            "STOP" | "OTHER" | "TOO_MANY_TOOL_CALLS" => Some(Stop::Finished),
            "MAX_TOKENS" => Some(Stop::Length),
            "MISSING_THOUGHT_SIGNATURE" => {
                let cause = "misses a thought signature".into();
                return Err(Fault { kind: ErrorKind::Reasoning, cause, advice: "Start a new session." });
            }
            reason @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL") => {
                return Err(Fault::transient(format!("dropped a garbled reply ({reason})")));
            }
            _ => Some(Stop::Refused),
        };
        Ok(())
    }
}

impl Reader {
    /// A part with a signature stays a block of its own, so that it goes back as it came.
    fn part(&mut self, part: &Value, draft: &mut Draft) {
        let (call, signed) = (&part["functionCall"], !text(&part[SIGNATURE]).is_empty());
        let slot = if call.is_object() {
            let slot = draft.open(Kind::Call);
            draft.identify(slot, text(&call["id"]), text(&call["name"]));
            draft.append(slot, &if call["args"].is_null() { "{}".into() } else { call["args"].to_string() });
            slot
        } else if signed || !text(&part["text"]).is_empty() {
            let kind = if part["thought"] == true { Kind::Reasoning } else { Kind::Text };
            let slot =
                self.open.filter(|open| open.kind == kind && !signed).unwrap_or_else(|| draft.open(kind));
            draft.append(slot, text(&part["text"]));
            slot
        } else {
            return;
        };
        if signed {
            draft.keep(slot, SIGNATURE, &part[SIGNATURE]);
        }
        self.open = (!signed).then_some(slot);
    }
}
