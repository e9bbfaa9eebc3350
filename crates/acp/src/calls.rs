//! A tool call as an editor shows it.

use std::path::{Path, PathBuf};

use rutter_core::{CallId, CallStatus, Output, Probe, text};
use rutter_protocol::view;
use serde_json::{Value, json};

pub const TITLE_CHARS: usize = 120;
/// Every update replaces a call's content, so only the end of its output is sent while it runs.
const LIVE_BYTES: usize = 8 << 10;
const MAX_DIFF_BYTES: usize = 1 << 20;

pub struct Call {
    id: CallId,
    name: String,
    title: String,
    arguments: Value,
    path: Option<PathBuf>,
    diff: Option<Value>,
    printed: String,
}

impl Call {
    pub fn new(id: &CallId, name: &str, written: &str, workspace: &Path) -> Self {
        let arguments = serde_json::from_str(written).unwrap_or_else(|_| Value::from(written));
        let on_files = matches!(name, "Read" | "Write" | "Edit" | "Glob" | "Grep");
        let path = arguments["path"].as_str().filter(|path| on_files && !path.starts_with('~'));
        let path = path.map(|path| workspace.join(path));
        let replacement = arguments["old_string"].as_str().zip(arguments["new_string"].as_str());
        let diff = path.as_deref().zip(replacement).and_then(|(path, (old, new))| diff(path, Some(old), new));
        // Arguments with no subject among them are left to `rawInput`.
        let has_subject = view::call_subject(written) != text::printable(written);
        let title = view::call_line(name, if has_subject { written } else { "" }, TITLE_CHARS);
        Self { id: id.clone(), name: name.into(), title, arguments, path, diff, printed: String::new() }
    }

    pub fn kind(&self) -> &'static str {
        match self.name.as_str() {
            "Read" => "read",
            "Write" | "Edit" | "graph_apply" => "edit",
            "Glob" | "Grep" | "History" | "tool_search" => "search",
            "Bash" | "Job" | "Python" | "exec" => "execute",
            "WebFetch" => "fetch",
            "Tasks" => "think",
            _ => "other",
        }
    }

    /// Its diff needs the file's old content.
    pub fn replaces_file(&self) -> bool {
        self.name == "Write"
    }

    pub fn proposed(&self) -> Value {
        let line = self.arguments["offset"].as_u64().and_then(|line| u32::try_from(line).ok());
        let locations = self.path.iter().map(|path| json!({"path": path, "line": line}));
        json!({
            "sessionUpdate": "tool_call",
            "toolCallId": self.id,
            "title": self.title,
            "kind": self.kind(),
            "status": "pending",
            "locations": locations.collect::<Vec<_>>(),
            "content": self.diff.as_slice(),
            "rawInput": self.arguments,
        })
    }

    pub fn started(&mut self, probe: Option<&Probe>, old: Option<&[u8]>) -> Value {
        let old = old.and_then(|bytes| str::from_utf8(bytes).ok());
        // No old text would say that the file is new.
        if let Some(probe) = probe.filter(|probe| probe.before.is_some() == old.is_some())
            && let Some(new) = self.arguments["content"].as_str()
        {
            self.diff = diff(self.path.as_deref().unwrap_or(probe.path.as_ref()), old, new);
        }
        self.update("in_progress", self.diff.as_slice())
    }

    pub fn printed(&mut self, more: &str) -> Value {
        self.printed.push_str(more);
        self.printed = text::tail(&self.printed, LIVE_BYTES).into();
        self.update("in_progress", &[verbatim(&self.printed)])
    }

    pub fn ended(mut self, output: &Output, images: impl Iterator<Item = Value>) -> Value {
        let succeeded = output.status == CallStatus::Ok;
        let result = self.diff.take().filter(|_| succeeded).unwrap_or_else(|| verbatim(&output.text));
        let images = images.map(|image| json!({"type": "content", "content": image}));
        let content: Vec<_> = [result].into_iter().chain(images).collect();
        self.update(if succeeded { "completed" } else { "failed" }, &content)
    }

    /// With the title and kind, which a request for permission may have replaced.
    fn update(&self, status: &str, content: &[Value]) -> Value {
        json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": self.id,
            "title": self.title,
            "kind": self.kind(),
            "status": status,
            "content": content,
        })
    }
}

fn diff(path: &Path, old: Option<&str>, new: &str) -> Option<Value> {
    let fits = old.map_or(0, str::len).max(new.len()) <= MAX_DIFF_BYTES;
    fits.then(|| json!({"type": "diff", "path": path, "oldText": old, "newText": new}))
}

/// Editors read text as Markdown, so it goes inside a fence that it cannot close.
pub fn verbatim(words: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": view::fenced(words)}})
}
