//! The tools that the desktop offers, and what a call to each asks of the system.

use std::path::PathBuf;

use rutter_core::text::{one_line, printable};
use rutter_protocol::{Binary, Capability};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::opening::{self, Document, WebAddress};

const TIMEOUT_MS: u64 = 30_000;
const MAX_TITLE_CHARS: usize = 100;
const MAX_BODY_CHARS: usize = 1000;

#[derive(Debug)]
pub enum Action {
    Notify { title: String, body: String },
    ReadClipboard,
    WriteClipboard(String),
    OpenUrl(WebAddress),
    OpenFile(Document),
}

/// What the model is told: that it was done, or why not.
pub type Outcome = Result<String, String>;

/// What a call that succeeded sends back.
pub struct Report {
    pub text: String,
    pub images: Vec<Binary>,
}

impl From<String> for Report {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new() }
    }
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Call {
    Notify { title: String, body: String },
    ReadClipboard {},
    WriteClipboard { text: String },
    OpenUrl { url: String },
    OpenFile { path: PathBuf },
}

/// A remote Host's paths mean nothing here, so it may open no file.
pub fn offer(host_is_local: bool) -> Vec<Capability> {
    let notify = tool("notify", "Show a desktop notification to the user.", &["title", "body"]);
    let mut tools = vec![
        Capability { needs_approval: false, ..notify },
        tool("read_clipboard", "Read the text on the user's clipboard.", &[]),
        tool("write_clipboard", "Copy text to the user's clipboard.", &["text"]),
        tool("open_url", "Open an http or https address in the user's browser.", &["url"]),
    ];
    let about = format!("Open a file for the user to view, by its absolute path: {}.", opening::extensions());
    tools.extend(host_is_local.then(|| tool("open_file", &about, &["path"])));
    tools
}

fn tool(name: &str, description: &str, strings: &[&str]) -> Capability {
    let properties: Map<_, _> =
        strings.iter().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
    Capability {
        name: name.into(),
        description: description.into(),
        parameters: json!({
            "type": "object", "properties": properties, "required": strings, "additionalProperties": false,
        }),
        needs_approval: true,
        timeout_ms: TIMEOUT_MS,
    }
}

impl Action {
    pub fn of(name: &str, arguments: Value) -> Result<Self, String> {
        let call = serde_json::from_value(json!({"name": name, "arguments": arguments}));
        Ok(match call.map_err(|error| format!("invalid arguments: {error}"))? {
            Call::Notify { title, body } => Self::Notify {
                title: one_line(&title, MAX_TITLE_CHARS),
                body: printable(&body).chars().take(MAX_BODY_CHARS).collect(),
            },
            Call::ReadClipboard {} => Self::ReadClipboard,
            Call::WriteClipboard { text } if text.contains('\0') => {
                return Err("the clipboard cannot hold a NUL character".into());
            }
            Call::WriteClipboard { text } => Self::WriteClipboard(text),
            Call::OpenUrl { url } => Self::OpenUrl(WebAddress::parse(&url)?),
            Call::OpenFile { path } => Self::OpenFile(Document::at(&path)?),
        })
    }
}
