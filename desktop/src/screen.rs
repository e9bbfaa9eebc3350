//! Computer use: the tools that see the screen and work the pointer and the keyboard.

mod chord;
#[cfg(not(target_os = "macos"))]
mod keyboard;
#[cfg(not(target_os = "macos"))]
mod picture;
#[cfg(not(target_os = "macos"))]
mod x11;

use rutter_protocol::Capability;
use serde::Deserialize;
use serde_json::{Value, json};

use chord::Chord;
#[cfg(not(target_os = "macos"))]
pub use x11::{check, perform};

/// Every Rutter window carries it, in any process, and the tools keep off those that do.
pub const WINDOW_CLASS: &str = "rutter-desktop";
const MAX_TYPED_CHARS: usize = 2000;
const MAX_CLICKS: u8 = 3;
const MAX_NOTCHES: u8 = 30;
const TIMEOUT_MS: u64 = 180_000;

/// Points are pixels of a screenshot.
#[derive(Debug, Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub enum Action {
    Screenshot {},
    Click { x: u16, y: u16, button: Option<Button>, count: Option<u8> },
    Type { text: String },
    Key { key: Chord },
    Scroll { x: u16, y: u16, direction: Direction, notches: u8 },
}

/// Numbered as X11 numbers them.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Button {
    Left = 1,
    Middle,
    Right,
}

/// To X11, the wheel is four more buttons.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Up = 4,
    Down,
    Left,
    Right,
}

#[cfg(target_os = "macos")]
pub fn perform(_: Action, _: &dyn Fn() -> bool) -> Result<crate::tools::Report, String> {
    Err("not run: computer use does not work on macOS".into())
}

pub fn offer() -> Vec<Capability> {
    let pixel = json!({"type": "integer", "minimum": 0, "description": "In pixels of the screenshot."});
    let up_to = |most: u8| json!({"type": "integer", "minimum": 1, "maximum": most});
    let one_of = |words: &[&str]| json!({"type": "string", "enum": words});
    vec![
        tool("screenshot", "Take a screenshot of the user's screen.", json!({}), &[]),
        tool(
            "click",
            "Click the mouse on the user's screen: by default once, with the left button.",
            json!({
                "x": pixel, "y": pixel, "button": one_of(&["left", "middle", "right"]), "count": up_to(MAX_CLICKS),
            }),
            &["x", "y"],
        ),
        tool(
            "type",
            "Type text into the focused window on the user's screen. A line break presses Enter.",
            json!({"text": {"type": "string", "maxLength": MAX_TYPED_CHARS}}),
            &["text"],
        ),
        tool(
            "key",
            "Press a key in the focused window on the user's screen, such as Enter, F5 or ctrl+shift+t.",
            json!({"key": {"type": "string"}}),
            &["key"],
        ),
        tool(
            "scroll",
            "Turn the mouse wheel over a point of the user's screen.",
            json!({
                "x": pixel, "y": pixel, "direction": one_of(&["up", "down", "left", "right"]),
                "notches": up_to(MAX_NOTCHES),
            }),
            &["x", "y", "direction", "notches"],
        ),
    ]
}

fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Capability {
    Capability {
        name: name.into(),
        description: description.into(),
        parameters: json!({
            "type": "object", "properties": properties, "required": required, "additionalProperties": false,
        }),
        // The grant is the approval. Answering a prompt would also move the pointer and the focus.
        needs_approval: false,
        timeout_ms: TIMEOUT_MS,
    }
}

impl Action {
    pub fn of(name: &str, arguments: Value) -> Result<Self, String> {
        let action = serde_json::from_value(json!({"name": name, "arguments": arguments}));
        let is_key = |it: char| !it.is_control() || matches!(it, '\n' | '\t');
        match action.map_err(|error| format!("invalid arguments: {error}"))? {
            Self::Click { count: Some(count), .. } if !(1..=MAX_CLICKS).contains(&count) => {
                Err(format!("count must be from 1 to {MAX_CLICKS}"))
            }
            Self::Scroll { notches, .. } if !(1..=MAX_NOTCHES).contains(&notches) => {
                Err(format!("notches must be from 1 to {MAX_NOTCHES}"))
            }
            Self::Type { text } if text.chars().count() > MAX_TYPED_CHARS => {
                Err(format!("the text is over {MAX_TYPED_CHARS} characters; type it in parts"))
            }
            Self::Type { text } => match text.replace("\r\n", "\n") {
                text if text.chars().all(is_key) => Ok(Self::Type { text }),
                _ => Err("the text holds a control character; press such keys with client__key".into()),
            },
            action => Ok(action),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_hold_even_if_a_host_ignores_the_schema() {
        let calls = [
            ("click", json!({"x": -1, "y": 0})),
            ("click", json!({"x": 0, "y": 0, "count": 4})),
            ("scroll", json!({"x": 0, "y": 0, "direction": "up", "notches": 31})),
            ("type", json!({"text": "é".repeat(MAX_TYPED_CHARS + 1)})),
            ("type", json!({"text": "a\u{1b}"})),
        ];
        for (name, arguments) in calls {
            assert!(Action::of(name, arguments.clone()).is_err(), "{arguments}");
        }
        let typed = Action::of("type", json!({"text": "a\r\n\tb"}));
        assert!(matches!(typed, Ok(Action::Type { text }) if text == "a\n\tb"));
    }
}
