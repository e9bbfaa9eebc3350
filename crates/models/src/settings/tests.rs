use rutter_core::Effort::{High, Low, Max, Off};
use rutter_core::Protocol::{self, Anthropic, Gemini, OpenAiChat, OpenAiResponses};

use super::*;
use crate::context_window;

fn origin(protocol: Protocol, model: &str) -> Origin {
    Origin { provider: "p".into(), protocol, model: model.into() }
}

fn fields(protocol: Protocol, url: &str, model: &str, tuning: &Tuning) -> Value {
    settings(&origin(protocol, model), url, tuning, "key")["fields"].clone()
}

fn at(protocol: Protocol, model: &str, effort: Option<Effort>) -> Value {
    fields(protocol, "https://example.com", model, &Tuning { effort, ..Tuning::default() })
}

#[test]
fn claude_thinks_in_the_way_of_its_generation() {
    let adaptive = json!({ "type": "adaptive", "display": "summarized" });
    let budget = |tokens: u64| json!({ "type": "enabled", "budget_tokens": tokens });
    for (model, effort, thinking, level) in [
        ("claude-opus-5-5", None, adaptive.clone(), None),
        ("claude-opus-5-5", Some(Off), adaptive.clone(), Some("low")),
        ("us.anthropic.claude-opus-4-7", Some(Max), adaptive, Some("max")),
        ("claude-sonnet-5", Some(Off), json!({ "type": "disabled" }), None),
        ("claude-haiku-4-5-20251001", None, budget(8_192), None),
        ("claude-opus-4-1", Some(Max), budget(24_000), None),
        ("claude-3-haiku", Some(High), Value::Null, None),
        ("unknown", None, Value::Null, None),
    ] {
        let sent = at(Anthropic, model, effort);
        assert_eq!(
            (&sent["thinking"], sent["output_config"]["effort"].as_str()),
            (&thinking, level),
            "{model}"
        );
    }
    let cramped = Tuning { max_output_tokens: Some(1_000), ..Tuning::default() };
    assert_eq!(fields(Anthropic, "", "claude-haiku-4-5", &cramped)["thinking"]["type"], "disabled");
}

#[test]
fn gpt_gets_the_nearest_level_that_it_has() {
    for (model, effort, reasoning) in [
        ("gpt-5.6", None, json!({ "summary": "auto" })),
        ("gpt-5.6-sol", Some(Max), json!({ "effort": "max", "summary": "auto" })),
        ("gpt-5.5", Some(Off), json!({ "effort": "none" })),
        ("gpt-5.4", None, json!({ "effort": "medium", "summary": "auto" })),
        ("gpt-5-2025-08-07", Some(Off), json!({ "effort": "minimal", "summary": "auto" })),
        ("gpt-4.1", Some(High), Value::Null),
        ("unknown", None, Value::Null),
    ] {
        assert_eq!(at(OpenAiResponses, model, effort)["reasoning"], reasoning, "{model}");
    }
}

#[test]
fn gemini_gets_a_level_or_a_budget_but_never_both() {
    for (model, effort, config) in [
        ("gemini-3.8-flash", None, json!({ "includeThoughts": true })),
        ("models/gemini-3.1-pro", Some(Off), json!({ "includeThoughts": true, "thinkingLevel": "low" })),
        ("gemini-2.5-pro", Some(Off), json!({ "includeThoughts": true, "thinkingBudget": 128 })),
        ("gemini-2.5-flash", Some(Off), json!({ "includeThoughts": false, "thinkingBudget": 0 })),
        ("gemini-2.0-flash", Some(Low), Value::Null),
    ] {
        assert_eq!(at(Gemini, model, effort)["generationConfig"]["thinkingConfig"], config, "{model}");
    }
}

#[test]
fn a_chat_server_gets_only_fields_that_it_knows() {
    let tuning = Tuning { effort: Some(Off), max_output_tokens: Some(9), ..Tuning::default() };
    for (url, model, names) in [
        (
            "https://api.openai.com/v1",
            "m",
            "stream_options prompt_cache_key max_completion_tokens reasoning_effort",
        ),
        ("https://notopenai.com/v1", "m", "stream_options max_tokens reasoning_effort"),
        ("https://api.mistral.ai/v1", "m", "max_tokens reasoning_effort"),
        ("https://api.deepseek.com", "m", "stream_options max_tokens thinking"),
        (
            "https://user:hunter2@openrouter.ai/api/v1",
            "anthropic/claude-opus-4.6",
            "stream_options prompt_cache_key cache_control max_tokens reasoning",
        ),
    ] {
        let sent = fields(OpenAiChat, url, model, &tuning);
        assert_eq!(json::fields(&sent).skip(2).map(|field| field.0).collect::<Vec<_>>().join(" "), names);
        assert!(!sent.to_string().contains("hunter2"));
    }
}

#[test]
fn extra_body_merges_and_null_removes() {
    let extra =
        json!({ "reasoning": { "summary": null, "mode": "pro" }, "prompt_cache_key": null, "top_p": 0.5 });
    let tuning =
        Tuning { extra_body: extra.as_object().unwrap().clone(), effort: Some(Low), ..Tuning::default() };
    let sent = fields(OpenAiResponses, "", "gpt-5.6", &tuning);
    assert_eq!(sent["reasoning"], json!({ "effort": "low", "mode": "pro" }));
    assert_eq!((sent.get("prompt_cache_key"), &sent["top_p"]), (None, &json!(0.5)));
}

#[test]
fn the_context_window_follows_the_user_and_then_the_name() {
    let window = |model, given| {
        context_window(&origin(OpenAiChat, model), &Tuning { context_window: given, ..Tuning::default() })
    };
    assert_eq!(window("anthropic/Claude-Opus-5.5", None), 1_000_000);
    assert_eq!(window("claude-opus-5-5", Some(9)), 9);
    assert_eq!(window("o1xyz", None), 128_000);
}
