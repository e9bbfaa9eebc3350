//! What a server offers, in a form that every provider takes.

use std::collections::HashSet;
use std::sync::Arc;

use rutter_core::ToolSpec;
use rutter_core::text::{clip, head, one_line};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::{McpError, Nobody, Prompt};

const MAX_ITEMS: usize = 2000;
const MAX_PAGES: usize = 200;
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 4096;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_COMPLAINTS: usize = 4;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// By name.
    pub tools: Vec<Arc<Offer>>,
    pub prompts: Vec<Prompt>,
    /// How many tools were over a limit.
    pub left_out: usize,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub spec: ToolSpec,
    pub(crate) action: Action,
    pub(crate) read_only: bool,
    /// As the server wrote it.
    schema: Value,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Call(String),
    ListResources,
    ReadResource,
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Gathers the pages of a list, until it has more than [`MAX_ITEMS`].
pub(crate) async fn gather(
    link: &Link,
    method: &str,
    key: &str,
    cancel: &CancellationToken,
) -> Result<Vec<Value>, McpError> {
    let (mut items, mut params) = (Vec::new(), json!({}));
    for _ in 0..MAX_PAGES {
        let page = link.request(method, params, &Nobody, cancel).await?;
        items.extend_from_slice(list(&page[key]));
        params = json!({"cursor": page["nextCursor"]});
        if text(&page["nextCursor"]).is_empty() || items.len() > MAX_ITEMS {
            break;
        }
    }
    Ok(items)
}

impl Listing {
    pub(crate) async fn fetch(server: &str, link: &Link) -> Result<Self, McpError> {
        let offered = link.service.peer_info().map(|info| json!(info.capabilities)).unwrap_or_default();
        let (mut tools, mut prompts) = (Vec::new(), Vec::new());
        if offered["tools"].is_object() {
            tools = gather(link, "tools/list", "tools", &link.stop).await?;
        }
        // A server that fails at this still has its tools.
        if offered["prompts"].is_object() {
            prompts = gather(link, "prompts/list", "prompts", &link.stop).await.unwrap_or_default();
        }
        let mut listing = Self::of(server, &tools, offered["resources"].is_object());
        listing.prompts = prompts.iter().take(MAX_ITEMS).map(Prompt::from).collect();
        listing.prompts.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(listing)
    }

    pub(crate) fn of(server: &str, listed: &[Value], has_resources: bool) -> Self {
        let offer = |name: &str, description: &str, schema: Value, action, read_only| {
            let description = clip(description, MAX_DESCRIPTION_BYTES).into_owned();
            let spec = ToolSpec { name: alias(server, name), description, parameters: plain_root(&schema) };
            Arc::new(Offer { spec, action, read_only, schema })
        };
        let fitting = listed.iter().filter(|tool| tool["inputSchema"].to_string().len() <= MAX_SCHEMA_BYTES);
        let offers = fitting.take(MAX_ITEMS).map(|tool| {
            let (name, read_only) = (text(&tool["name"]), tool["annotations"]["readOnlyHint"] == true);
            let description = tool["description"].as_str().or(tool["title"].as_str()).unwrap_or(name);
            offer(name, description, tool["inputSchema"].clone(), Action::Call(name.into()), read_only)
        });
        let mut tools: Vec<_> = offers.collect();
        let left_out = listed.len() - tools.len();
        if has_resources {
            let about = format!("List the resources (documents, data) and URI templates of {server}.");
            tools.push(offer("list_resources", &about, json!({}), Action::ListResources, true));
            let about = format!("Read a resource of {server} by its URI.");
            let schema = json!({"properties": {"uri": {"type": "string"}}, "required": ["uri"]});
            tools.push(offer("read_resource", &about, schema, Action::ReadResource, true));
        }
        tools.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        tools.dedup_by(|one, other| one.spec.name == other.spec.name);
        Self { tools, prompts: Vec::new(), left_out }
    }
}

impl Offer {
    /// A schema that cannot be compiled, as one that refers to a URL, leaves the check to the server.
    pub(crate) fn check(&self, arguments: &Value) -> Result<(), McpError> {
        if !arguments.is_object() {
            return Err(McpError::Arguments("expected a JSON object".into()));
        }
        let Ok(validator) = jsonschema::validator_for(&self.schema) else { return Ok(()) };
        let problems = validator.iter_errors(arguments).take(MAX_COMPLAINTS);
        let problems: Vec<_> = problems
            .map(|problem| one_line(&format!("{} {problem}", problem.instance_path()), 300))
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(McpError::Arguments(problems.join("; "))) }
    }
}

/// It depends on nothing but the two names, so that it outlasts changes to the list.
pub(crate) fn alias(server: &str, tool: &str) -> String {
    let name = format!("mcp__{server}__{tool}");
    let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
    if plain == name && name.len() <= MAX_NAME_BYTES {
        return name;
    }
    format!("{}_{}", head(&plain, MAX_NAME_BYTES - 9), head(&blake3::hash(tool.as_bytes()).to_hex(), 8))
}

/// Providers want an object with properties at the root, and no alternatives there.
fn plain_root(schema: &Value) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    let mut parts = vec![(schema, true)];
    let mut followed = HashSet::new();
    while let Some((part, binding)) = parts.pop() {
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            if !binding && known != property && schema["properties"].get(name).is_none() {
                match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                    Some(alternatives) => alternatives.push(property.clone()),
                    None => *known = json!({"anyOf": [known, property]}),
                }
            }
        }
        for name in list(&part["required"]) {
            if binding && !required.contains(name) {
                required.push(name.clone());
            }
        }
        let target = text(&part["$ref"])
            .strip_prefix('#')
            .filter(|&pointer| followed.insert(pointer))
            .and_then(|pointer| schema.pointer(pointer));
        let either = list(&part["oneOf"]).iter().chain(list(&part["anyOf"]));
        parts.extend(either.rev().map(|part| (part, false)));
        parts.extend(list(&part["allOf"]).iter().chain(target).rev().map(|part| (part, binding)));
    }
    required.retain(|name| properties.contains_key(text(name)));
    let mut root = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        root["required"] = required.into();
    }
    for key in ["additionalProperties", "$defs", "definitions"] {
        if let Some(kept) = schema.get(key) {
            root[key] = kept.clone();
        }
    }
    root
}
