//! An accessibility tree as indented text, one element to a line.

use std::collections::HashMap;

use rutter_core::text::one_line;
use serde_json::Value;

const MAX_INDENT: usize = 16;
const MAX_TEXT_CHARS: usize = 2_000;
const MAX_URL_CHARS: usize = 200;
/// They say nothing unless they have a name or take the focus.
const WRAPPERS: [&str; 8] =
    ["generic", "none", "paragraph", "LabelText", "MenuListPopup", "strong", "emphasis", "rowgroup"];
const CLOCKS: [&str; 3] = ["Date", "DateTime", "InputTime"];
const NOISE: [&str; 3] = ["InlineTextBox", "ListMarker", "LineBreak"];
const STATES: [&str; 9] =
    ["checked", "pressed", "selected", "expanded", "disabled", "readonly", "required", "invalid", "focused"];

pub struct Line {
    pub depth: usize,
    pub text: String,
    /// Chromium's id of the element.
    pub node: Option<u64>,
    pub is_frame: bool,
}

impl Line {
    pub fn show(&self, reference: Option<String>) -> String {
        let reference = reference.map(|name| format!("[{name}] ")).unwrap_or_default();
        format!("{}{reference}{}\n", " ".repeat(self.depth.min(MAX_INDENT)), self.text)
    }
}

/// `nodes` is what `Accessibility.getFullAXTree` gives. The root has no line.
pub fn lines(nodes: &[Value], depth: usize) -> Vec<Line> {
    let mut unseen: HashMap<_, _> = nodes.iter().skip(1).map(|node| (text(&node["nodeId"]), node)).collect();
    let mut stack: Vec<_> = nodes.iter().take(1).flat_map(children).map(|id| (id, depth, "")).collect();
    let mut lines = Vec::new();
    while let Some((id, mut depth, mut label)) = stack.pop() {
        let Some(node) = unseen.remove(id) else { continue };
        let (role, name) = (text(&node["role"]["value"]), text(&node["name"]["value"]).trim());
        if NOISE.contains(&role) || (role == "StaticText" && (name.is_empty() || name == label)) {
            continue;
        }
        let is_wrapper = WRAPPERS.contains(&role) && name.is_empty() && property(node, "focusable") != true;
        if node["ignored"] != true && !is_wrapper {
            let (text, is_frame) = (describe(node, role, name), role.starts_with("Iframe"));
            lines.push(Line { depth, text, node: node["backendDOMNodeId"].as_u64(), is_frame });
            (depth, label) = (depth + 1, name);
        }
        // A field's inner parts only repeat its value.
        if property(node, "editable") != "plaintext" && !CLOCKS.contains(&role) {
            stack.extend(children(node).map(|id| (id, depth, label)));
        }
    }
    lines
}

/// Last first, as a stack wants them.
fn children(node: &Value) -> impl Iterator<Item = &str> {
    node["childIds"].as_array().into_iter().flatten().rev().map(text)
}

fn describe(node: &Value, role: &str, name: &str) -> String {
    let mut words = Vec::new();
    words.extend((role != "StaticText").then(|| one_line(role, 40)));
    words.extend((!name.is_empty()).then(|| quoted(name, MAX_TEXT_CHARS)));
    match &node["value"]["value"] {
        Value::String(value) if !value.is_empty() => {
            words.push(format!("value={}", quoted(value, MAX_TEXT_CHARS)));
        }
        Value::Number(value) => words.push(format!("value={value}")),
        _ => {}
    }
    for state in STATES {
        match property(node, state) {
            it if it == true || it == "true" => words.push(state.into()),
            it if it == "mixed" => words.push(format!("partly {state}")),
            _ => {}
        }
    }
    let url = property(node, "url").as_str().filter(|_| role == "link");
    words.extend(url.map(|url| format!("to {}", quoted(url, MAX_URL_CHARS))));
    words.join(" ")
}

fn property<'a>(node: &'a Value, name: &str) -> &'a Value {
    let found = node["properties"].as_array().into_iter().flatten().find(|it| it["name"] == name);
    found.map_or(&Value::Null, |it| &it["value"]["value"])
}

/// Whatever a page says is shown this way, so that it cannot pass for a line of ours.
pub fn quoted(text: &str, chars: usize) -> String {
    Value::from(one_line(text, chars)).to_string()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(id: usize, role: &str, name: &str, children: &[usize]) -> Value {
        let children: Vec<_> = children.iter().map(usize::to_string).collect();
        json!({"nodeId": id.to_string(), "role": {"value": role}, "name": {"value": name}, "childIds": children})
    }

    fn shown(nodes: &[Value]) -> String {
        lines(nodes, 0).iter().map(|line| line.show(None)).collect()
    }

    #[test]
    fn wrappers_and_echoes_are_left_out_and_text_stays_in_its_quotes() {
        let nodes = [
            node(0, "RootWebArea", "", &[1]),
            node(1, "generic", "", &[2, 4]),
            node(2, "button", "Go", &[3]),
            node(3, "StaticText", "Go", &[]),
            node(4, "StaticText", "a\"\n[ab1] button", &[]),
        ];
        assert_eq!(shown(&nodes), "button \"Go\"\n\"a\\\" [ab1] button\"\n");
    }

    #[test]
    fn a_deep_tree_with_a_cycle_ends() {
        let nodes: Vec<_> = (0..20_000).map(|id| node(id, "group", "", &[id + 1, 1])).collect();
        let text = shown(&nodes);
        assert_eq!(text.lines().count(), 19_999);
        assert_eq!(text.lines().map(str::len).max(), Some(MAX_INDENT + "group".len()));
    }
}
