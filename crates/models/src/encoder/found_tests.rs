//! Found tools, as judged by a scripted server that keeps the vendors' rules.

use std::sync::Arc;
use std::time::Duration;

use rutter_core::Protocol::{Anthropic, Gemini, OpenAiChat, OpenAiResponses};
use rutter_core::{Env, Output};
use rutter_testkit::{Call, Reply, Request, ScriptedModel};

use super::*;
use crate::{Endpoint, Http, Tuning, settings};

/// The URLs only decide the settings. Every request goes to the scripted server.
const LOADING: [(Protocol, &str, &str); 2] = [
    (Anthropic, "claude-opus-5-5", "https://api.anthropic.com/v1"),
    (OpenAiResponses, "gpt-5.5", "https://api.openai.com/v1"),
];

fn spec(name: &str) -> ToolSpec {
    ToolSpec { name: name.into(), description: "Helps.".into(), parameters: json!({ "type": "object" }) }
}

fn user(text: &str) -> Item {
    Item::User { text: text.into(), images: Vec::new() }
}

struct Talk {
    server: ScriptedModel,
    prefix: Prefix,
    items: Vec<Item>,
}

impl Talk {
    fn new((protocol, model, url): (Protocol, &str, &str)) -> Self {
        let origin = Origin { provider: "p".into(), protocol, model: model.into() };
        let (settings, tools) =
            (settings(&origin, url, &Tuning::default(), "key"), vec![spec("tool_search")]);
        let prefix = Prefix { origin, system: "Be brief.".into(), tools, settings, encoder: ENCODER };
        Self { server: ScriptedModel::start(None).unwrap(), prefix, items: vec![user("go")] }
    }

    /// Sends a request with `callable`. The model thinks and searches twice, and each search `finds` the same.
    async fn step(&mut self, callable: &[ToolSpec], finds: &[ToolSpec]) -> Arc<Request> {
        self.server.script([rutter_testkit::Step::computed(|request| {
            let search = Call::new(request.tools.first().map_or("tool_search", |tool| &tool.name), json!({}));
            Reply::default().reasoning("hmm").call(search.clone()).call(search)
        })]);
        let mut encoder = Encoder::new(&self.prefix).unwrap();
        self.items.iter().for_each(|item| encoder.push(item, &BTreeMap::new()));
        let origin = self.prefix.origin.clone();
        let (protocol, base_url, idle_timeout) =
            (origin.protocol, self.server.base_url(), Duration::from_secs(60));
        let endpoint = Endpoint { protocol, base_url, api_key: None, headers: Vec::new(), idle_timeout };
        let model = Http::default().model(endpoint, &origin.model, &Env::default()).unwrap();
        let reply = model.respond(encoder.body(callable), &|_| {}).await.unwrap();
        assert!(reply.calls.iter().all(|call| call.name == "tool_search"));
        let exchanges =
            reply.calls.into_iter().zip(self.items.len() as u64 * 2..).map(|(call, n)| Exchange {
                call: CallId::nth(n),
                name: call.name,
                arguments: call.arguments,
                output: Output { found: finds.to_vec(), ..Output::ok("A server is down.") },
            });
        self.items.push(Item::Step(Step {
            origin,
            blocks: reply.blocks,
            exchanges: exchanges.collect(),
            disowned: false,
        }));
        self.server.requests().pop().unwrap()
    }

    fn disown(&mut self) {
        for item in &mut self.items {
            if let Item::Step(step) = item {
                step.disowned = true;
            }
        }
    }
}

fn shown(request: &Request) -> Vec<&str> {
    request.visible_tools().iter().skip(1).map(|tool| tool.name.as_str()).collect()
}

