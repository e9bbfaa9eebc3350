//! Each rule is shown a valid request, and then the same request with one fault.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Protocol::{Anthropic, Chat, Gemini, Responses};
use crate::{Call, Ending, Failure, Gate, Image, Protocol, Reply, ScriptedModel, Step, steps};

fn model() -> ScriptedModel {
    let model = ScriptedModel::start(Some("key")).unwrap();
    model.otherwise("fine");
    model
}

fn http(protocol: Protocol, body: &Value) -> String {
    let path = match protocol {
        Chat => "chat/completions",
        Responses => "responses",
        Anthropic => "messages",
        Gemini => "models/m:streamGenerateContent?alt=sse",
    };
    let ((name, key), body) = (protocol.credential("key"), body.to_string());
    let headers = format!("{name}: {key}\r\nanthropic-version: 1\r\ncontent-length: {}", body.len());
    format!("POST /v1/{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

fn exchange(model: &ScriptedModel, request: &str) -> String {
    let mut stream = TcpStream::connect(model.address()).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// A request with one tool and one question, and the place of its messages.
fn opening(protocol: Protocol) -> (Value, &'static str) {
    let (schema, ask) = (json!({"type": "object"}), json!([{"role": "user", "content": "go"}]));
    let (mut body, messages) = match protocol {
        Chat => (
            json!({"tools": [{"function": {"name": "Ls", "parameters": schema}}], "messages": ask}),
            "messages",
        ),
        Responses => {
            (json!({"tools": [{"name": "Ls", "strict": false, "parameters": schema}], "input": ask}), "input")
        }
        Anthropic => (
            json!({"max_tokens": 9, "tools": [{"name": "Ls", "input_schema": schema}], "messages": ask}),
            "messages",
        ),
        Gemini => {
            let tools = json!([{"functionDeclarations": [{"name": "Ls", "parametersJsonSchema": schema}]}]);
            (json!({"tools": tools, "contents": [{"role": "user", "parts": [{"text": "go"}]}]}), "contents")
        }
    };
    body["model"] = json!("m");
    body["stream"] = json!(true);
    (body, messages)
}

/// The request after one step of reasoning and a call, with the signature that `model` really gave.
fn second_request(model: &ScriptedModel, protocol: Protocol) -> Value {
    let (mut body, messages) = opening(protocol);
    model.script(steps![Reply::default().reasoning("hm").call(Call::new("Ls", json!({})))]);
    let stream = exchange(model, &http(protocol, &body));
    let field = match protocol {
        Chat | Anthropic => "\"signature\":\"",
        Responses => "\"encrypted_content\":\"",
        Gemini => "\"thoughtSignature\":\"",
    };
    let signature = stream.rsplit(field).next().unwrap().split('"').next().unwrap();
    let step = match protocol {
        Chat => json!([
            {"role": "assistant", "reasoning_content": "hm",
             "tool_calls": [{"id": "a", "function": {"name": "Ls", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "a", "content": "out"},
        ]),
        Responses => json!([
            {"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": signature},
            {"type": "function_call", "call_id": "a", "name": "Ls", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "out"},
        ]),
        Anthropic => json!([
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "hm", "signature": signature},
                {"type": "tool_use", "id": "a", "name": "Ls", "input": {}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "out"}]},
        ]),
        Gemini => json!([
            {"role": "model", "parts": [{"functionCall": {"name": "Ls", "args": {}}, "thoughtSignature": signature}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "Ls", "response": {"output": "out"}}}]},
        ]),
    };
    body[messages].as_array_mut().unwrap().extend(step.as_array().unwrap().clone());
    body
}

#[track_caller]
fn assert_rejected(model: &ScriptedModel, request: &str, complaint: &str) {
    let response = exchange(model, request);
    assert!(response.starts_with("HTTP/1.1 40") && response.contains(complaint), "{complaint}: {response}");
    assert_eq!(model.take_rejections().len(), 1);
}

/// A fault is a place in the valid request, the value to put there, and the complaint.
#[track_caller]
fn assert_faults(protocol: Protocol, faults: &[(&str, Value, &str)]) {
    let model = model();
    let valid = second_request(&model, protocol);
    for (place, value, complaint) in faults {
        let mut body = valid.clone();
        *body.pointer_mut(place).expect(place) = value.clone();
        assert_rejected(&model, &http(protocol, &body), complaint);
    }
}

#[test]
fn every_protocol_reads_as_the_same_conversation() {
    for protocol in Protocol::ALL {
        let model = model();
        let response = exchange(&model, &http(protocol, &second_request(&model, protocol)));
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        let requests = model.requests();
        let (first, second) = (&requests[0], &requests[1]);
        assert!(second.extends(first) && !first.extends(second));
        assert_eq!((second.user_texts(), second.results()), (vec!["go"], vec!["out"]));
        assert_eq!((second.calls()[0].name.as_str(), second.reasoning().len()), ("Ls", 1));
    }
}

#[test]
fn chat_rules() {
    let tool = |name: &str| json!({"function": {"name": name, "parameters": {"type": "object"}}});
    let call = "/messages/1/tool_calls/0";
    assert_faults(
        Chat,
        &[
            ("/model", json!(null), "model is required"),
            ("/stream", json!(false), "only streams"),
            ("/messages/0/content", json!(" \n"), "blank"),
            ("/messages/2/content", json!(""), "blank"),
            ("/messages/2/role", json!("user"), "have no result"),
            ("/messages/2/tool_call_id", json!("b"), "answers no call"),
            ("/messages/2/content", json!([{"type": "image_url"}]), "only text"),
            ("/messages", json!([{"role": "assistant", "content": "Sure,"}]), "must end with a user"),
            (&format!("{call}/id"), json!("x".repeat(41)), "invalid call id"),
            (&format!("{call}/function/name"), json!("a.b"), "invalid name"),
            (&format!("{call}/function/arguments"), json!("{\"cut"), "not valid JSON"),
            (&format!("{call}/function/arguments"), json!("[]"), "must be a JSON object"),
            ("/tools", json!([tool("a/b")]), "invalid tool name"),
            ("/tools", json!([tool("a"), tool("a")]), "is repeated"),
            ("/tools", (0..129).map(|n| tool(&format!("t{n}"))).collect(), "too many tools"),
            ("/tools/0/function/parameters", json!({"type": "object", "oneOf": []}), "plain object"),
        ],
    );
}

#[test]
fn responses_rules() {
    let user = json!({"role": "user", "content": "wait"});
    let tools = json!([{"name": "Ls", "strict": false, "parameters": {"type": "object"}}]);
    let added = |role: &str| json!({"type": "additional_tools", "role": role, "tools": tools});
    assert_faults(
        Responses,
        &[
            ("/input/1/encrypted_content", json!("partial"), "could not be verified"),
            ("/input/1/encrypted_content", json!(null), "nothing is stored"),
            ("/input/2", user.clone(), "required following item"),
            ("/input/3", user, "have no result"),
            (
                "/input/3",
                json!({"type": "function_call", "call_id": "a", "name": "Ls", "arguments": "{}"}),
                "repeated",
            ),
            ("/input/2/call_id", json!("x".repeat(65)), "invalid call id"),
            ("/input/0/content", json!([{"type": "output_text", "text": "go"}]), "cannot hold"),
            ("/tools/0/strict", json!(null), "must set strict"),
            ("/tools/0/name", json!("tool_search"), "reserved"),
            ("/tools", json!([]), "needs a tool"),
            ("/input/3", added("user"), "role developer"),
            ("/input/3", added("developer"), "is repeated"),
        ],
    );
}

#[test]
fn anthropic_rules() {
    let cached = json!({"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}});
    let call = json!({"type": "tool_use", "id": "a", "name": "Ls", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": "out"});
    let reference = json!({"type": "tool_reference", "tool_name": "Gone"});
    assert_faults(
        Anthropic,
        &[
            ("/messages/2/content/0/content", json!([reference]), "no deferred definition"),
            ("/max_tokens", json!(null), "max_tokens"),
            ("/messages/1/content/0/signature", json!("forged"), "invalid signature"),
            ("/messages/1/content/0/thinking", json!("edited"), "invalid signature"),
            ("/messages/0/content", json!("another question"), "prefix has changed"),
            ("/tools/0/name", json!("Other"), "prefix has changed"),
            ("/messages/1/content/0", call, "repeated"),
            ("/messages/1/content/0", json!({"type": "text", "text": ""}), "blank"),
            ("/messages/1/content/1/id", json!("functions.Ls:0"), "invalid call id"),
            ("/messages/1/role", json!("user"), "alternate"),
            ("/messages/2/content", json!([]), "must not be empty"),
            ("/messages/2/content", json!([cached, result]), "have no result"),
            ("/messages/2/content/0/content", json!(vec![cached; 5]), "cache_control"),
        ],
    );
}

#[test]
fn gemini_rules() {
    assert_faults(
        Gemini,
        &[
            ("/contents/1/parts/0/thoughtSignature", json!("forged"), "corrupted"),
            (
                "/contents/1/parts/0",
                json!({"functionCall": {"name": "Ls", "args": {}}}),
                "missing its thought_signature",
            ),
            ("/contents/1/parts", json!([]), "must not be empty"),
            ("/contents/1/role", json!("assistant"), "cannot hold"),
            ("/contents/2/parts/0", json!({"text": "wait"}), "1 function calls have 0 responses"),
            ("/contents/2/parts/0/functionResponse/name", json!("Other"), "answers no call"),
            ("/contents/2/parts/0/functionResponse/response", json!("out"), "must be an object"),
            (
                "/tools/0/functionDeclarations/0",
                json!({"parameters": {}, "parametersJsonSchema": {}}),
                "exclude",
            ),
        ],
    );
}

#[test]
fn gemini_takes_an_unsigned_call_that_is_marked_or_in_an_earlier_turn() {
    let model = model();
    let mut body = second_request(&model, Gemini);
    body["contents"][1]["parts"][0]["thoughtSignature"] = json!("skip_thought_signature_validator");
    exchange(&model, &http(Gemini, &body));
    body["contents"][1]["parts"][0].as_object_mut().unwrap().remove("thoughtSignature");
    body["contents"].as_array_mut().unwrap().push(json!({"role": "user", "parts": [{"text": "next"}]}));
    exchange(&model, &http(Gemini, &body));
    assert_eq!((model.requests().len(), model.take_rejections()), (3, vec![]));
}

#[test]
fn another_servers_signature_is_rejected() {
    for (protocol, complaint) in [(Responses, "verified"), (Anthropic, "signature"), (Gemini, "signature")] {
        assert_rejected(&model(), &http(protocol, &second_request(&model(), protocol)), complaint);
    }
}

#[test]
fn image_rules() {
    let png = |width| BASE64_STANDARD.encode(Image::png(width, 1).unwrap());
    let image = |kind: &str, data: String| json!({"type": "image_url", "image_url": {"url": format!("data:image/{kind};base64,{data}")}});
    let place = "/messages/0/content";
    assert_faults(
        Chat,
        &[
            (place, json!([image("png", png(2001))]), "2000 pixels"),
            (place, json!([image("png", "A".repeat(5 * 1024 * 1024 + 4))]), "5 MB"),
            (place, json!([image("jpeg", png(1))]), "not image/jpeg"),
            (place, json!(vec![image("png", png(2000)); 101]), "too many images"),
        ],
    );
}

#[test]
fn a_request_needs_its_route_length_and_key() {
    let model = model();
    for protocol in Protocol::ALL {
        let request = http(protocol, &opening(protocol).0);
        assert_rejected(&model, &request.replace("content-length", "x-length"), "Content-Length");
        assert_rejected(&model, &request.replace("key\r\n", "other\r\n"), "missing or wrong");
        assert_rejected(&model, &request.replace("/v1/", "/v2/"), "no route");
    }
    let unversioned = http(Anthropic, &opening(Anthropic).0).replace("anthropic-version", "x");
    assert_rejected(&model, &unversioned, "anthropic-version");
}

#[test]
fn one_connection_takes_the_steps_in_order_until_it_is_cut() {
    let model = model();
    model.script(steps![
        Failure::new(429, "busy").header("retry-after", "7"),
        Step::computed(|request| Step::Raw(vec![request.user_texts().concat().into()], Ending::Clean)),
        Step::Unfinished(Reply::text("aabb"), Ending::Cut),
    ]);
    let response = exchange(&model, &http(Chat, &opening(Chat).0).repeat(3));
    let answers: Vec<&str> = response.split("HTTP/1.1 ").skip(1).collect();
    assert!(answers[0].starts_with("429") && answers[0].contains("retry-after: 7\r\n"), "{response}");
    assert!(answers[1].ends_with("\r\n2\r\ngo\r\n0\r\n\r\n"), "{response}");
    assert!(
        answers[2].contains("\"bb\"") && !answers[2].contains("[DONE]") && !answers[2].ends_with("0\r\n\r\n")
    );
    assert_eq!(model.take_rejections(), [""; 0]);
}

#[test]
fn a_gate_holds_one_answer_and_no_other() {
    let (model, gate) = (model(), Gate::default());
    model.script([gate.before("held")]);
    let request = http(Chat, &opening(Chat).0);
    std::thread::scope(|scope| {
        let held = scope.spawn(|| exchange(&model, &request));
        while model.requests().is_empty() {
            std::thread::yield_now();
        }
        let (other, waiting) = (exchange(&model, &request), !held.is_finished());
        gate.open();
        assert!(waiting && other.contains("[DONE]"));
        assert!(held.join().unwrap().contains("\"ld\""));
    });
}

#[test]
fn a_request_beyond_the_script_is_rejected() {
    assert_rejected(&ScriptedModel::start(None).unwrap(), &http(Chat, &opening(Chat).0), "run out");
}
