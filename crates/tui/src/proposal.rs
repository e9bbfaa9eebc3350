//! An undo, a redo or a fork, shown before it is made.

use ratatui::text::{Line, Span};
use rutter_core::{Direction, SessionId};
use rutter_protocol::Changes;

use crate::Lines;
use crate::render::{self, theme};

const MAX_FILES: usize = 6;

pub struct Proposal {
    pub session: SessionId,
    pub title: String,
    pub action: Action,
}

pub enum Action {
    /// `prompt` then returns to the composer.
    Restore {
        direction: Direction,
        turns: u64,
        prompt: String,
        changes: Changes,
    },
    Fork(u64),
}

impl Proposal {
    /// In at most `rows`, unless the question and its keys alone need more.
    pub fn lines(&self, width: u16, rows: usize) -> Lines {
        let inner = width.saturating_sub(2);
        let mut lines = render::wrap(Line::styled(&self.title, theme::BOLD), inner, Line::default());
        let room = rows.saturating_sub(lines.len() + 2);
        let (verb, has_diff) = match &self.action {
            Action::Restore { direction, changes, .. } => {
                lines.extend(preview(changes, *direction, inner, room));
                (direction.as_str(), !changes.diff.is_empty())
            }
            Action::Fork(_) => {
                let words = "A new session takes the conversation that far. No file changes.";
                lines.extend(render::wrap(words.into(), inner, Line::default()));
                ("fork", false)
            }
        };
        let keys = [("y", verb), ("n", "no")].into_iter().chain(has_diff.then_some(("ctrl-o", "whole diff")));
        let keys = keys.flat_map(|(key, words)| {
            [Span::styled(format!("[{key}] "), theme::ACCENT), format!("{words}  ").into()]
        });
        lines.extend([Line::default(), keys.collect()]);
        let barred = |line: Line<'static>| {
            render::clip([Span::styled("▌ ", theme::WARN)].into_iter().chain(line).collect(), width)
        };
        lines.into_iter().map(barred).collect()
    }
}

/// The files, and as much of the diff as there is room for.
fn preview(changes: &Changes, direction: Direction, width: u16, rows: usize) -> Lines {
    let shown = MAX_FILES.min(rows.saturating_sub(2));
    let mut lines: Lines = changes.files.iter().take(shown).map(|file| file.line().into()).collect();
    let more = changes.files.len().saturating_sub(shown) + changes.more_files;
    lines.extend((more > 0).then(|| format!("and {}", render::counted(more, "more file")).into()));
    lines.extend(lines.is_empty().then(|| "No file changes, only the conversation.".into()));
    if let Some((first, others)) = changes.not_restored.split_first() {
        let others = if others.is_empty() { String::new() } else { format!(" (1 of {})", others.len() + 1) };
        lines.push(format!("Not restored{others}: {first}").into());
    }
    let room = rows.saturating_sub(lines.len() + 2);
    if room > 2 && !changes.diff.is_empty() {
        let caption = if direction == Direction::Undo { "This is taken back:" } else { "This is put back:" };
        lines.extend([Line::default(), Span::styled(caption, theme::DIM).into()]);
        lines.extend(render::file_diffs(&changes.diff, width, room));
    }
    lines
}
