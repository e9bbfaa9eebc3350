//! The message editor and a filtering list: state machines that take keys and give lines to draw.

mod completion;
mod editor;
mod files;
mod history;
mod layout;
mod list;
mod picker;
#[cfg(test)]
mod tests;

use std::mem;
use std::path::PathBuf;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::Line;

use completion::Completion;
use editor::Editor;
pub use files::{image_paths, list_files};
use history::History;
pub use picker::{Item, Picker, PickerOutcome};

const NONE: KeyModifiers = KeyModifiers::NONE;
const CTRL: KeyModifiers = KeyModifiers::CONTROL;
const ALT: KeyModifiers = KeyModifiers::ALT;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandSpec {
    /// Without the slash.
    pub name: String,
    /// A hint: `[optional]`, or `<required>`, for which the pop-up waits before it runs the command.
    pub arguments: String,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Edited,
    Submit(String),
    Queue(String),
    Command { name: String, arguments: String },
    Shell(String),
    OpenEditor,
    Unhandled,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub lines: Vec<Line<'static>>,
    /// The column and the row of the caret within `lines`.
    pub cursor: (u16, u16),
    /// Belongs below `lines`. The two together keep to the height asked for.
    pub popup: Vec<Line<'static>>,
}

/// A key that changes what the next one means.
#[derive(Default, PartialEq)]
enum Prefix {
    #[default]
    None,
    CtrlX,
    PastedReturn,
}

pub struct Composer {
    editor: Editor,
    history: History,
    completion: Completion,
    search: Option<Picker>,
    prefix: Prefix,
}

impl Composer {
    pub fn new(history: PathBuf, commands: Vec<CommandSpec>) -> Self {
        Self {
            editor: Editor::default(),
            history: History::new(history),
            completion: Completion::new(commands),
            search: None,
            prefix: Prefix::None,
        }
    }

    pub fn set_commands(&mut self, commands: Vec<CommandSpec>) {
        self.completion.set_commands(commands);
    }

    /// True from the start of each `@` mention until `set_files` brings a fresh list.
    pub fn wants_files(&self) -> bool {
        self.completion.wants_files()
    }

    pub fn set_files(&mut self, files: Vec<String>) {
        self.completion.set_files(files);
    }

    /// The message, with long pastes in full.
    pub fn text(&self) -> String {
        self.editor.expanded()
    }

    pub fn set_text(&mut self, text: &str) {
        self.editor.set(&editor::clean(text));
        self.reset();
    }

    pub fn is_empty(&self) -> bool {
        self.editor.text().is_empty()
    }

    /// Up brings the text back during this run. It was never sent, so it stays off the disk.
    pub fn clear(&mut self) {
        self.history.remember(self.editor.take());
        self.reset();
    }

    pub fn paste(&mut self, text: &str) {
        match &mut self.search {
            Some(search) => _ = search.paste(text),
            None => self.editor.paste(text),
        }
        self.completion.close();
    }

    /// A key with more input already waiting behind it, which is how a paste arrives from a terminal that
    /// does not bracket it. Enter and Tab are text.
    pub fn key_in_burst(&mut self, key: KeyEvent) -> Outcome {
        let character = match (key.code, key.modifiers) {
            _ if self.search.is_some() => return self.key(key),
            (KeyCode::Enter, NONE) => '\n',
            (KeyCode::Tab, NONE) => '\t',
            (KeyCode::Char(character), NONE | KeyModifiers::SHIFT) => character,
            _ => return self.key(key),
        };
        self.prefix = if key.code == KeyCode::Enter { Prefix::PastedReturn } else { Prefix::None };
        self.editor.type_in(character);
        self.completion.close();
        Outcome::Edited
    }

