//! Everything of a request before its first message, and so which tools the model is shown.

use std::collections::HashMap;

use rutter_core::ToolSpec;
use serde_json::{Map, Value, json};

use crate::settings::{Quirk, Settings};
use crate::wire::Wire;

/// Fields that servers refuse in a request without tools. A user's `extra_body` may hold any of them.
const ABOUT_TOOLS: [&str; 5] = ["tools", "tool_choice", "parallel_tool_calls", "toolConfig", "tool_config"];

pub struct Head {
    wire: &'static dyn Wire,
    fields: Map<String, Value>,
    fixed: Vec<ToolSpec>,
    loads_tools: bool,
    /// The tools that results in the conversation have loaded, as they were first defined.
    loaded: Vec<ToolSpec>,
    /// What the model was last told of each fixed or loaded tool.
    known: HashMap<String, ToolSpec>,
}

impl Head {
    pub fn new(wire: &'static dyn Wire, settings: &Settings, fixed: &[ToolSpec]) -> Self {
        Self {
            wire,
            fields: settings.fields.clone(),
            fixed: fixed.to_vec(),
            loads_tools: settings.quirks.contains(&Quirk::LoadsTools) && !fixed.is_empty(),
            loaded: Vec::new(),
            known: fixed.iter().map(|spec| (spec.name.clone(), spec.clone())).collect(),
        }
    }

    /// Those of a result's finds that the provider is to load there. A name is loaded once, and replacing its
    /// definition would change the past, so a new definition goes into the result's `text`.
    pub fn load(&mut self, found: &[ToolSpec], text: &mut String) -> Vec<ToolSpec> {
        let mut fresh = Vec::new();
        for spec in found.iter().filter(|_| self.loads_tools) {
            match self.known.insert(spec.name.clone(), spec.clone()) {
                None => fresh.push(spec.clone()),
                Some(old) if old != *spec => {
                    text.push_str(&format!("\nA changed definition: {}", json!(spec)))
                }
                Some(_) => {}
            }
        }
        self.loaded.extend_from_slice(&fresh);
        fresh
    }

    /// Ends in the opening bracket of the messages. A `callable` tool that no result loads follows the fixed
    /// ones: the provider cannot load tools, or a compaction has removed the step that found it.
    pub fn bytes(&self, callable: &[ToolSpec]) -> Vec<u8> {
        let unloaded = callable.iter().filter(|spec| !self.known.contains_key(&spec.name));
        let shown: Vec<_> = self.fixed.iter().chain(unloaded).cloned().collect();
        let mut fields = self.fields.clone();
        if shown.is_empty() {
            fields.retain(|name, _| !ABOUT_TOOLS.contains(&name.as_str()));
        } else {
            let mut tools = self.wire.tools(&shown);
            if let Some(tools) = tools.as_array_mut().filter(|_| self.loads_tools) {
                tools.extend(self.wire.deferred_tools(&self.loaded));
            }
            fields.insert("tools".into(), tools);
        }
        fields.shift_remove(self.wire.messages_field());
        fields.insert(self.wire.messages_field().into(), json!([]));
        let mut bytes = Value::Object(fields).to_string().into_bytes();
        bytes.truncate(bytes.len() - "]}".len());
        bytes
    }
}
