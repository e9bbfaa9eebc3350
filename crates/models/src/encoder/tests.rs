use rutter_core::Protocol::{Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use rutter_core::{Output, Protocol, ToolSpec};

use super::*;
use crate::json::{list, text};
use crate::{Tuning, settings};

const PIXELS: &[u8] = b"pixels";

fn origin(protocol: Protocol, model: &str) -> Origin {
    Origin { provider: "p".into(), protocol, model: model.into() }
}

fn prefix(origin: &Origin, base_url: &str) -> Prefix {
    let tool = ToolSpec {
        name: "Read".into(),
        description: "Reads.".into(),
        parameters: json!({ "type": "object" }),
    };
    let settings = settings(origin, base_url, &Tuning::default(), "key");
    Prefix {
        origin: origin.clone(),
        system: "Be brief.".into(),
        tools: vec![tool],
        settings,
        encoder: ENCODER,
    }
}

fn encoder(prefix: &Prefix, items: &[Item]) -> Encoder {
    let mut encoder = Encoder::new(prefix).unwrap();
    for item in items {
        encoder.push(item, &BTreeMap::from([(Digest::of(PIXELS), PIXELS.to_vec())]));
    }
    encoder
}

fn messages_at(base_url: &str, origin: &Origin, items: &[Item]) -> Value {
    let body: Value = serde_json::from_slice(&encoder(&prefix(origin, base_url), items).body(&[])).unwrap();
    body[wire::of(origin.protocol).messages_field()].clone()
}

fn messages(origin: &Origin, items: &[Item]) -> Value {
    messages_at("https://example.com/v1", origin, items)
}

fn user(text: &str) -> Item {
    Item::User { text: text.into(), images: Vec::new() }
}

fn says(text: &str) -> Block {
    Block::Text { text: text.into(), opaque: Value::Null }
}

fn thinks(text: &str, opaque: Value) -> Block {
    Block::Reasoning { text: text.into(), opaque }
}

fn calls(id: &str) -> Block {
    Block::Call { id: id.into(), opaque: Value::Null }
}

/// Its calls read, and are numbered from `first`.
fn step(origin: &Origin, first: u64, blocks: Vec<Block>) -> Step {
    let numbers = blocks.iter().filter(|block| matches!(block, Block::Call { .. })).zip(first..);
    let exchanges = numbers.map(|(_, number)| Exchange {
        call: CallId::nth(number),
        name: "Read".into(),
        arguments: r#"{"path": "a"}"#.into(),
        output: Output::ok("alpha"),
    });
    Step { origin: origin.clone(), exchanges: exchanges.collect(), blocks, disowned: false }
}

fn reply(origin: &Origin, first: u64, blocks: Vec<Block>) -> Item {
    Item::Step(step(origin, first, blocks))
}

/// Every value of a field, at any depth, in order.
fn all(value: &Value, name: &str) -> Vec<Value> {
    let inner: Vec<&Value> =
        value.as_object().map_or(list(value).iter().collect(), |map| map.values().collect());
    value.get(name).cloned().into_iter().chain(inner.into_iter().flat_map(|inner| all(inner, name))).collect()
}

fn signed(protocol: Protocol) -> Block {
    let opaque = match protocol {
        OpenAiChat => json!({ "came_in": "reasoning_content", "extra_content": "SIGNED" }),
        OpenAiResponses => json!({ "id": "rs_1", "summary": [], "encrypted_content": "SIGNED" }),
        Anthropic => json!({ "signature": "SIGNED" }),
        Gemini => json!({ "thoughtSignature": "SIGNED" }),
    };
    thinks("", opaque)
}

#[test]
fn each_protocol_gets_its_own_shape() {
    let body = |protocol| {
        let origin = origin(protocol, "m");
        let items = [user("go"), reply(&origin, 1, vec![says("Looking."), calls("a")])];
        let body = encoder(&prefix(&origin, "https://example.com"), &items).body(&[]);
        serde_json::from_slice::<Value>(&body).unwrap()
    };
    let (schema, arguments) = (json!({ "type": "object" }), r#"{"path": "a"}"#);
    let mark = json!({ "type": "ephemeral" });
    let chat = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": { "name": "Read", "description": "Reads.", "parameters": schema } }],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "go" },
            { "role": "assistant", "content": "Looking.", "tool_calls": [
                { "id": "a", "type": "function", "function": { "name": "Read", "arguments": arguments } },
            ] },
            { "role": "tool", "tool_call_id": "a", "content": "alpha" },
        ],
    });
    let responses = json!({
        "model": "m", "stream": true, "store": false, "prompt_cache_key": "key",
        "include": ["reasoning.encrypted_content"], "instructions": "Be brief.",
        "tools": [{ "type": "function", "strict": false, "name": "Read", "description": "Reads.", "parameters": schema }],
        "input": [
            { "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "go" }] },
            { "type": "message", "role": "assistant", "status": "completed", "content": [
                { "type": "output_text", "text": "Looking.", "annotations": [] },
            ] },
            { "type": "function_call", "call_id": "a", "name": "Read", "arguments": arguments },
            { "type": "function_call_output", "call_id": "a", "output": "alpha" },
        ],
    });
    let anthropic = json!({
        "model": "m", "stream": true, "max_tokens": 8192,
        "tools": [{ "name": "Read", "description": "Reads.", "input_schema": schema }],
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": mark }],
        "messages": [
            { "role": "user", "content": [{ "type": "text", "text": "go", "cache_control": mark }] },
            { "role": "assistant", "content": [
                { "type": "text", "text": "Looking." },
                { "type": "tool_use", "id": "a", "name": "Read", "input": { "path": "a" } },
            ] },
            { "role": "user", "content": [{
                "type": "tool_result", "tool_use_id": "a", "content": [{ "type": "text", "text": "alpha" }],
                "cache_control": mark,
            }] },
        ],
    });
    let gemini = json!({
        "generationConfig": {},
        "tools": [{ "functionDeclarations": [{ "name": "Read", "description": "Reads.", "parametersJsonSchema": schema }] }],
        "systemInstruction": { "parts": [{ "text": "Be brief." }] },
        "contents": [
            { "role": "user", "parts": [{ "text": "go" }] },
            { "role": "model", "parts": [
                { "text": "Looking." }, { "functionCall": { "name": "Read", "args": { "path": "a" }, "id": "a" } },
            ] },
            { "role": "user", "parts": [
                { "functionResponse": { "name": "Read", "response": { "output": "alpha" }, "id": "a" } },
            ] },
        ],
    });
    assert_eq!(
        [OpenAiChat, OpenAiResponses, Anthropic, Gemini].map(body),
        [chat, responses, anthropic, gemini]
    );
}

