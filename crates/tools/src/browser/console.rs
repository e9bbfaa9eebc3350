//! What the pages have logged, for the model to read.

use std::collections::VecDeque;

use serde_json::Value;

use super::outline::{quoted, text};

const MAX_ENTRIES: usize = 500;
const MAX_ENTRY_CHARS: usize = 2_000;

#[derive(Default)]
pub struct Console {
    entries: VecDeque<String>,
    dropped: usize,
    /// Errors that no result has mentioned yet.
    pub new_errors: usize,
}

impl Console {
    /// Other events than a console's are passed over.
    pub fn hear(&mut self, tab: usize, method: &str, event: &Value) {
        let (level, message, url) = match method {
            "Runtime.consoleAPICalled" => {
                let words: Vec<_> = event["args"].as_array().into_iter().flatten().map(shown).collect();
                (text(&event["type"]), words.join(" "), "")
            }
            "Runtime.exceptionThrown" => {
                let details = &event["exceptionDetails"];
                ("error", format!("{} {}", text(&details["text"]), shown(&details["exception"])), "")
            }
            "Log.entryAdded" => {
                let entry = &event["entry"];
                (text(&entry["level"]), text(&entry["text"]).into(), text(&entry["url"]))
            }
            _ => return,
        };
        // The first is advice to the page's author, and the second is Chromium's own request.
        if level == "verbose" || url.ends_with("/favicon.ico") {
            return;
        }
        self.new_errors += usize::from(level == "error");
        let message = quoted(&format!("{message} {url}"), MAX_ENTRY_CHARS);
        self.add(format!("tab {tab} {level}: {message}"));
    }

    pub fn add(&mut self, entry: String) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.entries.push_back(entry);
    }

    /// The `last` entries, or as many as fit in `room` bytes. They stay, so reading can be repeated.
    pub fn read(&mut self, last: usize, mut room: usize) -> String {
        self.new_errors = 0;
        let fits = |entry: &&String| room.checked_sub(entry.len() + 1).map(|left| room = left).is_some();
        let first = self.entries.len() - self.entries.iter().rev().take(last).take_while(fits).count();
        let lead = match self.dropped + first {
            0 if self.entries.is_empty() => Some("The console is empty.".into()),
            0 => None,
            earlier => Some(format!("[{earlier} earlier messages are left out]")),
        };
        lead.into_iter().chain(self.entries.range(first..).cloned()).collect::<Vec<_>>().join("\n")
    }
}

/// A JavaScript value, with the first level of a plain object or an array.
fn shown(object: &Value) -> String {
    let properties = object["preview"]["properties"].as_array().into_iter().flatten();
    let listed = |show: fn(&Value) -> String| {
        let more = (object["preview"]["overflow"] == true).then(|| "…".into());
        properties.map(show).chain(more).collect::<Vec<_>>().join(", ")
    };
    match (object.get("value"), text(&object["subtype"])) {
        (Some(Value::String(string)), _) => string.clone(),
        (Some(value), _) => value.to_string(),
        (None, "array") => format!("[{}]", listed(|it| text(&it["value"]).into())),
        (None, "") if object["preview"].is_object() => {
            format!("{{{}}}", listed(|it| format!("{}: {}", text(&it["name"]), text(&it["value"]))))
        }
        _ => object["description"].as_str().unwrap_or(text(&object["type"])).into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flood_leaves_the_latest_and_a_count() {
        let mut console = Console::default();
        for number in 0..1_000 {
            console.hear(1, "Runtime.consoleAPICalled", &json!({"type": "log", "args": [{"value": number}]}));
        }
        assert_eq!(console.entries.len(), MAX_ENTRIES);
        assert_eq!(
            console.read(9, 40),
            "[998 earlier messages are left out]\ntab 1 log: \"998\"\ntab 1 log: \"999\""
        );
    }
}
