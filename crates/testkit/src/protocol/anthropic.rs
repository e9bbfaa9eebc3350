//! Anthropic Messages, as the models that bind thinking to its prefix speak it.

use serde_json::{Value, json};

use super::{Stream, blocks, event, halves, joined_text, list, pieces, text, tool};
use crate::rules::{Signer, Verdict, require};
use crate::{Call, Image, Part, Protocol, Reply, Request, Tool};

const MAX_BREAKPOINTS: usize = 4;

pub(super) fn read(body: &Value, request: &mut Request, signer: &Signer) -> Verdict {
    require!(request.headers.contains_key("anthropic-version"), "the anthropic-version header is required");
    require!(body["max_tokens"].is_u64(), "max_tokens is required");
    require!(breakpoints(body) <= MAX_BREAKPOINTS, "at most {MAX_BREAKPOINTS} blocks may have cache_control");
    request.system = joined_text(&body["system"]);
    let deferred = read_tools(list(&body["tools"]), request)?;

    for (message, role) in list(&body["messages"]).iter().zip(["user", "assistant"].into_iter().cycle()) {
        require!(message["role"] == role, "roles must alternate, starting with user");
        let content = blocks(&message["content"], "text");
        require!(!content.is_empty(), "a message must not be empty");
        let mut loaded = Vec::new();
        for block in content {
            let part = match (role, text(&block["type"]).as_str()) {
                ("user", "text") => Part::User(text(&block["text"])),
                ("user", "image") => Part::Image(image(&block)?),
                ("user", "tool_result") => {
                    let pictures = list(&block["content"]).iter().filter(|inner| inner["type"] == "image");
                    let images = pictures.map(image).collect::<Verdict<_>>()?;
                    let referred = references(list(&block["content"]), &deferred)?;
                    let names = referred.iter().map(|tool| format!("<{}>", tool.name));
                    let said = joined_text(&block["content"]) + &names.collect::<String>();
                    loaded.extend(referred.into_iter().map(Part::Loaded));
                    Part::Result { id: text(&block["tool_use_id"]), text: said, images }
                }
                ("assistant", "text") => Part::Assistant(text(&block["text"])),
                ("assistant", "thinking") => thinking(&block, request, signer)?,
                ("assistant", "tool_use") => {
                    Part::Call(Call::new(text(&block["name"]), block["input"].clone()).id(text(&block["id"])))
                }
                (role, kind) => return Err(format!("role {role:?} cannot hold {kind:?}")),
            };
            if !matches!(part, Part::Result { .. }) {
                request.parts.append(&mut loaded);
            }
            request.parts.push(part);
        }
        request.parts.append(&mut loaded);
    }
    Ok(())
}

/// Returns the deferred tools, which are no part of the prompt until a result refers to them.
fn read_tools(entries: &[Value], request: &mut Request) -> Verdict<Vec<Tool>> {
    let mut deferred: Vec<Tool> = Vec::new();
    for entry in entries {
        let tool = tool(entry, "input_schema");
        let repeated = request.tools.iter().chain(&deferred).any(|other| other.name == tool.name);
        require!(!repeated, "tool name {:?} is repeated", tool.name);
        if entry["defer_loading"] == true {
            require!(entry["cache_control"].is_null(), "a deferred tool cannot have cache_control");
            deferred.push(tool);
        } else {
            request.tools.push(tool);
        }
    }
    if !deferred.is_empty() {
        request.system += "\nSome tools are deferred.";
    }
    Ok(deferred)
}

fn references(content: &[Value], deferred: &[Tool]) -> Verdict<Vec<Tool>> {
    let names =
        content.iter().filter(|block| block["type"] == "tool_reference").map(|block| &block["tool_name"]);
    let find = |name: &Value| {
        let tool = deferred.iter().find(|tool| *name == tool.name).cloned();
        tool.ok_or_else(|| format!("tool reference {name} has no deferred definition"))
    };
    let tools = names.map(find).collect::<Verdict<Vec<_>>>()?;
    require!(
        tools.is_empty() || tools.len() == content.len(),
        "references cannot be mixed with other content"
    );
    Ok(tools)
}

fn breakpoints(node: &Value) -> usize {
    let children = ["tools", "system", "messages", "content"].into_iter().flat_map(|key| list(&node[key]));
    usize::from(node["cache_control"].is_object()) + children.map(breakpoints).sum::<usize>()
}

fn image(block: &Value) -> Verdict<Image> {
    Image::from_base64(&text(&block["source"]["media_type"]), &text(&block["source"]["data"]))
}

/// The two halves of a signature: one for the thought, one for all that came `before` it.
fn sign(thought: &str, before: &Request, signer: &Signer) -> [String; 2] {
    let prefix = (&before.system, &before.tools, &before.parts);
    [signer.sign(Protocol::Anthropic, thought), signer.sign(Protocol::Anthropic, prefix)]
}

fn thinking(block: &Value, before: &Request, signer: &Signer) -> Verdict<Part> {
    let (thought, signature) = (text(&block["thinking"]), text(&block["signature"]));
    require!(block["cache_control"].is_null(), "cache_control is not permitted on this block");
    let [own, prefix] = sign(&thought, before, signer);
    require!(signature.starts_with(&own), "invalid signature in thinking block");
    require!(signature == own + &prefix, "invalid signature in thinking block: its prefix has changed");
    Ok(Part::Reasoning { text: thought, signature })
}

pub(super) fn stream(reply: &Reply, request: &Request, signer: &Signer) -> Stream {
    let mut blocks: Vec<(Value, Vec<Value>)> = Vec::new();
    if let Some(thought) = &reply.reasoning {
        let signature =
            json!({"type": "signature_delta", "signature": sign(thought, request, signer).concat()});
        let deltas = halves(thought).map(|half| json!({"type": "thinking_delta", "thinking": half}));
        let start = json!({"type": "thinking", "thinking": "", "signature": ""});
        blocks.push((start, deltas.chain([signature]).collect()));
    }
    if !reply.text.is_empty() {
        let deltas = pieces(reply).map(|piece| json!({"type": "text_delta", "text": piece}));
        blocks.push((json!({"type": "text", "text": ""}), deltas.collect()));
    }
    for call in &reply.calls {
        let arguments = call.written_arguments();
        let deltas = halves(&arguments).map(|half| json!({"type": "input_json_delta", "partial_json": half}));
        let start = json!({"type": "tool_use", "id": call.id, "name": call.name, "input": {}});
        blocks.push((start, deltas.collect()));
    }

    let usage = json!({
        "input_tokens": reply.usage.input.saturating_sub(reply.usage.cached),
        "cache_read_input_tokens": reply.usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    });
    let message = json!({"role": "assistant", "content": [], "usage": usage});
    let mut content = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        content.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        for delta in deltas {
            content.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        content.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop = json!({"stop_reason": if reply.calls.is_empty() { "end_turn" } else { "tool_use" }});
    let closing = [
        json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply.usage.output}}),
        json!({"type": "message_stop"}),
    ];
    Stream { content: content.into_iter().map(event).collect(), closing: closing.map(event).into() }
}
