//! What went wrong with a request, and so what to do next.

mod complaint;

use std::time::Duration;

use jiff::SignedDuration;
use reqwest::header::HeaderMap;
use serde_json::Value;

use self::complaint::Complaint;
use crate::ErrorKind;
use crate::json::text;
use crate::retry::LONGEST_RETRY_AFTER;

pub const MAX_ERROR_BYTES: usize = 64 << 10;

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

    /// Whether JSON that came with a 200 is an error. An event of another type may mean anything by `error`.
    pub fn is_error(body: &Value) -> bool {
        let said = body["error"].is_object() || !text(&body["error"]).is_empty();
        match text(&body["type"]) {
            "" => said || body["object"] == "error",
            kind => kind == "error" || (said && kind.contains("error")),
        }
    }

    /// A 200 whose body held no event.
    pub fn no_stream(body: &str) -> Self {
        let advice = "Check the provider's base URL and protocol.";
        let body = body.trim_start_matches('\u{feff}').trim();
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        if Self::is_error(&json) || Self::is_error(&json[0]) {
            Self::reported(body)
        } else if body.starts_with(['{', '[']) {
            Self::fatal(format!("answered with JSON instead of a stream: {body}"), advice)
        } else {
            Self { advice, ..Self::transient(format!("sent no stream: {}", summary(body))) }
        }
    }

    /// An error that came inside a 200.
    pub fn reported(body: &str) -> Self {
        Self::complained("reported an error".into(), &Complaint::read(None, &HeaderMap::new(), body))
    }

    /// A response whose status is an error.
    pub fn answered(status: u16, headers: &HeaderMap, body: &str) -> Self {
        Self::complained(format!("answered HTTP {status}"), &Complaint::read(Some(status), headers, body))
    }

    fn complained(mut lead: String, complaint: &Complaint) -> Self {
        let (kind, advice) = complaint.verdict();
        // Before the server's words, which may be cut off.
        if let Some(delay) = complaint.delay.filter(|&delay| delay > LONGEST_RETRY_AFTER) {
            let delay = SignedDuration::from_secs(delay.as_secs().try_into().unwrap_or(i64::MAX));
            lead += &format!(" and asks for a wait of {delay:#}");
        }
        Self { kind, cause: format!("{lead}: {}", complaint.said), advice }
    }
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
