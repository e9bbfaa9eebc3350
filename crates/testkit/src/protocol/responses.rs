//! OpenAI Responses, from a server that stores nothing.

use serde_json::{Value, json};

use super::{Stream, blocks, event, halves, joined_text, list, quoted_call, text, tool};
use crate::rules::{Signer, Verdict, require};
use crate::{Image, Part, Protocol, Reply, Request, Tool};

pub(super) fn read(body: &Value, request: &mut Request, signer: &Signer) -> Verdict {
    request.system = text(&body["instructions"]);
    request.tools = functions(&body["tools"])?;
    let mut items = list(&body["input"]).iter().peekable();
    while let Some(item) = items.next() {
        let id = &item["id"];
        match item["type"].as_str().unwrap_or("message") {
            "message" => read_message(item, request)?,
            "reasoning" => {
                let signature = text(&item["encrypted_content"]);
                require!(!signature.is_empty(), "reasoning item {id} was not found: nothing is stored");
                let summary = joined_text(&item["summary"]);
                let genuine = signature == signer.sign(Protocol::Responses, &summary);
                require!(genuine, "the encrypted content of reasoning item {id} could not be verified");
                let followed = items
                    .peek()
                    .is_some_and(|next| next["type"] == "function_call" || next["role"] == "assistant");
                require!(followed, "reasoning item {id} was provided without its required following item");
                request.parts.push(Part::Reasoning { text: summary, signature });
            }
            "function_call" => request.parts.push(quoted_call(&item["call_id"], item)?),
            "function_call_output" => {
                let pictures = list(&item["output"]).iter().filter(|block| block["type"] == "input_image");
                let images = pictures.map(image).collect::<Verdict<_>>()?;
                let (id, text) = (text(&item["call_id"]), joined_text(&item["output"]));
                request.parts.push(Part::Result { id, text, images });
            }
            "additional_tools" => {
                require!(item["role"] == "developer", "additional_tools must have the role developer");
                require!(!list(&item["tools"]).is_empty(), "additional_tools must not be empty");
                request.parts.extend(functions(&item["tools"])?.into_iter().map(Part::Loaded));
            }
            other => return Err(format!("unknown item type {other:?}")),
        }
    }
    Ok(())
}

fn functions(declarations: &Value) -> Verdict<Vec<Tool>> {
    let function = |declaration: &Value| {
        require!(declaration["name"] != "tool_search", "the name tool_search is reserved");
        require!(declaration["strict"].is_boolean(), "a function must set strict");
        require!(declaration["defer_loading"] != true, "deferred tools require the tool_search tool");
        Ok(tool(declaration, "parameters"))
    };
    list(declarations).iter().map(function).collect()
}

fn read_message(message: &Value, request: &mut Request) -> Verdict {
    let role = text(&message["role"]);
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    for block in blocks(&message["content"], kind) {
        let said = text(&block["text"]);
        match (role.as_str(), text(&block["type"]).as_str()) {
            ("system" | "developer", "input_text") if request.parts.is_empty() => request.system += &said,
            ("user" | "system" | "developer", "input_text") => request.parts.push(Part::User(said)),
            ("user", "input_image") => request.parts.push(Part::Image(image(&block)?)),
            ("assistant", "output_text") => request.parts.push(Part::Assistant(said)),
            (role, kind) => return Err(format!("role {role:?} cannot hold {kind:?}")),
        }
    }
    Ok(())
}

fn image(block: &Value) -> Verdict<Image> {
    Image::from_url(&text(&block["image_url"]))
}

pub(super) fn stream(reply: &Reply, signer: &Signer, number: usize) -> Stream {
    let mut content = vec![event(json!({"type": "response.created", "response": {"status": "in_progress"}}))];
    let mut output = Vec::new();
    // An item is announced with `field` still empty, grows by deltas, and is then sent whole.
    let mut send = |item: Value, field: &str, empty: Value, delta: &str, whole: &str| {
        let (index, mut added) = (output.len(), item.clone());
        added[field] = empty;
        if let Some(signature) = added.get_mut("encrypted_content") {
            *signature = json!("partial");
        }
        content
            .push(event(json!({"type": "response.output_item.added", "output_index": index, "item": added})));
        content.extend(halves(whole).map(|half| {
            let kind = format!("response.{delta}.delta");
            event(json!({"type": kind, "output_index": index, "item_id": item["id"], "delta": half}))
        }));
        content
            .push(event(json!({"type": "response.output_item.done", "output_index": index, "item": item})));
        output.push(item);
    };

    if let Some(reasoning) = &reply.reasoning {
        let item = json!({
            "type": "reasoning",
            "id": format!("rs_{number}"),
            "summary": [{"type": "summary_text", "text": reasoning}],
            "encrypted_content": signer.sign(Protocol::Responses, reasoning),
        });
        send(item, "summary", json!([]), "reasoning_summary_text", reasoning);
    }
    if !reply.text.is_empty() {
        let item = json!({
            "type": "message",
            "id": format!("msg_{number}"),
            "role": "assistant",
            "phase": if reply.calls.is_empty() { "final_answer" } else { "commentary" },
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        });
        send(item, "content", json!([]), "output_text", &reply.text);
    }
    for (index, call) in reply.calls.iter().enumerate() {
        let arguments = call.written_arguments();
        let item = json!({
            "type": "function_call",
            "id": format!("fc_{number}_{index}"),
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments,
        });
        send(item, "arguments", json!(""), "function_call_arguments", &arguments);
    }

    let usage = json!({
        "input_tokens": reply.usage.input,
        "input_tokens_details": {"cached_tokens": reply.usage.cached},
        "output_tokens": reply.usage.output,
    });
    let response = json!({"status": "completed", "output": output, "usage": usage});
    Stream { content, closing: vec![event(json!({"type": "response.completed", "response": response}))] }
}
