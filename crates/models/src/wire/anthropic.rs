//! Anthropic Messages.

use std::collections::{HashMap, HashSet};

use rutter_core::{Effort, Stop, ToolSpec};
use serde_json::{Value, json};

use super::{Content, Decoder, NO_REPLY, Part, Wire, calls, through_last_visible};
use crate::catalog::Thinking;
use crate::draft::{Draft, Kind, Slot};
use crate::fault::Fault;
use crate::json::{count, extended, fields, text};
use crate::settings::{Facts, Quirk, Settings};
use crate::transcript::{Role, Transcript};

const LEAST_BUDGET: u64 = 1_024;
/// The first deferred tool of a request adds to the start of its prompt, so there is one from the outset.
const PLACEHOLDER: &str = "deferred_placeholder";

pub struct Anthropic;

impl Wire for Anthropic {
    fn settings(&self, facts: &Facts) -> Settings {
        let max_tokens = facts.max_output_tokens.unwrap_or(facts.name.output_tokens());
        let mut settings = Settings { quirks: vec![Quirk::CacheMarks], ..Settings::default() };
        settings.set(json!({ "model": facts.model, "stream": true, "max_tokens": max_tokens }));
        settings.quirk_if(facts.served_by(&["anthropic.com"]) && facts.name.loads_tools(), Quirk::LoadsTools);
        let disabled = json!({ "thinking": { "type": "disabled" } });
        match (facts.name.thinking(), facts.effort) {
            (Thinking::Never, _) | (Thinking::Unknown, None) => {}
            (levels @ Thinking::Levels(_), effort) => match effort.and_then(|effort| levels.level(effort)) {
                Some("none") => settings.set(disabled),
                level => settings.set(json!({
                    "thinking": { "type": "adaptive", "display": "summarized" },
                    "output_config": level.map(|level| json!({ "effort": level })),
                })),
            },
            (thinking, effort) => {
                // The budget is part of the output limit, and the answer needs room too.
                let budget = thinking.budget(effort.unwrap_or(Effort::Medium)).unwrap_or_default();
                settings.set(match budget.min(max_tokens / 4 * 3) {
                    ..LEAST_BUDGET => disabled,
                    budget => json!({ "thinking": { "type": "enabled", "budget_tokens": budget } }),
                });
            }
        }
        settings
    }

    fn messages_field(&self) -> &'static str {
        "messages"
    }

    fn tools(&self, tools: &[ToolSpec]) -> Value {
        tools.iter().map(tool).collect()
    }

    /// A deferred tool is no part of the prompt until a result refers to it, so this list may grow.
    fn deferred_tools(&self, loaded: &[ToolSpec]) -> Vec<Value> {
        let (description, parameters) = ("Not a tool.".into(), json!({ "type": "object" }));
        let placeholder = ToolSpec { name: PLACEHOLDER.into(), description, parameters };
        let deferred = |spec| extended(tool(spec), &json!({ "defer_loading": true }));
        [&placeholder].into_iter().chain(loaded).map(deferred).collect()
    }

    fn system(&self, text: &str, settings: &mut Settings, _: &mut Transcript) {
        let marked = settings.quirks.contains(&Quirk::CacheMarks);
        let mark = json!({ "cache_control": marked.then(|| json!({ "type": "ephemeral" })) });
        settings.set(json!({ "system": [extended(text_block(text), &mark)] }));
    }

    fn user(&self, content: &Content, _: &[Quirk], out: &mut Transcript) {
        for block in blocks(content) {
            out.block(Role::User, &block);
        }
    }

    fn step(&self, parts: &[Part], _: &[Quirk], out: &mut Transcript) {
        let visible = through_last_visible(parts);
        for block in visible.unwrap_or(parts).iter().filter_map(reply_block) {
            out.block(Role::Assistant, &block);
        }
        if visible.is_none() && out.last() == Some(Role::Assistant) {
            out.block(Role::Assistant, &text_block(NO_REPLY));
        }
        for call in calls(parts) {
            let references =
                call.loads.iter().map(|spec| json!({ "type": "tool_reference", "tool_name": spec.name }));
            let content = if call.loads.is_empty() { blocks(&call.result) } else { references.collect() };
            let result = json!({ "type": "tool_result", "tool_use_id": call.id, "content": content });
            out.block(Role::User, &extended(result, &json!({ "is_error": call.failed.then_some(true) })));
        }
        // A result that holds references may hold nothing else, and results come first in their message.
        for call in calls(parts).filter(|call| !call.loads.is_empty()) {
            out.block(
                Role::User,
                &text_block(&format!("[The result of {}]\n{}", call.name, call.result.text)),
            );
        }
    }

    fn takes_id(&self, id: &str, used: bool) -> bool {
        !used
            && id.len() <= 64
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

fn tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    json!({ "name": name, "description": description, "input_schema": parameters })
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn blocks(content: &Content) -> Vec<Value> {
    content.shaped(text_block(&content.text), |picture| {
        let source = json!({ "type": "base64", "media_type": picture.media_type, "data": picture.base64 });
        json!({ "type": "image", "source": source })
    })
}

fn reply_block(part: &Part) -> Option<Value> {
    match part {
        Part::Text { text, .. } => part.is_visible().then(|| text_block(text)),
        Part::Reasoning { opaque, .. } if opaque["data"].is_string() => {
            Some(json!({ "type": "redacted_thinking", "data": opaque["data"] }))
        }
        Part::Reasoning { text: thinking, opaque } => {
            let signature = Some(text(&opaque["signature"])).filter(|signature| !signature.is_empty())?;
            Some(json!({ "type": "thinking", "thinking": thinking, "signature": signature }))
        }
        Part::Call(call) => {
            let block = json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.input });
            Some(extended(block, call.opaque))
        }
    }
}

