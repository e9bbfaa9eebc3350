//! A reply while it streams in. Deltas are only a preview: the logged text has the last word.

use std::time::{Duration, Instant};

use crate::Lines;
use crate::render::{self, Level, MarkdownStream};

/// A reply that arrives in one rush is the likeliest to lose deltas, so it is printed from the log instead.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Reply {
    pub reasoning: String,
    /// Whether the deltas are known to have come from the start. If not, none reaches the scrollback.
    pub from_start: bool,
    stream: MarkdownStream,
    began: Option<Instant>,
    /// Lines that are finished and not yet printed.
    held: Lines,
    /// How much of the text has had its lines printed, once any has.
    printed: Option<usize>,
}

impl Reply {
    pub fn new(from_start: bool) -> Self {
        Self { from_start, ..Self::default() }
    }

    pub fn push(&mut self, text: &str) {
        self.began.get_or_insert_with(Instant::now);
        // What follows a gap would spoil the lines that are still to be printed.
        if self.from_start || !self.has_printed() {
            self.stream.push(text);
        }
    }

    pub fn text(&self) -> &str {
        self.stream.text()
    }

    pub fn has_printed(&self) -> bool {
        self.printed.is_some()
    }

    pub fn take_finished(&mut self, width: u16) -> Lines {
        self.held.extend(self.stream.take_finished(width));
        if self.held.is_empty() || !self.from_start || self.began.is_none_or(|began| began.elapsed() < GRACE)
        {
            return Lines::new();
        }
        self.printed = Some(self.text().len());
        std::mem::take(&mut self.held)
    }

    /// The last lines of those not printed.
    pub fn live(&self, width: u16, rows: usize) -> Lines {
        let open = self.stream.live(width);
        let excess = (self.held.len() + open.len()).saturating_sub(rows);
        self.held.iter().chain(&open).skip(excess).cloned().collect()
    }

    /// The lines of `truth` that have not been printed.
    pub fn finish(mut self, truth: &str, width: u16) -> Lines {
        let Some(printed) = self.printed else { return render::markdown(truth, width) };
        if let Some(rest) = truth.strip_prefix(self.text()) {
            self.stream.push(rest);
            self.held.extend(self.stream.finish(width));
            return self.held;
        }
        // Deltas were dropped on the way, so the lines are compared.
        let mut shown = MarkdownStream::default();
        shown.push(rutter_core::text::head(self.text(), printed));
        let (shown, mut lines) = (shown.take_finished(width), render::markdown(truth, width));
        let same = shown.iter().zip(&lines).take_while(|(shown, line)| shown == line).count();
        let notice = (same < shown.len()).then(|| {
            render::notice(Level::Warning, "Some text above was missed. From that point on:", width)
        });
        lines.splice(..same, notice.into_iter().flatten());
        lines
    }

    #[cfg(test)]
    pub fn end_grace(&mut self) {
        self.began = Instant::now().checked_sub(GRACE);
    }
}
