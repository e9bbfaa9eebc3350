//! What a provider answers.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use rutter_core::{
    Block, CallId, Delta, Event, Exchange, Fact, Item, Origin, Output, Prefix, Protocol, Step,
};
use rutter_models::{
    ENCODER, Encoder, ErrorKind, Fault, Habit, ProposedCall, Reply, Tuning, read_reply, settings,
};
use serde::de::IgnoredAny;

use crate::{assert_storable, block_on, pieces};

const PROTOCOLS: [Protocol; 4] =
    [Protocol::OpenAiChat, Protocol::OpenAiResponses, Protocol::Anthropic, Protocol::Gemini];

/// A line that names the protocol, and then the body of a 200.
pub fn stream(input: &[u8]) {
    let body_for = |protocol: Protocol| input.strip_prefix(protocol.as_str().as_bytes())?.strip_prefix(b"\n");
    let Some((protocol, body)) = PROTOCOLS.into_iter().find_map(|it| Some((it, body_for(it)?))) else {
        return;
    };
    let whole = read(protocol, &[body]);
    assert_eq!(whole, read(protocol, &pieces(body)), "the chunks made a difference");
    let (Ok(Reply { blocks, calls, stop, usage }), _) = whole else { return };

    assert_eq!(blocks.iter().filter(|block| matches!(block, Block::Call { .. })).count(), calls.len());
    let fact = Fact::ModelResponse { blocks: blocks.clone(), stop, usage };
    assert_storable(&Event { seq: 1, at: 0, input: None, fact });

    let answer = |(ProposedCall { name, arguments }, number)| Exchange {
        call: CallId::nth(number),
        name,
        arguments,
        output: Output::ok("done"),
    };
    let exchanges = calls.into_iter().zip(1..).map(answer).collect();
    let step = Item::Step(Step { origin: origin(protocol), blocks, exchanges, disowned: false });
    for origin in PROTOCOLS.map(origin) {
        let settings = settings(&origin, "", &Tuning::default(), "key");
        let prefix = Prefix { origin, system: String::new(), tools: Vec::new(), settings, encoder: ENCODER };
        assert_sendable(Encoder::new(&prefix).expect("our own prefix is known"), [&step]);
    }
}

/// A line with the status, the headers, an empty line and the body.
pub fn error(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let Some((head, body)) = input.split_once("\n\n") else { return };
    let mut lines = head.lines();
    let Some(status) = lines.next().and_then(|line| line.parse().ok()) else { return };
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse().ok()?, value.parse().ok()?))
    };
    let headers: HeaderMap = lines.filter_map(header).collect();
    for fault in [Fault::answered(status, &headers, body), Fault::reported(body), Fault::no_stream(body)] {
        assert!(!fault.advice.is_empty(), "an error must name the next step");
    }
}

pub fn assert_sendable<'a>(mut encoder: Encoder, items: impl IntoIterator<Item = &'a Item>) {
    items.into_iter().for_each(|item| encoder.push(item, &BTreeMap::new()));
    serde_json::from_slice::<IgnoredAny>(&encoder.body(&[])).expect("a request is JSON");
}

fn origin(protocol: Protocol) -> Origin {
    Origin { provider: "provider".into(), protocol, model: "model".into() }
}

fn read(protocol: Protocol, chunks: &[&[u8]]) -> (Result<Reply, ErrorKind>, Vec<Delta>) {
    let chunks: Vec<_> = chunks.iter().map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let (body, deltas) = (stream::iter(chunks).boxed(), Mutex::new(Vec::new()));
    let on_delta = |delta| deltas.lock().push(delta);
    let reply = block_on(read_reply(protocol, body, Duration::MAX, &Habit::default(), &on_delta));
    (reply.map_err(|fault| fault.kind), deltas.into_inner())
}