#[derive(Default)]
struct Reader {
    /// By index, because blocks may overlap.
    blocks: HashMap<u64, Slot>,
    /// Calls whose arguments came with their start. Those count only if none are streamed.
    given_input: HashSet<u64>,
    uncached_tokens: u64,
}

impl Decoder for Reader {
    fn read(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let index = count(&event["index"]);
        match text(&event["type"]) {
            "message_start" => self.usage(&event["message"]["usage"], draft),
            "content_block_start" => self.start(index, &event["content_block"], draft),
            "content_block_delta" => self.delta(index, &event["delta"], draft),
            "message_delta" => {
                self.usage(&event["usage"], draft);
                draft.stop = match text(&event["delta"]["stop_reason"]) {
                    "" => draft.stop,
                    "max_tokens" | "pause_turn" | "model_context_window_exceeded" => Some(Stop::Length),
                    "refusal" => Some(Stop::Refused),
                    _ => Some(Stop::Finished),
                };
            }
            "message_stop" => draft.end(),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    fn start(&mut self, index: u64, block: &Value, draft: &mut Draft) {
        let slot = match text(&block["type"]) {
            "text" => draft.open(Kind::Text),
            "thinking" | "redacted_thinking" => draft.open(Kind::Reasoning),
            "tool_use" => draft.open(Kind::Call),
            _ => {
                self.blocks.remove(&index);
                return;
            }
        };
        self.blocks.insert(index, slot);
        draft.identify(slot, text(&block["id"]), text(&block["name"]));
        for (name, value) in fields(block) {
            match name {
                "type" | "id" | "name" | "citations" => {}
                "text" | "thinking" => draft.append(slot, text(value)),
                "input" if fields(value).next().is_none() => {}
                "input" => {
                    self.given_input.insert(index);
                    draft.append(slot, &value.to_string());
                }
                _ => draft.keep(slot, name, value),
            }
        }
    }

    fn delta(&mut self, index: u64, delta: &Value, draft: &mut Draft) {
        let Some(&slot) = self.blocks.get(&index) else { return };
        match text(&delta["type"]) {
            "text_delta" => draft.append(slot, text(&delta["text"])),
            "thinking_delta" => draft.append(slot, text(&delta["thinking"])),
            "signature_delta" => draft.keep_more(slot, "signature", text(&delta["signature"])),
            "input_json_delta" if !text(&delta["partial_json"]).is_empty() => {
                if self.given_input.remove(&index) {
                    draft.restart(slot);
                }
                draft.append(slot, text(&delta["partial_json"]));
            }
            _ => {}
        }
    }

    /// Counts are running totals, and a later event need not repeat them all.
    fn usage(&mut self, given: &Value, draft: &mut Draft) {
        let usage = &mut draft.usage;
        for (total, name) in [
            (&mut self.uncached_tokens, "input_tokens"),
            (&mut usage.cached_tokens, "cache_read_input_tokens"),
            (&mut usage.cache_write_tokens, "cache_creation_input_tokens"),
            (&mut usage.output_tokens, "output_tokens"),
        ] {
            *total = given[name].as_u64().filter(|&tokens| tokens > 0).unwrap_or(*total);
        }
        let cached = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        usage.input_tokens = self.uncached_tokens.saturating_add(cached);
    }
}
