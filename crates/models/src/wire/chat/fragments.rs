//! Puts calls together from fragments, which servers label in every way but the documented one.

use std::collections::HashMap;

use serde_json::Value;

use crate::draft::{Draft, Kind, Slot};
use crate::json::{fields, text};

/// Far above any tool's name. A name that arrives in pieces stops growing here.
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub struct Fragments {
    calls: Vec<Partial>,
    /// Places in `calls`. The latest call with an id or index has it.
    by_id: HashMap<String, usize>,
    by_index: HashMap<u64, usize>,
}

struct Partial {
    slot: Slot,
    id: String,
    index: Option<u64>,
    name: String,
    arguments: Nesting,
    /// The name came again after the arguments were whole, so more arguments are another call's.
    named_again: bool,
}

struct Fragment<'a> {
    id: &'a str,
    index: Option<u64>,
    name: &'a str,
    arguments: String,
}

impl Fragments {
    pub fn add(&mut self, given: &Value, draft: &mut Draft) {
        let arguments = match &given["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            parsed => parsed.to_string(),
        };
        let (id, name) = (text(&given["id"]), text(&given["function"]["name"]));
        let fragment = Fragment { id, index: given["index"].as_u64(), name, arguments };
        let at = match self.find(&fragment) {
            Some(at) => at,
            None if id.is_empty() && name.is_empty() && fragment.arguments.is_empty() => return,
            None => self.open(fragment.index, String::new(), draft),
        };
        let at = match self.calls.get(at) {
            Some(call) if call.is_followed_by(&fragment) => {
                let inherited = if name.is_empty() { call.name.clone() } else { String::new() };
                self.open(fragment.index, inherited, draft)
            }
            _ => at,
        };
        let Some(call) = self.calls.get_mut(at) else { return };
        if call.id.is_empty() && !id.is_empty() {
            call.id = id.to_owned();
            self.by_id.insert(id.to_owned(), at);
        }
        if call.name != name && call.name.len() < MAX_NAME_BYTES {
            call.name.push_str(rutter_core::text::head(name, MAX_NAME_BYTES));
        }
        call.named_again |= call.arguments.closed && !name.is_empty();
        call.arguments.follow(&fragment.arguments);
        draft.identify(call.slot, id, &call.name);
        draft.append(call.slot, &fragment.arguments);
        for (name, value) in fields(given) {
            if !matches!(name, "index" | "id" | "type" | "function") {
                draft.keep(call.slot, name, value);
            }
        }
    }

    /// The call that the fragment's labels point to: by its id, else its index, else the latest.
    fn find(&self, fragment: &Fragment) -> Option<usize> {
        let indexed = fragment.index.and_then(|index| self.by_index.get(&index).copied());
        let latest = self.calls.len().checked_sub(1);
        let unfinished = |at: &usize| {
            fragment.name.is_empty() && self.calls.get(*at).is_some_and(|call| !call.arguments.closed)
        };
        if fragment.id.is_empty() {
            return match fragment.index {
                Some(_) => indexed.or(latest.filter(unfinished)),
                None => latest,
            };
        }
        // Calls may share an id and differ in index, and one call may get a new id with every fragment.
        let same_id = |at: &usize| self.calls.get(*at).is_some_and(|call| call.id == fragment.id);
        let same_index = |at: &usize| {
            let index = self.calls.get(*at).and_then(|call| call.index);
            fragment.name.is_empty() || fragment.index.is_none() || index == fragment.index
        };
        let identified = self.by_id.get(fragment.id).copied().filter(same_index);
        indexed.filter(same_id).or(identified).or(indexed.filter(unfinished))
    }

    fn open(&mut self, index: Option<u64>, name: String, draft: &mut Draft) -> usize {
        let at = self.calls.len();
        self.by_index.extend(index.map(|index| (index, at)));
        self.calls.push(Partial {
            slot: draft.open(Kind::Call),
            id: String::new(),
            index,
            name,
            arguments: Nesting::default(),
            named_again: false,
        });
        at
    }
}

impl Partial {
    /// Whether a fragment with this call's labels is really the start of the next.
    fn is_followed_by(&self, fragment: &Fragment) -> bool {
        let named = !fragment.name.is_empty();
        let renamed = named && !self.name.is_empty() && fragment.name != self.name;
        let restarts = self.arguments.closed && fragment.arguments.trim_start().starts_with('{');
        // Before any arguments, a new name under the same label is the rest of the name.
        let labelled = fragment.index.is_some() || !fragment.id.is_empty();
        (renamed && (self.arguments.started || !labelled)) || (restarts && (named || self.named_again))
    }
}

/// Follows JSON as it arrives, to tell when its outer object has closed without parsing it again.
#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
    started: bool,
    closed: bool,
}

impl Nesting {
    fn follow(&mut self, more: &str) {
        self.started |= !more.is_empty();
        for byte in more.bytes() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.quoted,
                b'"' => self.quoted = !self.quoted,
                b'{' if !self.quoted => self.depth += 1,
                b'}' if !self.quoted => {
                    self.depth = self.depth.saturating_sub(1);
                    self.closed |= self.depth == 0;
                }
                _ => {}
            }
        }
    }
}
