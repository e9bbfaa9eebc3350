use rutter_core::Protocol::{Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use rutter_core::{Block, Stop, Usage, spoken};
use serde_json::json;

use super::*;
use crate::ErrorKind;

const DONE: &str = "data: [DONE]\n\n";
const TRANSIENT: ErrorKind = ErrorKind::Transient { retry_after: None };
const A: &str = r#"{"path":"a}\""}"#;
const B: &str = r#"{"path":"b"}"#;

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

async fn read_in(protocol: Protocol, body: &str, size: usize) -> (Result<Reply, Fault>, Vec<Delta>) {
    let chunks: Vec<_> =
        body.as_bytes().chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let deltas = Mutex::new(Vec::new());
    let on_delta = |delta| deltas.lock().push(delta);
    let reply =
        read_reply(protocol, stream::iter(chunks).boxed(), Duration::MAX, &Habit::default(), &on_delta).await;
    (reply, deltas.into_inner())
}

async fn read(protocol: Protocol, body: &str) -> Result<Reply, Fault> {
    read_in(protocol, body, 4_096).await.0
}

fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta, "finish_reason": null }] })
}

fn finish(reason: &str) -> Value {
    json!({ "choices": [{ "delta": {}, "finish_reason": reason }] })
}

fn fragment(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    let or_null = |text: &str| if text.is_empty() { Value::Null } else { text.into() };
    let function = json!({ "name": or_null(name), "arguments": or_null(arguments) });
    chunk(
        json!({ "content": null, "tool_calls": [{ "index": index, "id": or_null(id), "function": function }] }),
    )
}

fn proposed(reply: &Reply) -> Vec<(&str, &str)> {
    reply.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())).collect()
}

fn usage(input_tokens: u64, cached_tokens: u64, cache_write_tokens: u64, output_tokens: u64) -> Usage {
    Usage { input_tokens, cached_tokens, cache_write_tokens, output_tokens }
}

fn reasoning(text: &str, opaque: Value) -> Block {
    Block::Reasoning { text: text.into(), opaque }
}

