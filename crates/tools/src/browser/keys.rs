//! From a key's name to the events that press it.

use serde_json::{Value, json};

const MODIFIERS: [(&str, u8); 5] = [("Alt", 1), ("Control", 2), ("Ctrl", 2), ("Meta", 4), ("Shift", SHIFT)];
const SHIFT: u8 = 8;
/// Each with its virtual key code, and the text that it types.
const NAMED: [(&str, u32, &str); 14] = [
    ("Backspace", 8, ""),
    ("Tab", 9, ""),
    ("Enter", 13, "\r"),
    ("Escape", 27, ""),
    ("Space", 32, " "),
    ("PageUp", 33, ""),
    ("PageDown", 34, ""),
    ("End", 35, ""),
    ("Home", 36, ""),
    ("ArrowLeft", 37, ""),
    ("ArrowUp", 38, ""),
    ("ArrowRight", 39, ""),
    ("ArrowDown", 40, ""),
    ("Delete", 46, ""),
];

#[derive(Debug, PartialEq)]
pub struct Key {
    key: String,
    code: String,
    number: u32,
    text: String,
    modifiers: u8,
}

impl Key {
    /// Takes `Enter`, `a` or `Control+Shift+z`.
    pub fn parse(chord: &str) -> Result<Self, String> {
        let unknown = || {
            let names = NAMED.map(|(name, ..)| name).join(", ");
            format!(
                "the key must be one character or one of {names}, after any of Control+, Shift+, Alt+, Meta+"
            )
        };
        let (mut name, mut modifiers) = (chord, 0);
        while let Some((held, rest)) = name.split_once('+').filter(|(held, _)| !held.is_empty()) {
            let known = MODIFIERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(held));
            (name, modifiers) = (rest, modifiers | known.ok_or_else(unknown)?.1);
        }
        let key = match NAMED.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some(&(name, number, text)) => {
                let key = if text == " " { text } else { name };
                Self { key: key.into(), code: name.into(), number, text: text.into(), modifiers }
            }
            None => Self::character(name.parse().map_err(|_| unknown())?, modifiers),
        };
        // A shortcut types nothing.
        Ok(if modifiers & !SHIFT == 0 { key } else { Self { text: String::new(), ..key } })
    }

    fn character(character: char, modifiers: u8) -> Self {
        let upper = character.to_ascii_uppercase();
        let (code, number) = match upper {
            'A'..='Z' => (format!("Key{upper}"), upper.into()),
            '0'..='9' => (format!("Digit{upper}"), upper.into()),
            _ => (String::new(), 0),
        };
        let text = String::from(if modifiers & SHIFT == 0 { character } else { upper });
        Self { key: text.clone(), code, number, text, modifiers }
    }

    /// Parameters for `Input.dispatchKeyEvent`.
    pub fn events(&self) -> [Value; 2] {
        let Self { key, code, number, text, modifiers } = self;
        [("keyDown", text.as_str()), ("keyUp", "")].map(|(kind, text)| {
            json!({
                "type": kind, "key": key, "code": code, "windowsVirtualKeyCode": number,
                "text": text, "modifiers": modifiers,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chords_are_read_and_others_refused() {
        let read = |chord| Key::parse(chord).map(|key| (key.key, key.text, key.modifiers)).ok();
        assert_eq!(read("enter"), Some(("Enter".into(), "\r".into(), 0)));
        assert_eq!(read("Shift+a"), Some(("A".into(), "A".into(), 8)));
        assert_eq!(read("Control++"), Some(("+".into(), String::new(), 2)));
        assert_eq!(["", "Hyper+a", "Control+", "ab"].map(read), [None, None, None, None]);
    }
}
