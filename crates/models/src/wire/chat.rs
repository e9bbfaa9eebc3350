//! OpenAI Chat Completions, and the many servers that speak a dialect of it.

mod fragments;
mod reader;

use rutter_core::ToolSpec;
use serde_json::{Value, json};

use super::{Content, Decoder, NO_REPLY, Part, UNSIGNED, Wire, calls, pictures_of_results};
use crate::catalog::Thinking;
use crate::json::{extended, fields, text};
use crate::settings::{Facts, Quirk, Settings};
use crate::transcript::{Role, Transcript};

/// In a reasoning block's opaque value: the field of the message that its text came in.
const CAME_IN: &str = "came_in";
/// Their chat templates make Mistral's demands wherever they are served.
const MISTRAL_MODELS: &[&str] = &["mistral", "mixtral", "ministral", "magistral", "devstral", "codestral"];

pub struct Chat;

impl Wire for Chat {
    fn settings(&self, facts: &Facts) -> Settings {
        let openai = facts.served_by(&["openai.com", "openai.azure.com"]);
        let openrouter = facts.served_by(&["openrouter.ai"]);
        let deepseek = facts.served_by(&["deepseek.com"]);
        let mistral = facts.served_by(&["mistral.ai"]);
        let google = facts.served_by(&["googleapis.com"]);
        let thinking = facts.name.thinking();

        // Many hosted servers refuse a field that they do not know, so each is sent only where it is welcome.
        let mut settings = Settings::default();
        let limit = if openai { "max_completion_tokens" } else { "max_tokens" };
        let marks_cache = openrouter && facts.name.is(&["claude"]);
        settings.set(json!({
            "model": facts.model,
            "stream": true,
            "stream_options": (!mistral).then(|| json!({ "include_usage": true })),
            "prompt_cache_key": (openai || openrouter || facts.is_local()).then_some(facts.cache_key),
            "cache_control": marks_cache.then(|| json!({ "type": "ephemeral" })),
            limit: facts.max_output_tokens,
        }));
        settings.set(match facts.effort.and_then(|effort| thinking.level(effort)) {
            None if marks_cache && thinking != Thinking::Never => json!({ "reasoning": { "enabled": true } }),
            None => Value::Null,
            Some("max") if openrouter => json!({ "reasoning": { "effort": "xhigh" } }),
            Some(level) if openrouter => json!({ "reasoning": { "effort": level } }),
            Some("none") if deepseek => json!({ "thinking": { "type": "disabled" } }),
            Some("low" | "medium") if mistral => json!({ "reasoning_effort": "high" }),
            Some(level) => json!({ "reasoning_effort": level }),
        });

        let like_mistral = mistral || facts.name.mentions(MISTRAL_MODELS);
        settings.quirk_if(like_mistral, Quirk::NineCharacterIds);
        settings.quirk_if(like_mistral || facts.name.mentions(&["gemma"]), Quirk::AlternatingRoles);
        settings.quirk_if(deepseek, Quirk::ReasoningOnEveryStep);
        settings.quirk_if(google && matches!(thinking, Thinking::Levels(_)), Quirk::SignedCalls);
        settings
    }

    fn messages_field(&self) -> &'static str {
        "messages"
    }

    fn tools(&self, tools: &[ToolSpec]) -> Value {
        tools.iter().map(|tool| json!({ "type": "function", "function": tool })).collect()
    }

    fn system(&self, text: &str, _: &mut Settings, out: &mut Transcript) {
        out.message(Role::System, &json!({ "role": "system", "content": text }));
    }

    fn user(&self, content: &Content, quirks: &[Quirk], out: &mut Transcript) {
        if quirks.contains(&Quirk::AlternatingRoles) && matches!(out.last(), Some(Role::User | Role::Tool)) {
            out.message(Role::Assistant, &json!({ "role": "assistant", "content": NO_REPLY }));
        }
        let content = if content.pictures.is_empty() {
            json!(content.text)
        } else {
            json!(content.shaped(json!({ "type": "text", "text": content.text }), |picture| {
                json!({ "type": "image_url", "image_url": { "url": picture.data_url() } })
            }))
        };
        out.message(Role::User, &json!({ "role": "user", "content": content }));
    }

    fn step(&self, parts: &[Part], quirks: &[Quirk], out: &mut Transcript) {
        if !parts.iter().any(Part::is_visible) {
            return;
        }
        out.message(Role::Assistant, &assistant(parts, quirks));
        for call in calls(parts) {
            let result = json!({ "role": "tool", "tool_call_id": call.id, "content": call.result.text });
            out.message(Role::Tool, &result);
        }
        if let Some(pictures) = pictures_of_results(parts) {
            self.user(&pictures, quirks, out);
        }
    }

    /// A server that numbers its calls afresh in each step expects to see them so.
    fn takes_id(&self, id: &str, _: bool) -> bool {
        id.len() <= 40
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<reader::Reader>::default()
    }
}

fn assistant(parts: &[Part], quirks: &[Quirk]) -> Value {
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text { text, .. } => Some(*text),
        _ => None,
    });
    let said = Some(texts.collect::<String>()).filter(|said| !said.trim().is_empty());
    let mut message = json!({ "role": "assistant", "content": said });
    for part in parts {
        let Part::Reasoning { text: thought, opaque } = part else { continue };
        match text(&opaque[CAME_IN]) {
            "" => {}
            "content" => {
                let thinking =
                    json!({ "type": "thinking", "thinking": [{ "type": "text", "text": thought }] });
                let said = said.iter().map(|said| json!({ "type": "text", "text": said }));
                message["content"] = [thinking].into_iter().chain(said).collect();
            }
            field => message[field] = json!(thought),
        }
        for (name, value) in fields(opaque).filter(|&(name, _)| name != CAME_IN) {
            message[name] = value.clone();
        }
    }
    if quirks.contains(&Quirk::ReasoningOnEveryStep) {
        message = extended(message, &json!({ "reasoning_content": "" }));
    }
    let unsigned = json!({ "extra_content": { "google": { "thought_signature": UNSIGNED } } });
    let mut stand_in = quirks.contains(&Quirk::SignedCalls).then_some(unsigned);
    let tool_calls: Vec<_> = calls(parts)
        .map(|call| {
            let function = json!({ "name": call.name, "arguments": call.arguments });
            let whole =
                extended(json!({ "id": call.id, "type": "function", "function": function }), call.opaque);
            extended(whole, &stand_in.take().unwrap_or_default())
        })
        .collect();
    if !tool_calls.is_empty() {
        message["tool_calls"] = tool_calls.into();
    }
    message
}
