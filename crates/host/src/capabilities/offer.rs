//! What a client may offer: only what every provider takes, so that no offer makes a session unsendable.

use std::collections::HashSet;
use std::sync::Arc;

use jsonschema::Validator;
use rutter_core::text::one_line;
use rutter_core::{CLIENT_TOOL_PREFIX, ToolSpec};
use rutter_protocol::Capability;
use serde_json::Value;

const MAX_TOOLS: usize = 32;
const MAX_NAME_BYTES: usize = 48;
const MAX_DESCRIPTION_BYTES: usize = 4096;
const MAX_SCHEMA_BYTES: usize = 8 << 10;
const MAX_TIMEOUT_MS: u64 = 600_000;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
const ROOT_KEYWORDS: [&str; 4] = ["type", "properties", "required", "additionalProperties"];

pub(super) struct Offer {
    pub capability: Capability,
    pub spec: ToolSpec,
    validator: Validator,
}

impl Offer {
    pub fn admit(tools: Vec<Capability>) -> Result<Vec<Arc<Self>>, String> {
        if tools.len() > MAX_TOOLS {
            return Err(format!("an offer may have {MAX_TOOLS} tools at most"));
        }
        let mut names = HashSet::new();
        let admit = |tool: Capability| {
            let name = one_line(&tool.name, 64);
            let offer = if names.insert(tool.name.clone()) {
                Self::new(tool)
            } else {
                Err("it is there twice".into())
            };
            offer.map(Arc::new).map_err(|why| format!("cannot offer {name:?}: {why}"))
        };
        tools.into_iter().map(admit).collect()
    }

    fn new(capability: Capability) -> Result<Self, String> {
        let Capability { name, description, parameters, timeout_ms, .. } = &capability;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a name has 1 to {MAX_NAME_BYTES} letters, digits, '-' or '_'"));
        }
        if description.trim().is_empty() || description.len() > MAX_DESCRIPTION_BYTES {
            return Err(format!("a description has 1 to {MAX_DESCRIPTION_BYTES} bytes"));
        }
        if !(1..=MAX_TIMEOUT_MS).contains(timeout_ms) {
            return Err(format!("timeout_ms must be from 1 to {MAX_TIMEOUT_MS}"));
        }
        let validator = compile(parameters)?;
        let name = format!("{CLIENT_TOOL_PREFIX}{name}");
        let spec = ToolSpec { name, description: description.clone(), parameters: parameters.clone() };
        Ok(Self { capability, spec, validator })
    }

    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        if arguments.to_string().len() > MAX_ARGUMENT_BYTES {
            return Err(format!("they are over {MAX_ARGUMENT_BYTES} bytes"));
        }
        let checked = self.validator.validate(arguments);
        checked.map_err(|problem| one_line(&format!("{} {problem}", problem.instance_path()), 300))
    }
}

fn compile(schema: &Value) -> Result<Validator, String> {
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(format!("its schema is over {MAX_SCHEMA_BYTES} bytes"));
    }
    let is_plain =
        schema.as_object().is_some_and(|root| root.keys().all(|key| ROOT_KEYWORDS.contains(&&**key)));
    if !is_plain || schema["type"] != "object" || !schema["properties"].is_object() {
        return Err(format!(
            "its schema must be of type object, with properties, and hold no more than {}",
            ROOT_KEYWORDS.join(", ")
        ));
    }
    if has_reference(schema) {
        return Err("its schema may have no key that starts with `$`; write references out".into());
    }
    jsonschema::validator_for(schema)
        .map_err(|error| one_line(&format!("its schema is invalid: {error}"), 300))
}

/// A reference may lead in a circle, or off this machine.
fn has_reference(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            fields.iter().any(|(key, inner)| key.starts_with('$') || has_reference(inner))
        }
        Value::Array(items) => items.iter().any(has_reference),
        _ => false,
    }
}