#[tokio::test]
async fn loading_keeps_the_prefix_through_repeats_changes_and_turns() {
    for vendor in LOADING {
        let (mut talk, both) = (Talk::new(vendor), [spec("A"), spec("B")]);
        let changed = [ToolSpec { description: "Reworded.".into(), ..spec("A") }];
        let mut requests = vec![talk.step(&[], &both[..1]).await, talk.step(&both[..1], &both).await];
        requests.push(talk.step(&both, &[]).await);
        talk.items.push(user("next turn"));
        requests.extend([talk.step(&[], &changed).await, talk.step(&changed, &[]).await]);

        assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])), "{vendor:?}");
        let shown: Vec<_> = requests.iter().map(|request| shown(request).concat()).collect();
        assert_eq!(shown, ["", "A", "AB", "AB", "AB"]);
        let last = requests[4].json.to_string();
        assert_eq!((last.matches("Reworded.").count(), last.matches("A server is down.").count()), (1, 8));
        assert_eq!(requests[4].reasoning().len(), 4);
    }
}

#[tokio::test]
async fn a_callable_tool_outlives_the_step_that_found_it() {
    for vendor in LOADING {
        let (mut talk, both) = (Talk::new(vendor), [spec("A"), spec("B")]);
        talk.step(&[], &both[..1]).await;
        talk.step(&both[..1], &both[1..]).await;
        talk.items[1] = user("a summary");
        talk.disown();
        let first = talk.step(&both, &[]).await;
        assert_eq!((shown(&first), first.loaded().len()), (vec!["A", "B"], 1));
        assert!(talk.step(&both, &[]).await.extends(&first));
    }
}

#[tokio::test]
async fn finds_move_between_providers() {
    let plain = [(OpenAiChat, "m", ""), (Gemini, "gemini-3-pro", "")];
    for from in LOADING.into_iter().chain(plain) {
        for to in LOADING.into_iter().chain(plain).filter(|to| *to != from) {
            let mut before = Talk::new(from);
            before.step(&[], &[spec("A")]).await;
            let mut after = Talk { items: before.items, ..Talk::new(to) };
            assert_eq!(shown(&*after.step(&[spec("A")], &[]).await), ["A"]);
            after.items.push(user("next turn"));
            assert_eq!(shown(&*after.step(&[], &[]).await).len(), usize::from(LOADING.contains(&to)));
        }
    }
}

#[test]
fn only_a_known_model_at_its_vendor_loads_tools() {
    let [(_, claude, anthropic), (_, gpt, openai)] = LOADING;
    for (protocol, model, url) in [
        (Anthropic, claude, "https://example.com/v1"),
        (Anthropic, "claude-opus-4-1", anthropic),
        (Anthropic, "claude-next", anthropic),
        (OpenAiResponses, "gpt-5.2", openai),
        (OpenAiResponses, "gpt-5.4-nano", openai),
        (OpenAiChat, gpt, openai),
    ] {
        let quirks = Talk::new((protocol, model, url)).prefix.settings["quirks"].to_string();
        assert!(!quirks.contains("loads_tools"), "{model} at {url}");
    }
}

#[tokio::test]
async fn a_request_without_tools_says_nothing_of_them() {
    for vendor in LOADING.into_iter().chain([(OpenAiChat, "m", ""), (Gemini, "m", "")]) {
        let mut talk = Talk::new(vendor);
        talk.prefix.tools.clear();
        for field in ["tools", "tool_choice", "parallel_tool_calls", "toolConfig"] {
            talk.prefix.settings["fields"][field] = json!("from extra_body");
        }
        assert!(!talk.step(&[], &[]).await.json.to_string().contains("tool"), "{vendor:?}");
    }
}

#[tokio::test]
async fn a_disowned_step_in_mid_turn_gets_only_the_stand_in_that_its_server_needs() {
    for (vendor, signature, reasoning) in [
        ((Gemini, "gemini-3-pro", ""), true, false),
        ((OpenAiChat, "google/gemini-3-pro", ""), true, false),
        ((OpenAiChat, "deepseek-v4-pro", "https://api.deepseek.com"), false, true),
        ((OpenAiChat, "devstral", "https://api.mistral.ai/v1"), false, false),
        (LOADING[0], false, false),
    ] {
        let mut talk = Talk::new(vendor);
        talk.step(&[], &[]).await;
        talk.disown();
        let sent = talk.step(&[], &[]).await.json.to_string();
        let seen =
            ["skip_thought_signature_validator", "reasoning_content", "hmm"].map(|word| sent.contains(word));
        assert_eq!(seen, [signature, reasoning, false], "{vendor:?}");
    }
}
