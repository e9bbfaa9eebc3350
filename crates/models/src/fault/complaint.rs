//! Tells what a server's error means: from its codes and hints first, then its status, and last its prose.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::summary;
use crate::ErrorKind;
use crate::json::{list, text};

const NO_MONEY: &[&str] = &[
    "credit balance",
    "spend limit",
    "spending limit",
    "spending cap",
    "insufficient balance",
    "balance is insufficient",
    "insufficient credit",
    "insufficient_quota",
    "exceeded your current quota",
    "usage limit",
];
/// Whole phrases, since a single word may be the name of a parameter that was refused.
const THROTTLED: &[&str] = &[
    "rate limit reached",
    "rate limit exceeded",
    "throttlingexception",
    "throttled",
    "per min",
    "please wait",
];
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

/// With a mention of the messages: a server refuses an opaque field that it sent itself.
const UNKNOWN_FIELD: &[&str] = &[
    "extra inputs",
    "additional propert",
    "unknown field",
    "unknown parameter",
    "unrecognized",
    "is unsupported",
];

/// What to do about an error, and what to tell the user once Rutter has given up.
type Verdict = (ErrorKind, &'static str);

const PAY: Verdict = (ErrorKind::Fatal, "Check the account's credit and spending limits.");
const WRONG_KEY: Verdict =
    (ErrorKind::Fatal, "Check the API key and what it may use, or run `rutter setup`.");
const TOO_LARGE: Verdict =
    (ErrorKind::Overflow, "Start a new session, or use a model with a larger context window.");
const NO_IMAGES: Verdict = (ErrorKind::Image, "Use a model that takes images.");
const NO_REPLAY: Verdict = (ErrorKind::Reasoning, "Start a new session.");

pub struct Complaint {
    /// The server's words, to be shown.
    pub said: String,
    /// How long the server asks to be left alone.
    pub delay: Option<Duration>,
    /// For an error inside a 200, the status that it would have had, if that can be told.
    status: Option<u16>,
    /// In lower case, as `prose` is.
    codes: [String; 3],
    prose: String,
    daily_quota: bool,
    should_retry: Option<bool>,
}

impl Complaint {
    pub fn read(status: Option<u16>, headers: &HeaderMap, body: &str) -> Self {
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        let outer = json.get(0).unwrap_or(&json);
        let error = if outer["error"].is_object() { &outer["error"] } else { outer };
        let said = [&error["message"], &error["error"], &error["detail"], &error["metadata"]["raw"]];
        let said = said.map(text).into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        let said = if said.is_empty() { summary(body) } else { said };
        let prose = said.to_lowercase();
        let codes = ["code", "type", "status"].map(|name| match &error[name] {
            Value::Number(number) => number.to_string(),
            code => text(code).to_lowercase(),
        });
        let details = list(&error["details"]);
        let mut quotas = details.iter().flat_map(|detail| list(&detail["violations"]));
        let in_prose = ["try again in ", "retry in "].map(|lead| prose.split(lead).nth(1));
        let delays = details.iter().map(|detail| detail["retryDelay"].as_str()).chain(in_prose);
        Self {
            delay: retry_after(headers).or_else(|| delays.flatten().find_map(leading_duration)),
            status: status.or_else(|| codes.iter().find_map(|code| implied_status(code))),
            daily_quota: quotas.any(|quota| text(&quota["quotaId"]).contains("PerDay")),
            should_retry: header(headers, "x-should-retry").and_then(|text| text.parse().ok()),
            said,
            codes,
            prose,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let by_code = self.codes.iter().find_map(|code| self.by_code(code));
        let verdict = by_code.or_else(|| self.by_hint()).unwrap_or_else(|| self.by_status());
        match (verdict, self.should_retry) {
            ((ErrorKind::Transient { .. }, advice), Some(false)) => (ErrorKind::Fatal, advice),
            _ => verdict,
        }
    }

    /// Codes that only restate a status, such as `rate_limit_error`, say too little to be here.
    fn by_code(&self, code: &str) -> Option<Verdict> {
        Some(match code {
            "insufficient_quota" | "exceeded_current_quota_error" | "credit_balance_exhausted" => PAY,
            _ if code.starts_with("billing_") || code.ends_with("spend_limit_exceeded") => PAY,
            "context_length_exceeded" | "context_window_exceeded" | "exceed_context_size_error" => TOO_LARGE,
            "invalid_encrypted_content" => NO_REPLAY,
            _ if code.starts_with("invalid_image") || code.starts_with("image_") => NO_IMAGES,
            // With a 413, one request is over the limit on its own, and waiting cannot help.
            "rate_limit_exceeded" | "slow_down" | "throttlingexception" if self.status != Some(413) => {
                self.wait()
            }
            _ => return None,
        })
    }

    fn by_hint(&self) -> Option<Verdict> {
        if self.daily_quota {
            let advice = "The daily quota is used up: wait for tomorrow, or use another model.";
            return Some((ErrorKind::Fatal, advice));
        }
        let delayed = self.delay.is_some() && matches!(self.status, Some(429 | 500..) | None);
        (delayed || self.should_retry == Some(true)).then(|| self.wait())
    }

    /// Prose counts only where a status has more than one meaning.
    fn by_status(&self) -> Verdict {
        let refused = matches!(self.status, Some(400 | 413 | 415 | 422));
        match self.status {
            Some(402) => PAY,
            Some(400 | 403 | 429) | None if self.says(NO_MONEY) => PAY,
            Some(429) if self.says(&["monthly"]) && !self.says(THROTTLED) => PAY,
            Some(401 | 403) => WRONG_KEY,
            Some(407) => (ErrorKind::Fatal, "Check the user name and password in the proxy's URL."),
            Some(408 | 409 | 425 | 429) => self.wait(),
            Some(400 | 500..) | None if self.says(THROTTLED) => self.wait(),
            _ if self.says(OVERFLOW) => TOO_LARGE,
            _ if self.says(&["image input", "multimodal"]) || (refused && self.says(&["image"])) => NO_IMAGES,
            Some(400 | 404 | 422) if self.says(BAD_REASONING) => NO_REPLAY,
            Some(400 | 422) if self.says(UNKNOWN_FIELD) && self.says(&["messages"]) => NO_REPLAY,
            Some(413) => TOO_LARGE,
            Some(400 | 422 | 500) | None
                if self.says(SUBJECTS) && self.says(EXCESSES) && !self.says(NOT_OVERFLOW) =>
            {
                TOO_LARGE
            }
            Some(404 | 405 | 501) => {
                (ErrorKind::Fatal, "Check the model's name, the base URL and the protocol.")
            }
            Some(500..) | None => self.wait(),
            _ if self.says(&["api key", "api_key"]) => WRONG_KEY,
            _ => {
                (if refused { ErrorKind::Rejected } else { ErrorKind::Fatal }, "Check the model's settings.")
            }
        }
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.prose.contains(phrase))
    }

    fn wait(&self) -> Verdict {
        (ErrorKind::Transient { retry_after: self.delay }, "Try again later.")
    }
}

fn implied_status(code: &str) -> Option<u16> {
    let named = [
        ("invalid_api_key", 401),
        ("invalid_", 400),
        ("authentication_", 401),
        ("permission_", 403),
        ("not_found", 404),
        ("request_too_large", 413),
        ("rate_limit", 429),
    ];
    let number = code.parse().ok().filter(|status| (400..600).contains(status));
    number.or_else(|| named.into_iter().find(|(name, _)| code.contains(name)).map(|(_, status)| status))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str, unit| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |text| {
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Duration::try_from(date.duration_since(Timestamp::now())).ok()
    };
    let millis = header(headers, "retry-after-ms").and_then(|text| seconds(text, 0.001));
    millis.or_else(|| {
        header(headers, "retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)))
    })
}

/// The duration that text such as `1.5s. Visit…` or `20 seconds` starts with.
fn leading_duration(text: &str) -> Option<Duration> {
    let words: Vec<_> = text.split_whitespace().take(2).collect();
    let mut starts = (1..=2).filter_map(|length| Some(words.get(..length)?.join(" ")));
    let duration =
        starts.find_map(|start| start.trim_end_matches(['.', ',']).parse::<SignedDuration>().ok())?;
    duration.try_into().ok()
}