    pub fn key(&mut self, key: KeyEvent) -> Outcome {
        use KeyCode::{Char, Down, Enter, Esc, Tab, Up};
        if key.is_release() {
            return Outcome::Unhandled;
        }
        if self.search.is_some() {
            return self.search_key(key);
        }
        let prefix = mem::take(&mut self.prefix);
        let popup = self.completion.is_open();
        match (key.code, key.modifiers) {
            (Char('e'), CTRL) if prefix == Prefix::CtrlX => return Outcome::OpenEditor,
            // A line feed reads as Ctrl-J: this is the second half of a CRLF.
            (Char('j'), CTRL) if prefix == Prefix::PastedReturn => {}
            (Char('g'), CTRL) => return Outcome::OpenEditor,
            (Char('x'), CTRL) => self.prefix = Prefix::CtrlX,
            (Char('r'), CTRL) => self.open_search(),
            (Char('d'), CTRL) if self.is_empty() => return Outcome::Unhandled,
            (Esc, _) if popup => self.completion.close(),
            (Up, NONE) | (Char('p'), CTRL) if popup => self.completion.step(-1),
            (Down, NONE) | (Char('n'), CTRL) if popup => self.completion.step(1),
            (Up, NONE) | (Char('p'), CTRL) => self.vertical(true),
            (Down, NONE) | (Char('n'), CTRL) => self.vertical(false),
            (Tab | Enter, NONE) if popup => {
                if self.completion.accept(&mut self.editor) && key.code == Enter {
                    return self.submit(false);
                }
            }
            (Enter, NONE) if self.editor.before_caret().ends_with('\\') => {
                self.editor.replace_before_caret(1, "\n");
            }
            (Tab | Enter, NONE) => return self.submit(key.code == Tab),
            (Enter, _) | (Char('j'), CTRL) => {
                self.editor.type_in('\n');
                self.completion.close();
            }
            _ => {
                let length = self.editor.text().len();
                if !self.editor.key(key) {
                    return Outcome::Unhandled;
                }
                // Only typing opens a pop-up, so that moving about never changes what Enter does.
                if self.editor.text().len() == length {
                    self.completion.close();
                } else {
                    self.completion.update(&self.editor);
                }
            }
        }
        Outcome::Edited
    }

    pub fn view(&self, width: u16, max_height: u16, placeholder: &str) -> View {
        if let Some(search) = &self.search {
            return search.view(width, max_height.min(10));
        }
        let (width, height) = (usize::from(width), usize::from(max_height));
        let popup = self.completion.view(width, height.saturating_sub(1));
        let view = layout::view(&self.editor, width, height - popup.len(), placeholder);
        View { popup, ..view }
    }

    fn reset(&mut self) {
        self.history.stop_browsing();
        self.completion.close();
        self.search = None;
    }

    fn submit(&mut self, queue: bool) -> Outcome {
        let full = self.text();
        let text = full.trim_start_matches('\n').trim_end();
        if text.is_empty() || text == "!" {
            return Outcome::Unhandled;
        }
        // What shows decides: a folded paste cannot turn out to be a command.
        let shown = self.editor.text();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let command =
            word.strip_prefix('/').filter(|name| shown.starts_with('/') && self.completion.knows(name));
        let shell = text.strip_prefix('!').filter(|_| shown.starts_with('!') && !shown.starts_with("!["));
        let outcome = match (command, shell) {
            (None, None) if queue => Outcome::Queue(text.into()),
            (None, None) => Outcome::Submit(text.into()),
            // Whoever presses Tab in a command expects completion, not to run it.
            _ if queue => return Outcome::Edited,
            (Some(name), _) => Outcome::Command { name: name.into(), arguments: rest.trim().into() },
            (_, Some(line)) => Outcome::Shell(line.trim().into()),
        };
        self.editor.take();
        self.history.record(text);
        self.reset();
        outcome
    }

    fn vertical(&mut self, up: bool) {
        // An entry just recalled is skipped whole, however many rows it has.
        let skimming = self.editor.at_end() && self.history.is_showing(self.editor.text());
        if (skimming || !self.editor.move_row(up))
            && let Some(text) = self.history.browse(up, self.editor.text())
        {
            self.editor.set(&text);
        }
    }

    fn open_search(&mut self) {
        let mut search = Picker::new("History", "enter to use · esc to go back");
        search.set_items(self.history.entries().iter().rev().map(|entry| Item::new(entry, "")).collect());
        self.completion.close();
        self.search = Some(search);
    }

    fn search_key(&mut self, key: KeyEvent) -> Outcome {
        let again = (key.code, key.modifiers) == (KeyCode::Char('r'), CTRL);
        match self.search.as_mut().map(|search| search.key(if again { KeyCode::Down.into() } else { key })) {
            Some(PickerOutcome::Chosen(index)) => {
                let entry = self.history.entries().iter().nth_back(index).cloned();
                self.set_text(&entry.unwrap_or_default());
            }
            Some(PickerOutcome::Cancelled) => self.search = None,
            _ => {}
        }
        Outcome::Edited
    }
}
