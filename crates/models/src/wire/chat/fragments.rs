//! Puts calls together from fragments, which servers label in every way but the documented one.
//!
//! 1. A fragment belongs to the latest call that has its labels (id and index, as far as it gives them).
//!    Failing that, one with no name continues the call with its id, or an unfinished one.
//!    Any other opens a call.
//! 2. Another name, or a name and a second object, opens the next call under the same labels.
//! 3. But a second object for the very same call replaces a lone `{}`, and is dropped if it is a repeat.

use serde_json::{Value, json};

use crate::draft::{Draft, Kind, Slot};
use crate::json::{fields, text};

/// Far above any tool's name. A name that arrives in pieces stops growing here.
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub struct Fragments {
    calls: Vec<Partial>,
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
        let mut fragment = Fragment { id, index: given["index"].as_u64(), name, arguments };
        let mut at = match self.find(&fragment) {
            Some(at) => at,
            None if id.is_empty() && name.is_empty() && fragment.arguments.is_empty() => return,
            None => self.open(fragment.index, String::new(), draft),
        };
        let Some(call) = self.calls.get_mut(at) else { return };
        match call.effect_of(&fragment, draft) {
            Effect::Continues => {}
            Effect::Repeats => fragment.arguments.clear(),
            Effect::Replaces => {
                call.arguments = Nesting::default();
                draft.restart(call.slot);
            }
            Effect::Follows => {
                let inherited = if name.is_empty() { call.name.clone() } else { String::new() };
                at = self.open(fragment.index, inherited, draft);
            }
        }
        let Some(call) = self.calls.get_mut(at) else { return };
        call.take(&fragment, draft);
        for (name, value) in fields(given) {
            if !matches!(name, "index" | "id" | "type" | "function") {
                draft.keep(call.slot, name, value);
            }
        }
    }

    fn find(&self, &Fragment { id, index, name, .. }: &Fragment) -> Option<usize> {
        let latest = |fits: &dyn Fn(&Partial) -> bool| self.calls.iter().rposition(fits);
        let labelled =
            latest(&|call| (id.is_empty() || call.id == id) && (index.is_none() || call.index == index));
        // One label or the other may change with every fragment.
        let continued = |call: &Partial| match id {
            "" => !call.arguments.closed,
            _ => call.id == id || (!call.arguments.closed && index.is_some() && call.index == index),
        };
        labelled.or_else(|| latest(&|call| name.is_empty() && continued(call)))
    }

    fn open(&mut self, index: Option<u64>, name: String, draft: &mut Draft) -> usize {
        let (slot, arguments) = (draft.open(Kind::Call), Nesting::default());
        self.calls.push(Partial { slot, id: String::new(), index, name, arguments, named_again: false });
        self.calls.len() - 1
    }
}

/// What a fragment does to the call that its labels point to.
enum Effect {
    Continues,
    Repeats,
    Replaces,
    /// It starts the next call.
    Follows,
}

impl Partial {
    fn effect_of(&self, fragment: &Fragment, draft: &Draft) -> Effect {
        let so_far = draft.text(self.slot);
        let renamed = !fragment.name.is_empty() && !self.name.is_empty() && fragment.name != self.name;
        // Before any arguments, a new name under the same label is the rest of the name.
        let labelled = fragment.index.is_some() || !fragment.id.is_empty();
        if renamed && !(labelled && so_far.is_empty()) {
            return Effect::Follows;
        }
        if !self.arguments.closed || !fragment.arguments.trim_start().starts_with('{') {
            return Effect::Continues;
        }
        let named = !fragment.name.is_empty() || self.named_again;
        let same_call = !fragment.id.is_empty() || !named;
        let parsed = |text| serde_json::from_str::<Value>(text).ok();
        match parsed(so_far).filter(|_| same_call) {
            Some(whole) if whole == json!({}) => Effect::Replaces,
            whole @ Some(_) if whole == parsed(&fragment.arguments) => Effect::Repeats,
            _ if named => Effect::Follows,
            _ => Effect::Continues,
        }
    }

    fn take(&mut self, Fragment { id, name, arguments, .. }: &Fragment, draft: &mut Draft) {
        if self.id.is_empty() {
            self.id.push_str(id);
        }
        if self.name != *name && self.name.len() < MAX_NAME_BYTES {
            self.name.push_str(rutter_core::text::head(name, MAX_NAME_BYTES));
        }
        self.named_again |= self.arguments.closed && !name.is_empty();
        self.arguments.follow(arguments);
        draft.identify(self.slot, id, &self.name);
        draft.append(self.slot, arguments);
    }
}

/// Follows JSON as it arrives, to tell when its outer object has closed without parsing it again.
#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
    closed: bool,
}

impl Nesting {
    fn follow(&mut self, more: &str) {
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
