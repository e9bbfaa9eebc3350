//! Tells from a status and a server's own words what went wrong, and so what to do next.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::ErrorKind;
use crate::json::{list, text};

pub const MAX_ERROR_BYTES: usize = 64 << 10;

const NO_MONEY: &[&str] = &[
    "insufficient_quota",
    "credit_balance",
    "credit balance",
    "spend_limit",
    "spend limit",
    "spending limit",
    "spending cap",
    "billing_",
    "insufficient balance",
    "insufficient credit",
    "usage limit",
    "monthly",
];
const THROTTLED: &[&str] = &["rate_limit", "rate limit", "throttl", "slow_down", "per min", "please wait"];
const OVERFLOW: &[&str] = &[
    "context_length",
    "context length",
    "context window",
    "context_window",
    "context size",
    "context_size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "max_model_len",
    "maximum model length",
    "input token count",
    "request_too_large",
];
/// Overflow in unfamiliar words: a request is refused with one word from each of these.
const SUBJECTS: &[&str] = &["token", "prompt", "context", "conversation", "input length", "message length"];
const EXCESSES: &[&str] =
    &["exceed", "too long", "too large", "too many", "longer than", "reduce", "overflow"];
const NOT_OVERFLOW: &[&str] =
    &["max_tokens", "max_output", "max_completion", "cache_key", "deadline", "quota"];
const BAD_REASONING: &[&str] = &[
    "signature",
    "encrypted_content",
    "encrypted content",
    "thinking block",
    "`thinking`",
    "redacted_thinking",
    "reasoning_content",
    "reasoning_details",
    "reasoning item",
    "'reasoning'",
    "'rs_",
];

/// A failure whose text may still hold a secret. It reads as a sentence after the server's name.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub kind: ErrorKind,
    pub cause: String,
    pub advice: &'static str,
}

impl Fault {
    pub fn fatal(cause: impl Into<String>, advice: &'static str) -> Self {
        Self { kind: ErrorKind::Fatal, cause: cause.into(), advice }
    }

    pub fn transient(cause: impl Into<String>) -> Self {
        let kind = ErrorKind::Transient { retry_after: None };
        Self { kind, cause: cause.into(), advice: "Try again later." }
    }

    pub fn silent(patience: Duration) -> Self {
        let fault = Self::transient(format!("was silent for {patience:?}"));
        Self { advice: "If the model is just slow, raise the provider's idle timeout.", ..fault }
    }

    pub fn runaway(limit: &str) -> Self {
        Self::fatal(
            format!("sent a reply of more than {limit}"),
            "Ask for less at once, or use another model.",
        )
    }

    /// Whether JSON that came with a 200 is an error.
    pub fn is_error(body: &Value) -> bool {
        let said = body["error"].is_object() || !text(&body["error"]).is_empty();
        said || body["type"] == "error" || body["object"] == "error"
    }

    /// A 200 whose body held no event.
    pub fn no_stream(body: &str) -> Self {
        let advice = "Check the provider's base URL and protocol.";
        let body = body.trim_start_matches('\u{feff}').trim();
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        if Self::is_error(&json) || Self::is_error(&json[0]) {
            Self::answered(None, body)
        } else if body.starts_with(['{', '[']) {
            Self::fatal(format!("answered with JSON instead of a stream: {body}"), advice)
        } else {
            Self { advice, ..Self::transient(format!("sent no stream: {}", summary(body))) }
        }
    }

    /// An error in the server's words. `status` is `None` if it came inside a 200.
    pub fn answered(status: Option<u16>, body: &str) -> Self {
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        let outer = json.get(0).unwrap_or(&json);
        let error = if outer["error"].is_object() { &outer["error"] } else { outer };
        let said = [&error["message"], &error["error"], &error["detail"], &error["metadata"]["raw"]];
        let said = said.map(text).into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        let said = if said.is_empty() { summary(body) } else { said };
        let codes = [&error["code"], &error["type"], &error["status"]].map(text).join(" ");
        let words = format!("{codes} {said}").to_lowercase();

        let cause = match status {
            Some(status) => format!("answered HTTP {status}: {said}"),
            None => format!("reported an error: {said}"),
        };
        let status = status.or_else(|| implied_status(error, &words));
        let details = list(&error["details"]);
        let mut quotas = details.iter().flat_map(|detail| list(&detail["violations"]));
        if quotas.any(|quota| text(&quota["quotaId"]).contains("PerDay")) {
            return Self::fatal(
                cause,
                "The daily quota is used up: wait for tomorrow, or use another model.",
            );
        }
        let (mut kind, advice) = classify(status, &words);
        if let ErrorKind::Transient { retry_after } = &mut kind {
            let in_words = ["try again in ", "retry in "].map(|lead| words.split(lead).nth(1));
            let delays = details.iter().map(|detail| detail["retryDelay"].as_str()).chain(in_words);
            *retry_after = delays.flatten().find_map(leading_duration);
        }
        Self { kind, cause, advice }
    }