#[test]
fn an_unknown_encoding_or_quirk_is_refused() {
    let mut prefix = prefix(&origin(Gemini, "m"), "");
    prefix.settings.insert("quirks".into(), json!(["unheard_of"]));
    assert!(matches!(Encoder::new(&prefix), Err(EncodeError::Settings(_))));
    prefix.encoder = 2;
    assert!(matches!(Encoder::new(&prefix), Err(EncodeError::Version(2))));
}

#[test]
fn steering_follows_the_results_in_one_message() {
    let origin = origin(Anthropic, "m");
    let sent = messages(&origin, &[user("a"), user("b"), reply(&origin, 1, vec![calls("x")]), user("c")]);
    assert_eq!(all(&sent, "role"), ["user", "assistant", "user"]);
    assert_eq!([&sent[2]["content"][0]["type"], &sent[2]["content"][1]["text"]], ["tool_result", "c"]);
}

#[test]
fn the_cache_is_marked_where_the_previous_request_ended() {
    let origin = origin(Anthropic, "m");
    let batch = (0..50).map(|n| calls(&format!("b{n}"))).collect();
    let sent =
        messages(&origin, &[user("go"), reply(&origin, 1, vec![calls("a")]), reply(&origin, 2, batch)]);
    let blocks = list(&sent).iter().flat_map(|message| list(&message["content"]));
    let marked: Vec<_> = blocks.filter(|block| block.get("cache_control").is_some()).collect();
    assert_eq!(marked.iter().map(|block| text(&block["tool_use_id"])).collect::<Vec<_>>(), ["a", "b49"]);
}

#[test]
fn blank_replies_leave_no_trace() {
    for &protocol in Protocol::ALL {
        let origin = origin(protocol, "m");
        let blank = [user("a"), reply(&origin, 1, vec![says(" \n")]), reply(&origin, 1, vec![]), user("b")];
        let roles = all(&messages(&origin, &blank), "role");
        assert!(roles.iter().all(|role| role == "user" || role == "system"), "{protocol}: {roles:?}");
    }
}

