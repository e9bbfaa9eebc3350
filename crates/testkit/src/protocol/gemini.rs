//! Gemini's `streamGenerateContent`, as the models that demand thought signatures speak it.

use serde_json::{Value, json};

use super::{Stream, data, halves, joined_text, list, pieces, text, tool};
use crate::rules::{Signer, Verdict, require};
use crate::{Call, Image, Part, Protocol, Reply, Request};

/// What a client sends in place of a signature on another model's call.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn model_in(path: &str) -> Option<&str> {
    path.strip_prefix("/v1/models/")?.strip_suffix(":streamGenerateContent?alt=sse")
}

pub(super) fn read(body: &Value, request: &mut Request, signer: &Signer) -> Verdict {
    request.model = model_in(&request.path).unwrap_or_default().to_owned();
    request.system = joined_text(&body["systemInstruction"]["parts"]);
    for declaration in list(&body["tools"]).iter().flat_map(|entry| list(&entry["functionDeclarations"])) {
        let (openapi, schema) = (declaration.get("parameters"), declaration.get("parametersJsonSchema"));
        require!(
            openapi.is_none() || schema.is_none(),
            "parameters and parametersJsonSchema exclude each other"
        );
        request
            .tools
            .push(tool(declaration, if openapi.is_some() { "parameters" } else { "parametersJsonSchema" }));
    }

    let (mut calls, mut unsigned_step) = (0, false);
    for content in list(&body["contents"]) {
        let (role, parts) = (text(&content["role"]), list(&content["parts"]));
        require!(!parts.is_empty(), "a content must not be empty");
        let (responses, rest): (Vec<_>, Vec<_>) =
            parts.iter().partition(|part| part.get("functionResponse").is_some());
        require!(responses.len() == calls, "{calls} function calls have {} responses", responses.len());
        let signed: Vec<bool> = parts
            .iter()
            .filter(|part| part.get("functionCall").is_some())
            .map(|part| part.get("thoughtSignature").is_some())
            .collect();
        // Only the current turn is checked, and it starts at the last user content that answers no call.
        unsigned_step = (unsigned_step && (role == "model" || calls > 0)) || signed.first() == Some(&false);
        calls = signed.len();
        for part in responses.into_iter().chain(rest) {
            read_part(&role, part, &mut request.parts, signer)?;
        }
    }
    require!(!unsigned_step, "a function call of the current turn is missing its thought_signature");
    Ok(())
}

fn read_part(role: &str, part: &Value, parts: &mut Vec<Part>, signer: &Signer) -> Verdict {
    let (call, response) = (&part["functionCall"], &part["functionResponse"]);
    let id = |of: &Value| text(of.get("id").unwrap_or(&of["name"]));
    if let Some(signature) = part["thoughtSignature"].as_str().filter(|signature| *signature != UNSIGNED) {
        require!(
            signature == sign(if call.is_object() { "call" } else { "text" }, signer),
            "corrupted thought signature"
        );
        parts.push(Part::Reasoning { text: String::new(), signature: signature.to_owned() });
        if part["text"] == "" {
            return Ok(());
        }
    }
    parts.push(match (role, part["text"].as_str()) {
        ("user", Some(said)) => Part::User(said.into()),
        ("user", None) if response.is_object() => {
            let fields = response["response"].as_object().ok_or("a function's response must be an object")?;
            let images = list(&response["parts"]).iter().map(image).collect::<Verdict<_>>()?;
            Part::Result { id: id(response), text: fields.values().map(text).collect(), images }
        }
        ("user", None) if part["inlineData"].is_object() => Part::Image(image(part)?),
        ("model", Some(said)) if part["thought"] == true => {
            Part::Reasoning { text: said.into(), signature: String::new() }
        }
        ("model", Some(said)) => Part::Assistant(said.into()),
        ("model", None) if call.is_object() => {
            Part::Call(Call::new(text(&call["name"]), call["args"].clone()).id(id(call)))
        }
        _ => return Err(format!("role {role:?} cannot hold {part}")),
    });
    Ok(())
}

/// A signature is good only on the kind of part that carried it.
fn sign(kind: &str, signer: &Signer) -> String {
    signer.sign(Protocol::Gemini, kind)
}

fn image(part: &Value) -> Verdict<Image> {
    Image::from_base64(&text(&part["inlineData"]["mimeType"]), &text(&part["inlineData"]["data"]))
}

/// The signature goes on the first call. A reply that reasons and has no call carries it on a last, empty text.
pub(super) fn stream(reply: &Reply, signer: &Signer) -> Stream {
    let reasoning = reply.reasoning.as_deref().unwrap_or_default();
    let mut parts: Vec<Value> =
        halves(reasoning).map(|half| json!({"text": half, "thought": true})).collect();
    parts.extend(pieces(reply).map(|piece| json!({"text": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let mut part = json!({"functionCall": {"name": call.name, "args": call.arguments}});
        if !call.id.is_empty() {
            part["functionCall"]["id"] = json!(call.id);
        }
        if index == 0 {
            part["thoughtSignature"] = json!(sign("call", signer));
        }
        parts.push(part);
    }
    let mut last = json!({"text": ""});
    if reply.calls.is_empty() && reply.reasoning.is_some() {
        last["thoughtSignature"] = json!(sign("text", signer));
    }

    let content = |part: &Value| json!({"role": "model", "parts": [part]});
    let closing = json!({
        "candidates": [{"content": content(&last), "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.usage.input,
            "cachedContentTokenCount": reply.usage.cached,
            "candidatesTokenCount": reply.usage.output,
        },
    });
    let chunks = parts.iter().map(|part| data(&json!({"candidates": [{"content": content(part)}]})));
    Stream { content: chunks.collect(), closing: vec![data(&closing)] }
}
