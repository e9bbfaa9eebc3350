use serde_json::json;

use super::*;
use crate::ErrorKind::{Fatal, Image, Overflow, Reasoning, Rejected};

const SOON: ErrorKind = ErrorKind::Transient { retry_after: None };

fn answered(status: u16, body: &str) -> Fault {
    Fault::answered(status, &HeaderMap::new(), body)
}

fn after(millis: u64) -> ErrorKind {
    ErrorKind::Transient { retry_after: Some(Duration::from_millis(millis)) }
}

#[test]
fn errors_are_told_apart_by_status_code_and_words() {
    for (status, code, message, kind) in [
        (429, "insufficient_quota", "You exceeded your current quota", Fatal),
        (429, "project_spend_limit_exceeded", "", Fatal),
        (429, "rate_limit_error", "You have reached your monthly cap", Fatal),
        (400, "", "Your credit balance is too low", Fatal),
        (402, "", "", Fatal),
        (401, "", "Bad token, too long", Fatal),
        (404, "", "No model named image-context", Fatal),
        (400, "", "max_tokens: 64000 exceeds the most allowed", Rejected),
        (400, "", "tools: array too long", Rejected),
        (400, "", "Unsupported parameter: 'reasoning.effort'", Rejected),
        (400, "", "Unknown parameter: rate_limit", Rejected),
        (415, "", "", Rejected),
        (422, "", "messages[3].content must be a string", Rejected),
        (400, "", "API key not valid", Fatal),
        (429, "", "You exceeded your current quota, please check your plan and billing details.", Fatal),
        (429, "exceeded_current_quota_error", "Try again in 1s", Fatal),
        (429, "", "Please recharge: balance is insufficient", Fatal),
        (429, "rate_limit_exceeded", "Upgrade to a monthly plan", SOON),
        (503, "", "Cannot read the credit balance", SOON),
        (413, "rate_limit_exceeded", "Request too large: 6000 tokens per minute", Overflow),
        (400, "", "'messages.2': property 'vendor' is unsupported", Reasoning),
        (429, "", "Too many tokens: the prompt exceeds what is left", SOON),
        (400, "", "ThrottlingException: too many tokens", SOON),
        (429, "rate_limit_exceeded", "Please try again in 1.5s. See /billing", after(1_500)),
        (429, "", "Try again in 20ms.", after(20)),
        (429, "", "try again in 1m2s", after(62_000)),
        (429, "", "Try again in 3 seconds.", after(3_000)),
        (500, "", "context deadline exceeded", SOON),
        (529, "overloaded_error", "", SOON),
        (408, "", "", SOON),
        (400, "context_length_exceeded", "", Overflow),
        (400, "exceed_context_size_error", "", Overflow),
        (400, "", "prompt is too long: 9 tokens > 8 maximum", Overflow),
        (400, "", "The input token count (9) exceeds the maximum (8).", Overflow),
        (400, "", "This conversation has grown too large for the model", Overflow),
        (413, "", "", Overflow),
        (400, "", "image exceeds 5 MB maximum", Image),
        (500, "", "image input is not supported", Image),
        (404, "", "No endpoints found that support image input", Image),
        (400, "", "Invalid `signature` in `thinking` block", Reasoning),
        (400, "invalid_encrypted_content", "", Reasoning),
        (404, "", "Item with id 'rs_1' not found", Reasoning),
    ] {
        let body = json!({ "error": { "code": code, "message": message } }).to_string();
        assert_eq!(answered(status, &body).kind, kind, "{status} {body}");
    }
}

#[test]
fn an_error_inside_a_200_is_read_like_any_other() {
    for (error, kind) in [
        (json!({ "code": 503 }), SOON),
        (json!({ "code": "server_is_overloaded" }), SOON),
        (json!({ "type": "invalid_request_error" }), Rejected),
        (json!({ "code": "401" }), Fatal),
        (json!({ "code": "insufficient_quota" }), Fatal),
        (json!("the input exceeds the context window"), Overflow),
    ] {
        assert_eq!(Fault::reported(&json!({ "error": error }).to_string()).kind, kind, "{error}");
    }
}

#[test]
fn google_says_in_the_details_how_long_to_wait() {
    let kind = |quota: &str| {
        let details = json!([{ "violations": [{ "quotaId": quota }] }, { "retryDelay": "12s" }]);
        let message = "You exceeded your current quota, please check your plan and billing details.";
        answered(429, &json!([{ "error": { "message": message, "details": details } }]).to_string()).kind
    };
    assert_eq!((kind("RequestsPerMinute"), kind("RequestsPerDay")), (after(12_000), Fatal));
}

#[test]
fn headers_overrule_the_words() {
    let kind = |status, name: &'static str, value: &str| {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        Fault::answered(status, &headers, "Upgrade to a monthly plan").kind
    };
    assert_eq!(kind(429, "retry-after", "2"), after(2_000));
    assert_eq!(kind(429, "retry-after-ms", "250"), after(250));
    assert_eq!(kind(500, "x-should-retry", "false"), Fatal);
    assert_eq!(kind(400, "retry-after", "2"), Rejected);
    for nonsense in ["-1", "NaN", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
        assert_eq!(kind(503, "retry-after", nonsense), SOON);
    }
    let distant = kind(503, "retry-after", "Fri, 01 Jan 2100 00:00:00 GMT");
    assert!(matches!(distant, ErrorKind::Transient { retry_after: Some(wait) } if wait.as_secs() > 86_400));
}

#[test]
fn a_delay_too_long_to_wait_is_shown() {
    let headers = HeaderMap::from_iter([(reqwest::header::RETRY_AFTER, 300.into())]);
    assert_eq!(
        Fault::answered(429, &headers, "slow").cause,
        "answered HTTP 429 and asks for a wait of 5m: slow"
    );
}

#[test]
fn a_gateways_page_is_shown_by_its_title() {
    let fault = answered(502, "<html><title>Bad Gateway</title><body>…</body></html>");
    assert_eq!((fault.kind, fault.cause.as_str()), (SOON, "answered HTTP 502: a web page, \"Bad Gateway\""));
}
