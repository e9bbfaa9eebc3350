//! The conversation in full, or a diff, on the alternate screen.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::Line;

use crate::Lines;
use crate::render::{self, theme};

pub struct Pager {
    lines: Lines,
    /// Counted from the end, where it opens.
    below: usize,
    /// What it shows, if not the conversation.
    pub diff: Option<String>,
}

impl Pager {
    pub fn new(lines: Lines) -> Self {
        Self { lines, below: 0, diff: None }
    }

    /// It opens at the start.
    pub fn of_diff(diff: String, width: u16, rows: usize) -> Self {
        let lines = render::file_diffs(&diff, width, usize::MAX);
        Self { below: lines.len().saturating_sub(rows.saturating_sub(1)), lines, diff: Some(diff) }
    }

    /// Keeps about the same place in lines of another width.
    pub fn rewrap(&mut self, lines: Lines) {
        self.below = self.below * lines.len() / self.lines.len().max(1);
        self.lines = lines;
    }

    /// Whether it stays open.
    pub fn key(&mut self, key: KeyEvent, rows: usize) -> bool {
        use KeyCode::{Char, Down, End, Enter, Esc, Home, PageDown, PageUp, Up};
        let page = rows.saturating_sub(1);
        let below = match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (Esc | Char('q'), _) | (Char('o' | 'c'), true) => return false,
            (Up | Char('k'), _) => self.below + 1,
            (Down | Enter | Char('j'), _) => self.below.saturating_sub(1),
            (PageUp | Char('b' | 'u'), _) => self.below + page,
            (PageDown | Char(' ' | 'f' | 'd'), _) => self.below.saturating_sub(page),
            (Home | Char('g'), _) => usize::MAX,
            (End | Char('G'), _) => 0,
            _ => self.below,
        };
        self.below = below.min(self.lines.len().saturating_sub(page));
        true
    }

    pub fn view(&self, width: u16, rows: usize) -> Lines {
        let page = rows.saturating_sub(1);
        let top = self.lines.len().saturating_sub(self.below + page);
        let mut lines: Lines = self.lines.iter().skip(top).take(page).cloned().collect();
        let place = format!("{}/{}", top + lines.len(), self.lines.len());
        lines.resize(page, Line::default());
        let footer = format!(" {place} · q to close · ↑↓ PgUp PgDn Home End ");
        lines.push(render::clip(Line::styled(footer, theme::PLAIN.reversed()), width));
        lines
    }
}
