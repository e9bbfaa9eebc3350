//! A reply while it streams in. Its deltas are a start of the text that will be logged, and may stop early.

use crate::Lines;
use crate::render::MarkdownStream;

/// A terminal that narrows wraps the live rows anew, and what that pushes off its top cannot be erased.
const LIVE_ROWS: usize = 3;
const LIVE_CELLS: usize = 240;

#[derive(Default)]
pub struct Reply {
    pub reasoning: String,
    stream: MarkdownStream,
    printed: bool,
}

impl Reply {
    pub fn push(&mut self, text: &str) {
        self.stream.push(text);
    }

    pub fn text(&self) -> &str {
        self.stream.text()
    }

    pub fn has_printed(&self) -> bool {
        self.printed
    }

    pub fn take_finished(&mut self, width: u16) -> Lines {
        let lines = self.stream.take_finished(width);
        self.printed |= !lines.is_empty();
        lines
    }

    /// The last few rows of what has not been printed.
    pub fn live(&self, width: u16) -> Lines {
        let mut lines = self.stream.live(width);
        let rows = (LIVE_CELLS / usize::from(width.max(1))).clamp(1, LIVE_ROWS);
        lines.split_off(lines.len().saturating_sub(rows))
    }

    /// The lines of `whole` that have not been printed.
    pub fn finish(mut self, whole: &str, width: u16) -> Lines {
        self.stream.push(rutter_core::text::tail(whole, whole.len().saturating_sub(self.text().len())));
        self.stream.finish(width)
    }
}
