//! Input that arrives all at once, as a paste does from a terminal that does not bracket it.

use std::io;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

/// No finger is this quick.
const KEY_GAP: Duration = Duration::from_millis(2);
/// A terminal hands over a long paste in pieces, with pauses between them.
const PASTE_GAP: Duration = Duration::from_millis(30);
const PASTE_KEYS: usize = 64;
/// Input that never ends must not keep the screen from being drawn.
const MAX_KEYS: usize = 1 << 20;

/// `first`, and all that is right behind it.
pub fn gather(first: Event) -> io::Result<Vec<Event>> {
    let mut events = vec![first];
    while events.len() < MAX_KEYS && event::poll(if events.len() < PASTE_KEYS { KEY_GAP } else { PASTE_GAP })?
    {
        events.push(event::read()?);
    }
    Ok(as_paste(&events).map_or(events, |text| vec![Event::Paste(text)]))
}

/// Several lines are a paste, the last newline included. After a single line, Enter is still a key.
fn as_paste(events: &[Event]) -> Option<String> {
    let text: String = events.iter().map(character).collect::<Option<_>>()?;
    text.trim_end().contains(['\r', '\n']).then_some(text)
}

fn character(event: &Event) -> Option<char> {
    let KeyEvent { code, modifiers, .. } = event.as_key_event()?;
    match (code, modifiers - KeyModifiers::SHIFT) {
        (KeyCode::Char(character), KeyModifiers::NONE) => Some(character),
        (KeyCode::Enter, KeyModifiers::NONE) => Some('\r'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        _ => None,
    }
}

#[cfg(test)]
#[test]
fn only_the_enter_after_a_single_line_is_a_key() {
    let key = |c| Event::Key(if c == '\r' { KeyCode::Enter } else { KeyCode::Char(c) }.into());
    let pasted = |text: &str| as_paste(&text.chars().map(key).collect::<Vec<_>>());
    assert_eq!(pasted("one\rtwo\r"), Some("one\rtwo\r".into()));
    assert_eq!(pasted("one\r"), None);
}
