//! On stderr: a line for each attempt, and on a terminal a bar below them.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rutter_core::text::printable;

use crate::{Attempt, Cell, Verdict};

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub fn new(planned: usize, unscored: usize) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} cells, {elapsed}");
        let bar = ProgressBar::new(planned as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_position((planned - unscored) as u64)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_secs(1));
        let progress = Self(bar);
        progress.say(&format!("{unscored} of {planned} cells to run"));
        progress
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }

    pub fn ended(&self, attempt: &Attempt) {
        let Cell { task, subject, repetition } = &attempt.cell;
        let verdict = match attempt.verdict {
            Verdict::Passed => "passed",
            Verdict::Failed => "failed",
            Verdict::Infrastructure => "not scored",
        };
        let reason = attempt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let (done, all, seconds) = (self.0.position(), self.0.length().unwrap_or_default(), attempt.seconds);
        self.say(&format!(
            "[{done}/{all}] {task}, {subject} #{repetition}, {seconds:.1} s, {verdict}{reason}"
        ));
    }

    pub fn say(&self, line: &str) {
        self.0.suspend(|| writeln!(std::io::stderr(), "{}", printable(line)).ok());
    }
}
