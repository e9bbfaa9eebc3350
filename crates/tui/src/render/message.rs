//! The small parts of a conversation: messages, reasoning, tasks and notices.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rutter_core::text::one_line;
use serde_json::Value;

use super::{Lines, clip, counted, theme, unescaped, wrap};

const MESSAGE_ROWS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

fn marked(mark: &str, mark_style: Style, text: &str, style: Style, width: u16) -> Lines {
    let spans = vec![Span::styled(mark, mark_style), " ".into(), Span::styled(text.trim_end(), style)];
    wrap(spans.into(), width, "  ".into())
}

pub fn user_message(text: &str, images: usize, expanded: bool, width: u16) -> Lines {
    let mut line =
        Line::from(vec![Span::styled("› ", theme::ACCENT), Span::styled(text.trim_end(), theme::USER)]);
    if images > 0 {
        let gap = if text.trim().is_empty() { "" } else { " " };
        line.push_span(Span::styled(format!("{gap}[{}]", counted(images, "image")), theme::DIM));
    }
    let mut lines = wrap(line, width, "  ".into());
    if !expanded && lines.len() > 2 * MESSAGE_ROWS {
        let middle = MESSAGE_ROWS - 3..lines.len() - 2;
        let more = format!("  … {} more lines: ctrl-o shows all", middle.len());
        lines.splice(middle, [clip(Line::styled(more, theme::DIM), width)]);
    }
    lines
}

/// Folded, it is one line with the start of the thought. Blank reasoning has no lines.
pub fn reasoning(text: &str, expanded: bool, width: u16) -> Lines {
    let text = unescaped(text);
    let (text, style) = (text.trim(), theme::DIM.italic());
    match text.lines().next() {
        None => Lines::new(),
        Some(_) if expanded => marked("∴", theme::DIM, &text.replace("**", ""), style, width),
        Some(first) => {
            let start = one_line(first, width.into()).replace("**", "");
            vec![clip(Line::styled(format!("∴ {start}"), style), width)]
        }
    }
}

pub fn tasks(tasks: &Value, width: u16) -> Lines {
    let task = |task: &Value| {
        let (mark, mark_style, style) = match task["status"].as_str() {
            Some("done") => ("✓", theme::GOOD, theme::DIM),
            Some("in_progress") => ("▸", theme::ACCENT, theme::BOLD),
            _ => ("○", theme::DIM, theme::PLAIN),
        };
        marked(mark, mark_style, task["text"].as_str().unwrap_or_default(), style, width)
    };
    tasks.as_array().into_iter().flatten().flat_map(task).collect()
}

pub fn notice(level: Level, text: &str, width: u16) -> Lines {
    match level {
        Level::Info => marked("·", theme::DIM, text, theme::DIM, width),
        // Yellow is faint on a light theme, so the words keep the usual colour.
        Level::Warning => marked("!", theme::WARN.bold(), text, theme::PLAIN, width),
        Level::Error => marked("✗", theme::BAD.bold(), text, theme::BAD, width),
    }
}