    /// Lets the headers of an error response overrule its words.
    pub fn heeding(mut self, headers: &HeaderMap) -> Self {
        let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
        let seconds = |text: &str, unit| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
        let until = |text| {
            let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            Duration::try_from(date.duration_since(Timestamp::now())).ok()
        };
        let told = (header("retry-after-ms").and_then(|text| seconds(text, 0.001)))
            .or_else(|| header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text))));
        self.kind = match (self.kind, header("x-should-retry")) {
            (ErrorKind::Transient { .. }, Some("false")) => ErrorKind::Fatal,
            (ErrorKind::Transient { retry_after }, _) => {
                ErrorKind::Transient { retry_after: told.or(retry_after) }
            }
            (ErrorKind::Fatal, Some("true")) => ErrorKind::Transient { retry_after: told },
            (kind, _) => kind,
        };
        self
    }
}

fn classify(status: Option<u16>, words: &str) -> (ErrorKind, &'static str) {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let transient = (ErrorKind::Transient { retry_after: None }, "Try again later.");
    let overflow = (ErrorKind::Overflow, "Start a new session, or use a model with a larger context window.");
    let image = (ErrorKind::Image, "Use a model that takes images.");
    let refused = matches!(status, Some(400 | 413 | 415 | 422));
    match status {
        _ if status == Some(402) || says(NO_MONEY) => {
            (ErrorKind::Fatal, "Check the account's credit and spending limits.")
        }
        Some(401 | 403) => {
            (ErrorKind::Fatal, "Check the API key and what it may use, or run `rutter setup`.")
        }
        Some(407) => (ErrorKind::Fatal, "Check the user name and password in the proxy's URL."),
        Some(429) => transient,
        _ if says(THROTTLED) && status != Some(413) => transient,
        _ if says(OVERFLOW) => overflow,
        _ if says(&["image input", "multimodal"]) || (refused && says(&["image"])) => image,
        Some(400 | 404 | 422) if says(BAD_REASONING) => (ErrorKind::Reasoning, "Start a new session."),
        Some(413) => overflow,
        Some(400 | 422 | 500) | None if says(SUBJECTS) && says(EXCESSES) && !says(NOT_OVERFLOW) => overflow,
        Some(404 | 405 | 501) => (ErrorKind::Fatal, "Check the model's name, the base URL and the protocol."),
        Some(408 | 409 | 425 | 500..) | None => transient,
        _ if says(&["api key", "api_key"]) => (ErrorKind::Fatal, "Check the API key, or run `rutter setup`."),
        Some(_) => (ErrorKind::Fatal, "Check the model's settings."),
    }
}

/// The status that an error inside a 200 would have had.
fn implied_status(error: &Value, words: &str) -> Option<u16> {
    let number = |code: &Value| u16::try_from(code.as_u64()?).ok();
    let given = [&error["code"], &error["status"]].into_iter().filter_map(|code| {
        number(code).or_else(|| text(code).parse().ok()).filter(|status| (400..600).contains(status))
    });
    let named = [("invalid_", 400), ("authentication_", 401), ("permission_", 403), ("not_found", 404)];
    given.chain(named.into_iter().filter(|(name, _)| words.contains(name)).map(|(_, status)| status)).next()
}

/// The duration that text such as `1.5s. Visit…` or `20 seconds` starts with.
fn leading_duration(text: &str) -> Option<Duration> {
    let words: Vec<_> = text.split_whitespace().take(2).collect();
    let mut starts = (1..=2).filter_map(|length| Some(words.get(..length)?.join(" ")));
    let duration =
        starts.find_map(|start| start.trim_end_matches(['.', ',']).parse::<SignedDuration>().ok())?;
    duration.try_into().ok()
}

/// A body that is no JSON error. Of a gateway's page only the title is worth showing.
fn summary(body: &str) -> String {
    let title = body.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    match (title, body.trim()) {
        (Some((title, _)), _) => format!("a web page, \"{}\"", title.trim()),
        (None, "" | "null") => "no reason given".into(),
        (None, body) if body.starts_with('<') => "a web page".into(),
        (None, body) => body.into(),
    }
}

#[cfg(test)]
mod tests;
