//! A list to choose from, with a query on one line.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui::text::Span;
use rutter_core::text::one_line;

use super::editor::{Editor, clean};
use super::layout::{self, clip};
use super::list::List;
use super::{CTRL, NONE, View};
use crate::render::theme;

const PAGE: isize = 10;
const PASTE_CHARS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Item {
    pub label: String,
    pub detail: String,
}

impl Item {
    pub fn new(label: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { label: label.into(), detail: detail.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PickerOutcome {
    /// An index into the items as they were set.
    Chosen(usize),
    QueryChanged,
    Cancelled,
    Edited,
    Unhandled,
}

#[derive(Default)]
pub struct Picker {
    title: String,
    hint: String,
    items: Vec<Item>,
    list: List,
    query: Editor,
    unfiltered: bool,
}

impl Picker {
    pub fn new(title: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { title: title.into(), hint: hint.into(), ..Self::default() }
    }

    /// Shows every item whatever the query, for an owner that does the searching.
    pub fn without_filtering(self) -> Self {
        Self { unfiltered: true, ..self }
    }

    /// Selects the first match; `select` chooses another.
    pub fn set_items(&mut self, items: Vec<Item>) {
        self.list = List::new(items.iter().map(|item| format!("{} {}", item.label, item.detail)));
        self.items = items;
        self.filter();
    }

    pub fn query(&self) -> &str {
        self.query.text()
    }

    pub fn selected(&self) -> Option<usize> {
        self.list.selected()
    }

    pub fn select(&mut self, index: usize) {
        self.list.select(index);
    }

    pub fn paste(&mut self, text: &str) -> PickerOutcome {
        self.query.paste(&one_line(&clean(text), PASTE_CHARS));
        self.filter();
        PickerOutcome::QueryChanged
    }

    pub fn key(&mut self, key: KeyEvent) -> PickerOutcome {
        use KeyCode::{Char, Down, Enter, Esc, PageDown, PageUp, Up};
        match (key.code, key.modifiers) {
            _ if key.is_release() => return PickerOutcome::Unhandled,
            (Enter, NONE) => return self.selected().map_or(PickerOutcome::Edited, PickerOutcome::Chosen),
            (Esc, _) | (Char('c' | 'g'), CTRL) => return PickerOutcome::Cancelled,
            (Up, NONE) | (Char('p'), CTRL) => self.list.step(-1),
            (Down, NONE) | (Char('n'), CTRL) => self.list.step(1),
            (PageUp, _) => self.list.step(-PAGE),
            (PageDown, _) => self.list.step(PAGE),
            _ => {
                let before = self.query().to_owned();
                if !self.query.key(key) {
                    return PickerOutcome::Unhandled;
                }
                if self.query() != before {
                    self.filter();
                    return PickerOutcome::QueryChanged;
                }
            }
        }
        PickerOutcome::Edited
    }

    /// The title, the query, the matches and the hint, all in `lines`. Title and hint go when rows are few.
    pub fn view(&self, width: u16, max_height: u16) -> View {
        let (width, height) = (usize::from(width), usize::from(max_height));
        let note = |text: &str| Span::styled(format!("  {}", one_line(text, width)), theme::DIM);
        let framed = height >= 5;
        let mut view = layout::view(&self.query, width, 1, "Type to search");
        let item = |index: usize| self.items.get(index).map(|item| (item.label.clone(), item.detail.clone()));
        view.lines.extend(self.list.view(width, height.saturating_sub(if framed { 3 } else { 1 }), item));
        if self.selected().is_none() {
            let reason = if self.query().is_empty() { "Nothing here yet" } else { "No matches" };
            view.lines.push(clip(vec![note(reason)], width));
        }
        if framed {
            let title = Span::styled(format!("  {}", one_line(&self.title, width)), theme::BOLD);
            view.lines.insert(0, clip(vec![title, note(&self.list.progress())], width));
            view.lines.extend((!self.hint.is_empty()).then(|| clip(vec![note(&self.hint)], width)));
            view.cursor.1 += 1;
        }
        view.lines.truncate(height);
        view
    }

    fn filter(&mut self) {
        if !self.unfiltered {
            self.list.filter(self.query.text());
        }
    }
}
