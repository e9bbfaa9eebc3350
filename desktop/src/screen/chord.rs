//! Keys by name, as X11's key symbols.

use rutter_core::text::one_line;
use serde::Deserialize;

pub type Keysym = u32;

pub const SHIFT: Keysym = 0xffe1;
const ENTER: Keysym = 0xff0d;
const TAB: Keysym = 0xff09;
const F1: Keysym = 0xffbe;
const UNICODE: Keysym = 0x0100_0000;

const MODIFIERS: [(&str, Keysym); 4] =
    [("ctrl", 0xffe3), ("shift", SHIFT), ("alt", 0xffe9), ("super", 0xffeb)];
const NAMED: [(&str, Keysym); 18] = [
    ("Enter", ENTER),
    ("Return", ENTER),
    ("Tab", TAB),
    ("Space", 0x20),
    ("Escape", 0xff1b),
    ("Backspace", 0xff08),
    ("Delete", 0xffff),
    ("Insert", 0xff63),
    ("Home", 0xff50),
    ("End", 0xff57),
    ("PageUp", 0xff55),
    ("PageDown", 0xff56),
    ("Left", 0xff51),
    ("Up", 0xff52),
    ("Right", 0xff53),
    ("Down", 0xff54),
    ("Menu", 0xff67),
    ("CapsLock", 0xffe5),
];

#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Chord {
    pub held: Vec<Keysym>,
    pub key: Keysym,
}

pub fn keysym(character: char) -> Keysym {
    match character {
        '\n' => ENTER,
        '\t' => TAB,
        ..='\u{ff}' => character.into(),
        _ => UNICODE | Keysym::from(character),
    }
}

/// Whether it is a key like Enter, which is the same in every layout.
pub fn is_function(symbol: Keysym) -> bool {
    symbol >> 8 == 0xff
}

fn named(table: &[(&str, Keysym)], word: &str) -> Option<Keysym> {
    table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, symbol)| *symbol)
}

fn parse(text: &str) -> Option<Chord> {
    let (mut held, mut rest) = (Vec::new(), text);
    while let Some((word, after)) = rest.split_once('+').filter(|_| rest != "+") {
        held.push(named(&MODIFIERS, word).filter(|modifier| !held.contains(modifier))?);
        rest = after;
    }
    let key = match rest.parse::<char>() {
        Ok(character) if character.is_control() => return None,
        // People write ctrl+C for ctrl+c.
        Ok(character) if !held.is_empty() => keysym(character.to_ascii_lowercase()),
        Ok(character) => keysym(character),
        Err(_) => named(&NAMED, rest).or_else(|| named(&MODIFIERS, rest)).or_else(|| {
            let number: Keysym = rest.strip_prefix(['f', 'F'])?.parse().ok()?;
            (1..=12).contains(&number).then(|| F1 + number - 1)
        })?,
    };
    Some(Chord { held, key })
}

impl TryFrom<String> for Chord {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse(&text).ok_or_else(|| {
            format!(
                "{:?} is not a key. Write any of {}+ before a character, F1 to F12, {}",
                one_line(&text, 40),
                MODIFIERS.map(|(name, _)| name).join("+, "),
                NAMED.map(|(name, _)| name).join(", "),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chord_is_modifiers_and_one_key() {
        assert_eq!(parse("Ctrl+shift+T"), Some(Chord { held: vec![0xffe3, SHIFT], key: 0x74 }));
        assert_eq!(parse("ctrl++"), Some(Chord { held: vec![0xffe3], key: 0x2b }));
        assert_eq!(parse("f12"), Some(Chord { held: vec![], key: 0xffc9 }));
        assert_eq!(parse("世"), Some(Chord { held: vec![], key: 0x0100_4e16 }));
        for text in ["", "ctrl+", "a+b", "ctrl+ctrl+a", "F0", "F13", "\0", "--help", "a b"] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