#[tokio::test]
async fn two_calls_come_out_however_their_fragments_are_labelled() {
    let ((a1, a2), (b1, b2)) = (A.split_at(11), B.split_at(4));
    let (zero, one, r) = (Some(0), Some(1), "Read");
    let framings: &[&[_]] = &[
        &[(zero, "a", r, a1), (one, "b", r, b1), (zero, "", "", a2), (one, "", "", b2)],
        &[(None, "a", r, a1), (None, "b", r, b1), (None, "a", "", a2), (None, "b", "", b2)],
        &[(zero, "a", r, A), (zero, "b", r, b1), (zero, "", "", b2)],
        &[(zero, "", r, A), (zero, "", r, B)],
        &[(None, "", r, A), (None, "", r, B)],
        &[(None, "", r, ""), (None, "", "", A), (None, "", r, ""), (None, "", "", b1), (None, "", "", b2)],
        &[(zero, "a", r, a1), (zero, "a", r, a2), (zero, "a", r, ""), (one, "b", r, B), (one, "", r, "")],
        &[(zero, "x", r, a1), (one, "x", r, b1), (zero, "x", "", a2), (one, "x", "", b2)],
        &[(zero, "x", r, A), (zero, "x", r, B)],
        &[(zero, "a", r, A), (one, "a", "", ""), (Some(2), "b", r, B)],
        &[(zero, "a", r, a1), (zero, "", "", a2), (one, "b", r, B), (zero, "a", r, A), (one, "", "", B)],
        &[(None, "a", r, A), (None, "b", r, B), (None, "b", r, r#"{ "path": "b" }"#)],
        &[
            (zero, "a", r, "{}"),
            (zero, "", "", a1),
            (zero, "", "", a2),
            (one, "b", r, "{}"),
            (one, "b", r, B),
        ],
        &[(zero, "a", r, a1), (zero, "fresh", "", a2), (one, "b", r, b1), (Some(2), "", "", b2)],
        &[
            (zero, "a", "", ""),
            (zero, "", "Re", ""),
            (zero, "", "ad", A),
            (one, "b", r, B),
            (Some(2), "", "", ""),
        ],
    ];
    for framing in framings {
        let mut events: Vec<_> =
            framing.iter().map(|&(index, id, name, more)| fragment(index, id, name, more)).collect();
        events.push(finish("stop"));
        let reply = read(OpenAiChat, &(sse(&events) + DONE)).await.unwrap();
        assert_eq!(proposed(&reply), [(r, A), (r, B)], "{framing:?}");
    }
}

#[tokio::test]
async fn arguments_that_were_cut_short_are_never_repaired() {
    for (given, reason, kept) in
        [(r#"{"a": "b"#, "stop", r#"{"a": "b"#), ("", "length", ""), ("", "stop", "{}")]
    {
        let reply = read(OpenAiChat, &sse(&[fragment(Some(0), "a", "Write", given), finish(reason)])).await;
        assert_eq!(proposed(&reply.unwrap()), [("Write", kept)]);
    }
}

#[tokio::test]
async fn noise_and_split_characters_change_nothing() {
    let events = [json!({ "type": "novel" }), chunk(json!({ "content": "汉字" })), finish("stop")];
    let body = format!("\u{feff}: hello\n\ndata:\n\nevent: ping\ndata: ping\n\nodd: 1\n\n{}", sse(&events));
    let (reply, deltas) = read_in(OpenAiChat, body.replace('\n', "\r\n").trim_end(), 1).await;
    assert_eq!(spoken(&reply.unwrap().blocks), "汉字");
    assert_eq!(deltas, [Delta::Text { text: "汉字".into() }]);
}

#[tokio::test]
async fn chat_keeps_reasoning_opaque_fields_and_usage() {
    let detail =
        |more| json!([crate::json::extended(json!({ "type": "reasoning.text", "index": 0 }), &more)]);
    let call = json!({ "id": "a", "function": { "name": "Read", "arguments": { "path": "b" } }, "extra_content": "s" });
    let tokens = json!({ "prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 97, "prompt_cache_hit_tokens": 64 });
    let events = [
        chunk(json!({ "reasoning": "hm", "reasoning_details": detail(json!({ "text": "hm" })) })),
        chunk(
            json!({ "reasoning": "m", "reasoning_details": detail(json!({ "text": "m", "signature": "z" })) }),
        ),
        chunk(json!({ "tool_calls": [call] })),
        finish("tool_calls"),
        json!({ "choices": [], "usage": tokens }),
    ];
    let reply = read(OpenAiChat, &(sse(&events) + DONE)).await.unwrap();
    let opaque = json!({ "came_in": "reasoning", "reasoning_details": detail(json!({ "text": "hmm", "signature": "z" })) });
    let call = Block::Call { id: "a".into(), opaque: json!({ "extra_content": "s" }) };
    assert_eq!(reply.blocks, [reasoning("hmm", opaque), call]);
    assert_eq!((proposed(&reply), reply.usage), (vec![("Read", B)], usage(90, 64, 0, 7)));
}

#[tokio::test]
async fn responses_items_may_overlap_and_lack_indexes() {
    let item = |stage: &str, item| json!({ "type": format!("response.output_item.{stage}"), "item": item });
    let delta = |kind: &str, id: &str, delta: &str| json!({ "type": format!("response.{kind}.delta"), "item_id": id, "delta": delta });
    let call = |id: &str, arguments: &str| json!({ "type": "function_call", "call_id": id, "name": "Read", "arguments": arguments });
    let thought = |sealed: &str| json!({ "type": "reasoning", "id": "rs", "encrypted_content": sealed });
    let tokens =
        json!({ "input_tokens": 90, "output_tokens": 7, "input_tokens_details": { "cached_tokens": 64 } });
    let events = [
        item("added", thought("par")),
        delta("reasoning_summary_text", "rs", "hmm"),
        item("added", json!({ "type": "message", "id": "msg" })),
        delta("output_text", "msg", "Look"),
        item("added", call("a", "")),
        item("added", call("b", "")),
        delta("function_call_arguments", "a", A),
        item("done", thought("partial no more")),
        item(
            "done",
            json!({ "type": "message", "id": "msg", "phase": "commentary", "content": [{ "text": "Looking" }] }),
        ),
        item("done", call("a", A)),
        item("done", call("b", B)),
        json!({ "type": "response.completed", "response": { "usage": tokens, "error": null } }),
    ];
    let (reply, deltas) = read_in(OpenAiResponses, &sse(&events), 99).await;
    let reply = reply.unwrap();
    let said = Block::Text { text: "Looking".into(), opaque: json!({ "id": "msg", "phase": "commentary" }) };
    assert_eq!(
        reply.blocks[..2],
        [reasoning("hmm", json!({ "id": "rs", "encrypted_content": "partial no more" })), said]
    );
    assert_eq!((proposed(&reply), reply.usage), (vec![("Read", A), ("Read", B)], usage(90, 64, 0, 7)));
    assert_eq!(deltas[1..], ["Look", "ing"].map(|text| Delta::Text { text: text.into() }));
}

#[tokio::test]
async fn anthropic_blocks_may_overlap_and_the_prompt_includes_the_cache() {
    let start =
        |index: u64, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: u64, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let tokens =
        json!({ "input_tokens": 6, "cache_read_input_tokens": 64, "cache_creation_input_tokens": 20 });
    let events = [
        json!({ "type": "message_start", "message": { "usage": tokens } }),
        start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
        start(1, json!({ "type": "redacted_thinking", "data": "sealed" })),
        start(2, json!({ "type": "tool_use", "id": "a", "name": "Read" })),
        start(3, json!({ "type": "tool_use", "id": "b", "name": "Read", "input": { "path": "b" } })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": A })),
        delta(0, json!({ "type": "signature_delta", "signature": "z" })),
        json!({ "type": "content_block_stop", "index": 3 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 7 } }),
        json!({ "type": "message_stop" }),
    ];
    let reply = read(Anthropic, &sse(&events)).await.unwrap();
    assert_eq!(
        reply.blocks[..2],
        [reasoning("", json!({ "signature": "z" })), reasoning("", json!({ "data": "sealed" }))]
    );
    assert_eq!((proposed(&reply), reply.usage), (vec![("Read", A), ("Read", B)], usage(90, 64, 20, 7)));
}

#[tokio::test]
async fn a_gemini_signature_stays_on_the_part_that_carried_it() {
    let parts = |parts| json!({ "candidates": [{ "content": { "parts": parts } }] });
    let tokens = json!({
        "promptTokenCount": 90, "cachedContentTokenCount": 64, "candidatesTokenCount": 3, "thoughtsTokenCount": 4,
    });
    let events = [
        parts(json!([{ "text": "hmm", "thought": true }, { "text": "Look" }])),
        parts(json!([{ "text": "ing" }, { "text": "", "thoughtSignature": "y" }])),
        parts(json!([{ "functionCall": { "name": "Read" }, "thoughtSignature": "z" }])),
        json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": tokens }),
    ];
    let reply = read(Gemini, &sse(&events)).await.unwrap();
    let blocks = [
        reasoning("hmm", Value::Null),
        Block::Text { text: "Looking".into(), opaque: Value::Null },
        Block::Text { text: "".into(), opaque: json!({ "thoughtSignature": "y" }) },
        Block::Call { id: "".into(), opaque: json!({ "thoughtSignature": "z" }) },
    ];
    assert_eq!(reply.blocks, blocks);
    assert_eq!((proposed(&reply), reply.usage), (vec![("Read", "{}")], usage(90, 64, 0, 7)));
}

#[tokio::test]
async fn every_way_to_end_has_its_meaning() {
    let incomplete = |why: &str| json!({ "type": "response.incomplete", "response": { "incomplete_details": { "reason": why } } });
    let failed =
        json!({ "type": "response.failed", "response": { "error": { "code": "context_length_exceeded" } } });
    let stopped = |why: &str| json!({ "type": "message_delta", "delta": { "stop_reason": why } });
    let finished = |why: &str| json!({ "candidates": [{ "finishReason": why }] });
    for (protocol, event, expected) in [
        (OpenAiChat, finish("length"), Ok(Stop::Length)),
        (OpenAiChat, finish("content_filter"), Ok(Stop::Refused)),
        (OpenAiChat, finish("error"), Err(TRANSIENT)),
        (OpenAiChat, json!({ "error": { "code": 402, "message": "Pay" } }), Err(ErrorKind::Fatal)),
        (OpenAiResponses, incomplete("max_output_tokens"), Ok(Stop::Length)),
        (OpenAiResponses, incomplete("interrupted"), Err(TRANSIENT)),
        (OpenAiResponses, failed, Err(ErrorKind::Overflow)),
        (Anthropic, stopped("model_context_window_exceeded"), Ok(Stop::Length)),
        (Anthropic, stopped("pause_turn"), Ok(Stop::Length)),
        (Anthropic, stopped("refusal"), Ok(Stop::Refused)),
        (Anthropic, json!({ "type": "error", "error": { "type": "overloaded_error" } }), Err(TRANSIENT)),
        (Gemini, finished("SAFETY"), Ok(Stop::Refused)),
        (Gemini, finished("MALFORMED_FUNCTION_CALL"), Err(TRANSIENT)),
        (Gemini, json!({ "promptFeedback": { "blockReason": "OTHER" } }), Ok(Stop::Refused)),
    ] {
        let body = sse(&[event]);
        assert_eq!(
            read(protocol, &body).await.map(|reply| reply.stop).map_err(|fault| fault.kind),
            expected,
            "{body}"
        );
    }
}

#[tokio::test]
async fn a_200_that_is_no_whole_stream_is_no_answer() {
    let half = sse(&[chunk(json!({ "content": "half" }))]);
    let damaged = format!("{half}data: {{\"choi\n\n{}", sse(&[finish("stop")]));
    for &protocol in Protocol::ALL {
        for (body, kind, says) in [
            (half.as_str(), TRANSIENT, "before the reply was complete"),
            (&damaged, TRANSIENT, "not JSON"),
            (DONE, TRANSIENT, "without a reply"),
            ("", TRANSIENT, "no stream"),
            ("<html>\n<title>Sign in</title>\n\n</html>", TRANSIENT, "a web page, \"Sign in\""),
            ("{\n \"error\": {\"message\": \"prompt is too long\"}\n}", ErrorKind::Overflow, "too long"),
            (r#"{"choices": [{"message": {"content": "hi"}}]}"#, ErrorKind::Fatal, "instead of a stream"),
        ] {
            let fault = read(protocol, body).await.unwrap_err();
            assert!(fault.kind == kind && fault.cause.contains(says), "{body}: {fault:?}");
        }
    }
}

#[tokio::test]
async fn a_runaway_reply_is_refused() {
    let calls =
        |count| sse(&(0..count).map(|index| fragment(Some(index), "", "Read", B)).collect::<Vec<_>>()) + DONE;
    assert_eq!(read(OpenAiChat, &calls(512)).await.unwrap().calls.len(), 512);
    let megabyte = "x".repeat(1 << 20);
    for (body, says) in [
        (calls(513), "512 tool calls"),
        (format!("data: {}", megabyte.repeat(17)), "16 MiB in one event"),
        (sse(&[chunk(json!({ "content": megabyte }))]).repeat(17), "16 MiB"),
    ] {
        let fault = read(OpenAiChat, &body).await.unwrap_err();
        assert!(fault.kind == ErrorKind::Fatal && fault.cause.ends_with(says), "{fault:?}");
    }
}

#[tokio::test]
async fn an_opaque_field_that_is_too_deep_is_dropped() {
    for (levels, blocks) in [(31, 1), (32, 0)] {
        let deep = (0..levels).fold(json!(1), |inner, _| json!([inner]));
        let reply = read(OpenAiChat, &sse(&[chunk(json!({ "extra_content": deep })), finish("stop")])).await;
        assert_eq!(reply.unwrap().blocks.len(), blocks);
    }
}

#[tokio::test]
async fn like_calls_with_labels_of_their_own_both_run() {
    for (index, id) in [(Some(0), "b"), (Some(1), "a"), (None, "")] {
        let events = [fragment(Some(0), "a", "Read", B), fragment(index, id, "Read", B), finish("stop")];
        assert_eq!(proposed(&read(OpenAiChat, &sse(&events)).await.unwrap()), [("Read", B); 2]);
    }
}

#[tokio::test]
async fn a_bare_done_is_doubted_once_where_a_reason_is_usual() {
    let (habit, text) = (Habit::default(), || chunk(json!({ "content": "half" })));
    let call = |arguments| fragment(Some(0), "a", "Read", arguments);
    for (step, (event, complete)) in [
        (text(), true),
        (finish("stop"), true),
        (text(), false),
        (text(), true),
        (finish("stop"), true),
        (call(r#"{"pa"#), false),
        (finish("stop"), true),
        (call(B), true),
    ]
    .into_iter()
    .enumerate()
    {
        let body = stream::iter([Ok((sse(&[event]) + DONE).into())]).boxed();
        let reply = read_reply(OpenAiChat, body, Duration::MAX, &habit, &|_| {}).await;
        assert_eq!(reply.err().map(|fault| fault.kind), (!complete).then_some(TRANSIENT), "{step}");
    }
}

#[tokio::test]
async fn unknown_events_are_ignored_whatever_they_hold() {
    for noise in [
        "event: x\ndata: {not json",
        "event: x\ndata: {\"error\":\"none\"}",
        r#"data: {"type":"weird","error":"none"}"#,
    ] {
        let body = format!("{noise}\n\n{}", sse(&[chunk(json!({ "content": "ok" })), finish("stop")]));
        assert_eq!(spoken(&read(OpenAiChat, &body).await.unwrap().blocks), "ok");
    }
    let fault = read(Anthropic, "event: content_block_delta\ndata: {\"ty\n\n").await.unwrap_err();
    assert!(fault.cause.contains("not JSON"), "{fault:?}");
}

#[tokio::test]
async fn a_surrogate_pair_may_be_split_between_events() {
    let pieces = [r"\udc00 \\ud83d \ud83d", r"\ude00\ud83c\udf89\ud83d", r"\ude01\n\ud83d!"];
    let body = pieces.map(|piece| sse(&[chunk(json!({ "content": "@" }))]).replace('@', piece)).concat();
    let reply = read(OpenAiChat, &(body + DONE)).await.unwrap();
    assert_eq!(spoken(&reply.blocks), "\u{fffd} \\ud83d 😀🎉😁\n\u{fffd}!");
}

#[tokio::test]
async fn chat_keeps_a_vendors_state_but_not_what_describes_a_chunk() {
    let events = [
        chunk(
            json!({ "provider_specific_fields": { "a": 1 }, "channel": "final", "token_ids": [1], "empty": {} }),
        ),
        chunk(
            json!({ "provider_specific_fields": { "a": null, "b": 2 }, "thought_signature": "z", "audio": { "id": "x" } }),
        ),
        finish("stop"),
    ];
    let kept = json!({ "provider_specific_fields": { "a": 1, "b": 2 }, "thought_signature": "z" });
    assert_eq!(read(OpenAiChat, &sse(&events)).await.unwrap().blocks, [reasoning("", kept)]);
}
