//! From text and events to styled lines, already wrapped to a width. Nothing here touches the terminal.
//!
//! Every line leaves through [`wrap`] or one of its siblings, which drop what could drive a terminal.

mod blocks;
mod call;
mod diff;
mod graph;
mod highlight;
mod inline;
mod markdown;
mod message;
mod table;
#[cfg(test)]
mod tests;
pub mod theme;
mod wrap;

pub use call::{CallState, call};
pub use diff::{diff, file_diffs, unified};
pub use graph::{by_urgency, graph, graph_use, task_end, task_figures};
pub use markdown::{MarkdownStream, markdown};
pub use message::{Level, notice, reasoning, tasks, user_message};
pub use wrap::{clip, wrap};

type Lines = Vec<ratatui::text::Line<'static>>;

/// Output without its escape sequences. Not for a command or a change, of which they could then hide a part.
pub fn unescaped(text: &str) -> String {
    text.split_inclusive('\n').flat_map(anstream::adapter::strip_str).collect()
}

pub fn elapsed(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        _ => format!("{}m {}s", seconds / 60, seconds % 60),
    }
}

/// Such as `1 line` or `3 lines`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}