#[test]
fn a_reply_never_ends_in_reasoning() {
    let sent = |protocol, mut blocks: Vec<Block>| {
        let origin = origin(protocol, "m");
        blocks.push(signed(protocol));
        messages(&origin, &[user("a"), reply(&origin, 1, blocks), user("b")])
    };
    let thinking = json!({ "type": "thinking", "thinking": "", "signature": "SIGNED" });
    assert_eq!(
        sent(Anthropic, vec![])[1]["content"],
        json!([thinking, { "type": "text", "text": "(no reply)" }])
    );
    assert_eq!(all(&sent(Anthropic, vec![calls("a")])[1], "type"), ["tool_use"]);
    assert_eq!(all(&sent(OpenAiResponses, vec![]), "role"), ["user", "user"]);
    assert!(all(&sent(OpenAiResponses, vec![says("hi")]), "encrypted_content").is_empty());
}

#[test]
fn the_assistant_never_speaks_first_last_or_twice_running() {
    for &protocol in Protocol::ALL {
        let origin = origin(protocol, "m");
        let sent =
            messages(&origin, &[reply(&origin, 1, vec![says("a")]), reply(&origin, 1, vec![says("b")])]);
        let roles = all(&sent, "role").into_iter().filter(|role| role != "system");
        assert_eq!(roles.map(|role| role == "user").collect::<Vec<_>>(), [true, false, true, false, true]);
    }
}

#[test]
fn reasoning_goes_back_only_to_an_origin_that_owns_it() {
    for &protocol in Protocol::ALL {
        let own = origin(protocol, "m");
        let step = step(&own, 1, vec![signed(protocol), calls("mine")]);
        let seen = |to: &Origin, step| {
            let sent = messages(to, &[user("a"), Item::Step(step)]).to_string();
            (sent.contains("SIGNED"), sent.contains("mine"))
        };
        assert_eq!(seen(&own, step.clone()), (true, true), "{protocol}");
        assert_eq!(seen(&origin(protocol, "other"), step.clone()), (false, false), "{protocol}");
        assert_eq!(seen(&own, Step { disowned: true, ..step }), (false, false), "{protocol}");
    }
}

#[test]
fn unsigned_reasoning_is_not_replayed() {
    let opaque = json!({ "id": "rs_1", "signature": "", "encrypted_content": "" });
    for protocol in [Anthropic, OpenAiResponses] {
        let origin = origin(protocol, "m");
        let answer =
            Block::Text { text: "hi".into(), opaque: json!({ "id": "msg_1", "phase": "commentary" }) };
        let sent =
            messages(&origin, &[user("a"), reply(&origin, 1, vec![thinks("hmm", opaque.clone()), answer])]);
        assert!(!sent.to_string().contains("hmm") && all(&sent, "id").is_empty(), "{sent}");
        assert_eq!(all(&sent, "phase").len(), usize::from(protocol == OpenAiResponses));
    }
}

