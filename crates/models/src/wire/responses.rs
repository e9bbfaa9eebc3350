//! OpenAI Responses, with nothing stored on the server.

use std::collections::HashMap;

use rutter_core::{Effort, Stop, ToolSpec, Usage};
use serde_json::{Value, json};

use super::{Content, Decoder, Part, Wire, calls, through_last_visible};
use crate::catalog::Thinking;
use crate::draft::{Draft, Kind, Slot};
use crate::fault::Fault;
use crate::json::{count, extended, fields, list, text};
use crate::settings::{Facts, Quirk, Settings};
use crate::transcript::{Role, Transcript};

/// These can reason, but do not unless they are told to.
const DORMANT: &[&str] = &["gpt-5-1", "gpt-5-2", "gpt-5-4"];

/// A function's name that this protocol keeps for itself, and the name that is sent in its place.
const RESERVED: &str = "tool_search";
const ALIAS: &str = "local_tool_search";

pub struct Responses;

impl Wire for Responses {
    fn settings(&self, facts: &Facts) -> Settings {
        let thinking = facts.name.thinking();
        let effort = facts.effort.or(facts.name.is(DORMANT).then_some(Effort::Medium));
        let reasoning = match (thinking, effort.and_then(|effort| thinking.level(effort))) {
            (Thinking::Never, _) | (Thinking::Unknown, None) => None,
            (_, None) => Some(json!({ "summary": "auto" })),
            (_, Some("none")) => Some(json!({ "effort": "none" })),
            (_, Some(level)) => Some(json!({ "effort": level, "summary": "auto" })),
        };
        let mut settings = Settings::default();
        settings.quirk_if(facts.served_by(&["openai.com"]) && facts.name.loads_tools(), Quirk::LoadsTools);
        settings.set(json!({
            "model": facts.model,
            "stream": true,
            "store": false,
            "prompt_cache_key": facts.cache_key,
            "max_output_tokens": facts.max_output_tokens,
            "reasoning": reasoning,
            "include": (thinking != Thinking::Never).then_some(["reasoning.encrypted_content"]),
        }));
        settings
    }

