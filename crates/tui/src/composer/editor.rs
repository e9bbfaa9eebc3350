//! Text with a caret, readline keys and undo.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rutter_core::text::{head, printable, tail};
use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

use super::{ALT, CTRL, NONE, layout};

const SHORT_PASTE_LINES: usize = 10;
const SHORT_PASTE_CHARS: usize = 1000;
const UNDO_STEPS: usize = 200;
/// A long paste stands in the text as one character of this unassigned plane, which `clean` keeps out of
/// all input. That makes it one piece to every key, to yank and to undo.
const MARKERS: Range<char> = '\u{d0000}'..'\u{dfffe}';

/// `text` as it may enter an editor.
pub fn clean(text: &str) -> String {
    let mut text = printable(&text.replace("\r\n", "\n").replace('\r', "\n"));
    text.retain(|c| !MARKERS.contains(&c));
    text
}

struct Paste {
    label: String,
    text: String,
}

struct Change {
    inserted: Range<usize>,
    removed: String,
    caret: usize,
}

#[derive(Default)]
pub struct Editor {
    text: String,
    /// A byte offset, always between graphemes.
    caret: usize,
    pastes: Vec<Paste>,
    changes: VecDeque<Change>,
    killed: String,
    /// Kills in a row are yanked back together.
    killing: bool,
    /// The column that Up and Down aim for across shorter rows.
    goal: Option<usize>,
    /// The columns for text, and the offset of the first row, when last drawn.
    pub columns: Cell<Option<usize>>,
    pub top: Cell<usize>,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn caret(&self) -> usize {
        self.caret
    }

    pub fn at_end(&self) -> bool {
        self.caret == self.text.len()
    }

    pub fn before_caret(&self) -> &str {
        head(&self.text, self.caret)
    }

    pub fn slice(&self, range: Range<usize>) -> &str {
        self.text.get(range.start..range.end.min(self.text.len())).unwrap_or_default()
    }

    /// What shows in place of a grapheme that holds a long paste.
    pub fn label(&self, grapheme: &str) -> Option<&str> {
        grapheme.chars().find_map(|c| self.paste_of(c)).map(|paste| paste.label.as_str())
    }

    fn paste_of(&self, marker: char) -> Option<&Paste> {
        self.pastes.get(u32::from(marker).checked_sub(MARKERS.start.into())? as usize)
    }

    pub fn expanded(&self) -> String {
        self.expand(&self.text)
    }

    fn expand(&self, text: &str) -> String {
        let mut full = String::with_capacity(text.len());
        for c in text.chars() {
            match self.paste_of(c) {
                Some(paste) => full.push_str(&paste.text),
                None => full.push(c),
            }
        }
        full
    }

