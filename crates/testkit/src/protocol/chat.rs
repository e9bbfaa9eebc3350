//! OpenAI Chat Completions, with the `reasoning_content` that other vendors add.

use serde_json::{Value, json};

use super::{Stream, blocks, data, halves, joined_text, list, pieces, quoted_call, text, tool};
use crate::rules::{Verdict, require};
use crate::{Image, Part, Reply, Request};

pub(super) fn read(body: &Value, request: &mut Request) -> Verdict {
    request.tools = list(&body["tools"]).iter().map(|entry| tool(&entry["function"], "parameters")).collect();
    let mut called = false;
    for message in list(&body["messages"]) {
        let (role, content, calls) =
            (text(&message["role"]), &message["content"], list(&message["tool_calls"]));
        require!(!called || role == "tool", "the calls of an assistant message have no result");
        called = !calls.is_empty();
        match role.as_str() {
            "system" | "developer" if request.parts.is_empty() => request.system += &joined_text(content),
            "user" | "system" | "developer" => {
                for block in blocks(content, "text") {
                    request.parts.push(match block["type"].as_str() {
                        Some("text") => Part::User(text(&block["text"])),
                        Some("image_url") => Part::Image(Image::from_url(&text(&block["image_url"]["url"]))?),
                        other => return Err(format!("unknown content type {other:?}")),
                    });
                }
            }
            "assistant" => {
                if let Some(reasoning) = message["reasoning_content"].as_str().filter(|text| !text.is_empty())
                {
                    request.parts.push(Part::Reasoning { text: reasoning.into(), signature: String::new() });
                }
                let said = joined_text(content);
                if !said.is_empty() || !called {
                    request.parts.push(Part::Assistant(said));
                }
                for call in calls {
                    request.parts.push(quoted_call(&call["id"], &call["function"])?);
                }
            }
            "tool" => {
                let only_text = list(content).iter().all(|block| block["type"] == "text");
                require!(only_text, "a tool message holds only text");
                let id = text(&message["tool_call_id"]);
                request.parts.push(Part::Result { id, text: joined_text(content), images: Vec::new() });
            }
            _ => return Err(format!("unknown role {role:?}")),
        }
    }
    Ok(())
}

pub(super) fn stream(reply: &Reply, request: &Request) -> Stream {
    let mut deltas = vec![json!({"role": "assistant", "content": null})];
    let reasoning = reply.reasoning.as_deref().unwrap_or_default();
    deltas.extend(halves(reasoning).map(|half| json!({"reasoning_content": half})));
    deltas.extend(pieces(reply).map(|piece| json!({"content": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let function = json!({"name": call.name, "arguments": ""});
        deltas.push(json!({"tool_calls": [{"index": index, "id": call.id, "type": "function", "function": function}]}));
        for half in halves(&call.written_arguments()) {
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}));
        }
    }

    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        data(&json!({"object": "chat.completion.chunk", "choices": [choice]}))
    };
    let mut closing =
        vec![chunk(json!({}), Some(if reply.calls.is_empty() { "stop" } else { "tool_calls" }))];
    if request.json["stream_options"]["include_usage"] == true {
        closing.push(data(&json!({"choices": [], "usage": {
            "prompt_tokens": reply.usage.input,
            "prompt_tokens_details": {"cached_tokens": reply.usage.cached},
            "completion_tokens": reply.usage.output,
        }})));
    }
    closing.push("data: [DONE]\n\n".into());
    Stream { content: deltas.into_iter().map(|delta| chunk(delta, None)).collect(), closing }
}