    fn messages_field(&self) -> &'static str {
        "input"
    }

    fn tools(&self, tools: &[ToolSpec]) -> Value {
        let tool = |ToolSpec { name, description, parameters }: &_| {
            json!({
                "type": "function", "strict": false, "name": sent_name(name), "description": description,
                "parameters": parameters,
            })
        };
        tools.iter().map(tool).collect()
    }

    fn system(&self, text: &str, settings: &mut Settings, _: &mut Transcript) {
        settings.set(json!({ "instructions": text }));
    }

    fn user(&self, content: &Content, _: &[Quirk], out: &mut Transcript) {
        out.message(Role::User, &json!({ "type": "message", "role": "user", "content": input(content) }));
    }

    fn step(&self, parts: &[Part], _: &[Quirk], out: &mut Transcript) {
        let parts = through_last_visible(parts).unwrap_or_default();
        // Item ids tie reasoning to what follows it. Without the reasoning, an id is looked up and not found.
        let mut tied = false;
        for part in parts {
            let (item, opaque) = match part {
                Part::Reasoning { opaque, .. } => {
                    tied = !text(&opaque["encrypted_content"]).is_empty();
                    if !tied {
                        continue;
                    }
                    let summary = list(&opaque["summary"]);
                    (json!({ "type": "reasoning", "summary": summary }), *opaque)
                }
                Part::Text { .. } if !part.is_visible() => continue,
                Part::Text { text, opaque } => {
                    let content = [json!({ "type": "output_text", "text": text, "annotations": [] })];
                    let message = json!({
                        "type": "message", "role": "assistant", "status": "completed", "content": content,
                    });
                    (message, *opaque)
                }
                Part::Call(call) => {
                    let item = json!({
                        "type": "function_call", "call_id": call.id, "name": sent_name(&call.name),
                        "arguments": call.arguments,
                    });
                    (item, call.opaque)
                }
            };
            let kept = fields(opaque).filter(|&(name, _)| tied || name != "id");
            let kept = kept.map(|(name, value)| (name, value.clone())).collect();
            out.message(Role::Assistant, &extended(item, &kept));
        }
        for call in calls(parts) {
            let Content { text, pictures } = &call.result;
            let output = if pictures.is_empty() { json!(text) } else { json!(input(&call.result)) };
            let item = json!({ "type": "function_call_output", "call_id": call.id, "output": output });
            out.message(Role::Tool, &item);
        }
        for call in calls(parts).filter(|call| !call.loads.is_empty()) {
            let item =
                json!({ "type": "additional_tools", "role": "developer", "tools": self.tools(&call.loads) });
            out.message(Role::Tool, &item);
        }
    }

    fn takes_id(&self, id: &str, used: bool) -> bool {
        !used && id.len() <= 64
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

fn sent_name(name: &str) -> &str {
    if name == RESERVED { ALIAS } else { name }
}

fn called_name(item: &Value) -> &str {
    if item["name"] == ALIAS { RESERVED } else { text(&item["name"]) }
}

fn input(content: &Content) -> Vec<Value> {
    content.shaped(
        json!({ "type": "input_text", "text": content.text }),
        |picture| json!({ "type": "input_image", "image_url": picture.data_url(), "detail": "auto" }),
    )
}

#[derive(Default)]
struct Reader {
    /// Items by index and by id, since some servers leave one or the other out.
    named: HashMap<(Kind, String), Slot>,
    /// The latest item of each kind that is not done, for events that name none.
    open: HashMap<Kind, Slot>,
    refused: bool,
}

impl Decoder for Reader {
    fn read(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let response = &event["response"];
        match text(&event["type"]).strip_prefix("response.").unwrap_or_default() {
            "output_item.added" => self.added(event, draft),
            "output_item.done" => self.done(event, draft),
            "output_text.delta" | "refusal.delta" => self.delta(Kind::Text, event, draft),
            "function_call_arguments.delta" => self.delta(Kind::Call, event, draft),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.delta(Kind::Reasoning, event, draft)
            }
            "reasoning_summary_part.added" if count(&event["summary_index"]) > 0 => {
                let slot = self.find(Kind::Reasoning, event, draft);
                draft.append(slot, "\n\n");
            }
            "failed" => return Err(Fault::reported(&response["error"].to_string())),
            "completed" | "incomplete" => return self.finish(response, draft),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    fn added(&mut self, event: &Value, draft: &mut Draft) {
        let item = &event["item"];
        if let Some(kind) = kind_of(item) {
            let slot = self.begin(kind, event, draft);
            draft.identify(slot, text(&item["call_id"]), called_name(item));
            draft.append(slot, text(&item["arguments"]));
        }
    }

    fn delta(&mut self, kind: Kind, event: &Value, draft: &mut Draft) {
        let slot = self.find(kind, event, draft);
        draft.append(slot, text(&event["delta"]));
    }

    /// Only here is an item whole: the encrypted reasoning that came with its start may be partial.
    fn done(&mut self, event: &Value, draft: &mut Draft) {
        let item = &event["item"];
        let Some(kind) = kind_of(item) else { return };
        let slot = self.find(kind, event, draft);
        self.open.retain(|_, open| *open != slot);
        let texts = |parts| list(parts).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
        let texts = texts(&item["summary"]).chain(texts(&item["content"])).filter_map(Value::as_str);
        let whole = match kind {
            Kind::Call => text(&item["arguments"]).to_owned(),
            Kind::Text => texts.collect(),
            Kind::Reasoning => texts.collect::<Vec<_>>().join("\n\n"),
        };
        draft.settle(slot, &whole);
        draft.identify(slot, text(&item["call_id"]), called_name(item));
        self.refused |= list(&item["content"]).iter().any(|part| part["type"] == "refusal");
        for (name, value) in fields(item) {
            if !matches!(name, "type" | "status" | "role" | "content" | "call_id" | "name" | "arguments") {
                draft.keep(slot, name, value);
            }
        }
    }

    fn finish(&mut self, response: &Value, draft: &mut Draft) -> Result<(), Fault> {
        if draft.is_empty() {
            for item in list(&response["output"]) {
                self.done(&json!({ "item": item }), draft);
            }
        }
        let usage = &response["usage"];
        draft.usage = Usage {
            input_tokens: count(&usage["input_tokens"]),
            cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
            cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
            output_tokens: count(&usage["output_tokens"]),
        };
        draft.stop = Some(match text(&response["incomplete_details"]["reason"]) {
            "" if self.refused => Stop::Refused,
            "" if response["status"] != "incomplete" => Stop::Finished,
            "" | "max_output_tokens" => Stop::Length,
            "content_filter" => Stop::Refused,
            reason => return Err(Fault::transient(format!("left its reply incomplete ({reason})"))),
        });
        draft.end();
        Ok(())
    }

    fn find(&mut self, kind: Kind, event: &Value, draft: &mut Draft) -> Slot {
        let named = names(event).find_map(|name| self.named.get(&(kind, name)));
        named.or(self.open.get(&kind)).copied().unwrap_or_else(|| self.begin(kind, event, draft))
    }

    fn begin(&mut self, kind: Kind, event: &Value, draft: &mut Draft) -> Slot {
        let slot = draft.open(kind);
        self.named.extend(names(event).map(|name| ((kind, name), slot)));
        self.open.insert(kind, slot);
        slot
    }
}

fn kind_of(item: &Value) -> Option<Kind> {
    match text(&item["type"]) {
        "message" => Some(Kind::Text),
        "reasoning" => Some(Kind::Reasoning),
        "function_call" => Some(Kind::Call),
        _ => None,
    }
}

/// What the event calls its item, most reliable first.
fn names(event: &Value) -> impl Iterator<Item = String> {
    let names = [&event["output_index"], &event["item_id"], &event["item"]["id"], &event["item"]["call_id"]];
    names.into_iter().filter(|name| name.is_u64() || !text(name).is_empty()).map(Value::to_string)
}