    /// Starts afresh, keeping only what can be yanked.
    pub fn take(&mut self) -> String {
        let text = self.expanded();
        *self = Self { killed: self.expand(&self.killed), columns: self.columns.clone(), ..Self::default() };
        text
    }

    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text.len(), text);
    }

    pub fn replace_before_caret(&mut self, bytes: usize, text: &str) {
        self.replace(self.caret.saturating_sub(bytes)..self.caret, text);
    }

    pub fn paste(&mut self, text: &str) {
        let text = clean(text);
        let (lines, chars) = (text.lines().count(), text.chars().count());
        let long = lines > SHORT_PASTE_LINES || chars > SHORT_PASTE_CHARS;
        let Some(marker) = { MARKERS }.nth(self.pastes.len()).filter(|_| long) else {
            return self.replace_before_caret(0, &text);
        };
        let size = if lines > 1 { format!("{lines} lines") } else { format!("{chars} characters") };
        self.pastes.push(Paste { label: format!("[Pasted {size}]"), text });
        self.replace_before_caret(0, &marker.to_string());
    }

    pub fn type_in(&mut self, character: char) {
        let (at, text) = (self.caret, clean(&character.to_string()));
        // Undo takes back a word at a time.
        let in_word = |last: &mut Change| {
            last.inserted.end == at && last.removed.is_empty() && !character.is_whitespace()
        };
        if let Some(mut word) = self.changes.pop_back_if(in_word) {
            self.text.insert_str(at, &text);
            word.inserted.end += text.len();
            self.move_to(word.inserted.end);
            self.changes.push_back(word);
        } else {
            self.replace_before_caret(0, &text);
        }
    }

    /// Whether this is one of the editing keys.
    pub fn key(&mut self, key: KeyEvent) -> bool {
        use KeyCode::{Backspace, Char, Delete, End, Home, Left, Right};
        let in_word =
            |grapheme: &str| grapheme.starts_with(|c| char::is_alphanumeric(c) || MARKERS.contains(&c));
        let in_argument = |grapheme: &str| !grapheme.starts_with(char::is_whitespace);
        let (caret, previous, next) = (self.caret, self.previous(self.caret), self.boundary(self.caret + 1));
        match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (Char(character), NONE) => self.type_in(character),
            (Left, NONE) | (Char('b'), CTRL) => self.move_to(previous),
            (Right, NONE) | (Char('f'), CTRL) => self.move_to(next),
            (Left, CTRL | ALT) | (Char('b'), ALT) => self.move_to(self.word_start(in_word)),
            (Right, CTRL | ALT) | (Char('f'), ALT) => self.move_to(self.word_end(in_word)),
            (Home, CTRL) => self.move_to(0),
            (End, CTRL) => self.move_to(self.text.len()),
            (Home, _) | (Char('a'), CTRL) => self.move_to(self.line(caret).start),
            (End, _) | (Char('e'), CTRL) => self.move_to(self.line(caret).end),
            (Backspace, NONE) | (Char('h'), CTRL) => self.replace(previous..caret, ""),
            (Delete, NONE) | (Char('d'), CTRL) => self.replace(caret..next, ""),
            (Backspace, CTRL | ALT) => self.kill(self.word_start(in_word)..caret),
            (Delete, CTRL | ALT) | (Char('d'), ALT) => self.kill(caret..self.word_end(in_word)),
            (Char('w'), CTRL) => self.kill(self.word_start(in_argument)..caret),
            (Char('u'), CTRL) => self.kill(self.line(caret).start.min(previous)..caret),
            (Char('k'), CTRL) => self.kill(caret..self.line(caret).end.max(next)),
            (Char('y'), CTRL) => self.replace(caret..caret, &self.killed.clone()),
            (Char('t'), CTRL) => self.transpose(),
            // Terminals report Ctrl-_ in any of these ways.
            (Char('_' | '-' | '/' | '7'), CTRL) => self.undo(),
            _ => return false,
        }
        true
    }

    /// Moves by one row on the screen. False at the edge.
    pub fn move_row(&mut self, up: bool) -> bool {
        let row = layout::row_at(self, self.caret);
        let Some(target) = layout::neighbour(self, &row, up) else { return false };
        let goal = self.goal.unwrap_or_else(|| layout::columns(self, row.start..self.caret));
        self.move_to(layout::offset_at(self, target, goal));
        self.goal = Some(goal);
        true
    }

    /// The line around `offset`, without its newline.
    pub fn line(&self, offset: usize) -> Range<usize> {
        let start = head(&self.text, offset).rfind('\n').map_or(0, |newline| newline + 1);
        start..self.slice(offset..usize::MAX).find('\n').map_or(self.text.len(), |length| offset + length)
    }

    /// The first place between graphemes at or after `offset`.
    pub fn boundary(&self, offset: usize) -> usize {
        let offset = self.text.ceil_char_boundary(offset);
        let mut cursor = GraphemeCursor::new(offset, self.text.len(), true);
        if cursor.is_boundary(&self.text, 0) == Ok(true) {
            return offset;
        }
        let before = self.previous(offset);
        before + self.slice(before..usize::MAX).graphemes(true).next().map_or(0, str::len)
    }

    pub fn previous(&self, offset: usize) -> usize {
        head(&self.text, offset).grapheme_indices(true).next_back().map_or(0, |(start, _)| start)
    }

    fn word_start(&self, inside: impl Fn(&str) -> bool) -> usize {
        self.caret - word_length(self.before_caret().graphemes(true).rev(), inside)
    }

    fn word_end(&self, inside: impl Fn(&str) -> bool) -> usize {
        self.caret + word_length(tail(&self.text, self.text.len() - self.caret).graphemes(true), inside)
    }

    fn move_to(&mut self, offset: usize) {
        self.caret = self.boundary(offset);
        self.goal = None;
        self.killing = false;
    }

    fn replace(&mut self, range: Range<usize>, text: &str) {
        if range.is_empty() && text.is_empty() {
            return;
        }
        let inserted = range.start..range.start + text.len();
        let change = Change { inserted, removed: self.slice(range.clone()).into(), caret: self.caret };
        self.text.replace_range(range, text);
        self.move_to(change.inserted.end);
        if self.changes.len() == UNDO_STEPS {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
    }

    fn undo(&mut self) {
        if let Some(change) = self.changes.pop_back() {
            self.text.replace_range(change.inserted, &change.removed);
            self.move_to(change.caret);
        }
    }

    fn kill(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let (earlier, text) =
            (if self.killing { self.killed.as_str() } else { "" }, self.slice(range.clone()));
        self.killed = if range.start < self.caret { [text, earlier] } else { [earlier, text] }.concat();
        self.replace(range, "");
        self.killing = true;
    }

    fn transpose(&mut self) {
        let line = self.line(self.caret);
        let middle = if self.caret == line.end { self.previous(self.caret) } else { self.caret };
        if middle > line.start {
            let (start, end) = (self.previous(middle), self.boundary(middle + 1));
            let swapped = [self.slice(middle..end), self.slice(start..middle)].concat();
            self.replace(start..end, &swapped);
        }
    }
}

/// The bytes up to the far end of the first word.
fn word_length<'a>(graphemes: impl Iterator<Item = &'a str>, inside: impl Fn(&str) -> bool) -> usize {
    let mut entered = false;
    let passed = graphemes.take_while(|grapheme| {
        entered |= inside(grapheme);
        !entered || inside(grapheme)
    });
    passed.map(str::len).sum()
}