#[test]
fn an_id_goes_back_unchanged_only_where_it_is_legal() {
    let (odd, long) = ("functions.Read:0", "x".repeat(65));
    let kept = |protocol, field| {
        let origin = origin(protocol, "m");
        let first = reply(&origin, 1, [odd, "a", "a", "", &long].map(calls).into());
        let sent = messages(&origin, &[user("go"), first, reply(&origin, 6, vec![calls("a")])]);
        let portable = |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        all(&sent, field)
            .iter()
            .map(|id| if portable(text(id)) { "-" } else { text(id) })
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(kept(OpenAiChat, "tool_call_id"), "functions.Read:0 a - - - a");
    assert_eq!(kept(Anthropic, "tool_use_id"), "- a - - - -");
    assert_eq!(kept(OpenAiResponses, "call_id"), "functions.Read:0 a - - - functions.Read:0 a - - - - -");
    assert_eq!(kept(Gemini, "id"), "functions.Read:0 a functions.Read:0 a");
}

#[test]
fn arguments_and_names_are_made_acceptable() {
    let origin = origin(OpenAiChat, "m");
    let deep = |levels| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    let long = "n".repeat(99);
    for (name, sent_name, arguments) in [
        ("", "_", r#"{"path": "cut sh"#),
        ("a.b/汉", "a_b__", "[1]"),
        ("9", "_9", ""),
        (&long, &long[..64], &deep(65)),
        ("-", "_-", &deep(100_000)),
    ] {
        let mut step = step(&origin, 1, vec![calls("a")]);
        (step.exchanges[0].name, step.exchanges[0].arguments) = (name.into(), arguments.into());
        let sent = messages(&origin, &[user("go"), Item::Step(step)]);
        assert_eq!(all(&sent, "function"), [json!({ "name": sent_name, "arguments": "{}" })]);
    }
}

#[test]
fn a_results_image_reaches_the_model_or_leaves_a_note() {
    let image = |bytes| Image { blob: Digest::of(bytes), media_type: "image/png".into(), bytes: 6 };
    for (protocol, place, field, expected) in [
        (OpenAiChat, 5, "url", "data:image/png;base64,cGl4ZWxz"),
        (OpenAiResponses, 3, "image_url", "data:image/png;base64,cGl4ZWxz"),
        (Anthropic, 2, "data", "cGl4ZWxz"),
        (Gemini, 3, "data", "cGl4ZWxz"),
    ] {
        let origin = origin(protocol, "m");
        let mut step = step(&origin, 1, vec![calls("a"), calls("b")]);
        step.exchanges[0].output.images = vec![image(PIXELS), image(b"lost")];
        let sent = messages(&origin, &[user("go"), Item::Step(step)]);
        assert_eq!(all(&sent[place], field), [expected], "{sent}");
        assert!(sent.to_string().contains("An image was left out"));
    }
}

#[test]
fn foreign_history_suits_demanding_servers() {
    let items = [user("go"), reply(&origin(Anthropic, "m"), 1, vec![calls("a"), calls("b")]), user("more")];
    let sent = |url, protocol, model| messages_at(url, &origin(protocol, model), &items);
    let mistral = sent("https://api.mistral.ai/v1", OpenAiChat, "m");
    assert_eq!(all(&mistral, "role")[3..], ["tool", "tool", "assistant", "user"]);
    assert_eq!(all(&sent("https://api.deepseek.com", OpenAiChat, "m"), "reasoning_content"), [""]);
    let google = "https://generativelanguage.googleapis.com/v1beta";
    let stand_in = ["skip_thought_signature_validator"];
    assert_eq!(all(&sent(google, Gemini, "gemini-3-flash"), "thoughtSignature"), stand_in);
    assert_eq!(all(&sent(google, OpenAiChat, "gemini-3-flash"), "thought_signature"), stand_in);
}

#[test]
fn any_history_is_json_that_only_grows_and_can_be_rebuilt() {
    let mut random = fastrand::Rng::with_seed(2);
    let unmarked =
        |body: &Bytes| String::from_utf8_lossy(body).replace(r#","cache_control":{"type":"ephemeral"}"#, "");
    for round in 0..120 {
        let own = origin(Protocol::ALL[round % 4], ["m", "devstral", "gemini-3"][round % 3]);
        let prefix = prefix(&own, "");
        let logged: Prefix = serde_json::from_str(&serde_json::to_string(&prefix).unwrap()).unwrap();
        let (mut live, mut items) = (encoder(&prefix, &[]), Vec::new());
        for number in 0..8 {
            let from = Origin { protocol: Protocol::ALL[random.usize(..4)], ..own.clone() };
            let choices =
                [says(""), says("\"汉\n"), signed(from.protocol), calls(""), calls("a"), calls("a:b")];
            let blocks = (0..random.usize(..5)).map(|_| choices[random.usize(..6)].clone()).collect();
            items.push(if random.u8(..3) == 0 { user("hi") } else { reply(&from, number * 10, blocks) });
            let before = unmarked(&live.body(&[]));
            live.push(&items[items.len() - 1], &BTreeMap::new());
            let body = live.body(&[]);
            assert_eq!(body, encoder(&logged, &items).body(&[]));
            let sent: Value = serde_json::from_slice(&body).unwrap();
            assert!(all(&sent, "cache_control").len() <= 4);
            let results = all(&sent, "tool_use_id");
            assert_eq!(results.iter().collect::<HashSet<_>>().len(), results.len());
            // A nudge at the end is the one thing that may go: the user's own words take its place.
            let kept = before.trim_end_matches([']', '}']);
            let replaced = matches!(items.last(), Some(Item::User { .. })) && kept.ends_with("Continue.\"");
            assert!(replaced || unmarked(&body).starts_with(kept), "{before}\n{sent}");
        }
    }
}
