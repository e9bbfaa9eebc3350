//! What a run shows on stderr: a line for each thing that happens and, on a terminal, a live one below.

use std::collections::BTreeMap;
use std::time::Duration;

use console::{Style, style};
use indicatif::{ProgressBar, ProgressStyle};
use rutter_core::{
    Block, CallId, CallStatus, Delta, Event, Fact, Millis, Mode, Output, TaskChange, TaskId, Usage, spoken,
    text,
};
use rutter_protocol::view;

use crate::output;

const LINE_CHARS: usize = 160;
const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    /// If not, only warnings are shown.
    chatty: bool,
    spinner: ProgressBar,
    /// The end of what is streaming.
    stream: String,
    /// The line of each call that has no result yet.
    open: BTreeMap<CallId, String>,
    last_shown: Option<CallId>,
    introduced: bool,
    tasks: BTreeMap<TaskId, TaskSeen>,
}

#[derive(Default)]
struct TaskSeen {
    /// While it runs.
    since: Option<Millis>,
    usage: Usage,
}

impl Progress {
    pub fn new(chatty: bool) -> Self {
        let spinner = if chatty { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        if let Ok(look) = ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3.dim} {wide_msg:.dim}")
            && !spinner.is_hidden()
        {
            spinner.set_style(look);
            spinner.enable_steady_tick(TICK);
        }
        Self {
            chatty,
            spinner,
            stream: String::new(),
            open: BTreeMap::new(),
            last_shown: None,
            introduced: false,
            tasks: BTreeMap::new(),
        }
    }

    pub fn event(&mut self, fact: &Fact) {
        match fact {
            Fact::TurnStarted(settings) | Fact::RunResumed { settings, .. }
                if !std::mem::replace(&mut self.introduced, true) =>
            {
                let mode = if settings.mode == Mode::Workspace {
                    String::new()
                } else {
                    format!(" ({})", settings.mode)
                };
                let line = format!("{} in {}{mode}", settings.model, settings.workspace.display());
                self.tell(&line, Style::new().dim());
            }
            Fact::Warning { text } => self.warn(text),
            Fact::SummaryRequest(_) => self.status("summarising earlier steps"),
            Fact::Compacted(_) => self.tell("compacted the context", Style::new().dim()),
            Fact::ModelRequest => self.status("waiting for the model"),
            Fact::ModelRetry { error, wait_ms } => {
                self.warn(&format!(
                    "retrying in {:.1}s: {error}",
                    Duration::from_millis(*wait_ms).as_secs_f64()
                ));
                self.status("waiting to retry");
            }
            Fact::ModelResponse { blocks, .. }
                if blocks.iter().any(|block| matches!(block, Block::Call { .. })) =>
            {
                self.tell(spoken(blocks).trim(), Style::new());
            }
            Fact::FunctionCall { call, name, arguments, parent } => {
                let mark = if parent.is_some() { "  ·" } else { "•" };
                self.open
                    .insert(call.clone(), format!("{mark} {}", view::call_line(name, arguments, LINE_CHARS)));
            }
            Fact::ToolDispatch { call, .. } => {
                self.show_call(call);
                self.status("running");
            }
            Fact::FunctionResponse { call, output, .. } => {
                if output.status != CallStatus::Ok {
                    if self.last_shown.as_ref() != Some(call) {
                        self.show_call(call);
                    }
                    self.tell(&format!("  {}", trouble(output)), Style::new().red());
                }
                self.open.remove(call);
            }
            _ => {}
        }
    }

    /// A line when a task starts and when it ends, and the running ones on the live line.
    pub fn graph(&mut self, event: &Event) {
        let Fact::TaskChanged { task, change } = &event.fact else { return };
        let seen = self.tasks.entry(task.clone()).or_default();
        let seconds = |since: Millis| event.at.saturating_sub(since) / 1000;
        match change {
            TaskChange::Started { child } => {
                seen.since = Some(event.at);
                self.tell(&format!("  ◦ {task} started as session {child}"), Style::new().dim());
            }
            TaskChange::Progressed { usage } => seen.usage = *usage,
            TaskChange::Ended { state, usage, .. } => {
                seen.usage = *usage;
                let time =
                    seen.since.take().map(|since| format!(" in {}s", seconds(since))).unwrap_or_default();
                self.tell(&format!("  ◦ {task} {state}{time} · {}", view::usage_line(usage)), Style::new());
            }
            _ => return,
        }
        let running = self.tasks.iter().filter_map(|(task, seen)| {
            Some(format!(
                "{task} {}s {}",
                seconds(seen.since?),
                view::count(seen.usage.input_tokens.saturating_add(seen.usage.output_tokens))
            ))
        });
        self.spinner.set_message(running.collect::<Vec<_>>().join(" · "));
    }

    pub fn tasks_usage(&self) -> Usage {
        let mut sum = Usage::default();
        self.tasks.values().for_each(|seen| sum += seen.usage);
        sum
    }

    pub fn delta(&mut self, delta: &Delta) {
        if self.spinner.is_hidden() {
            return;
        }
        let (Delta::Text { text } | Delta::Reasoning { text } | Delta::Output { text, .. }) = delta;
        self.stream = text::tail(&(std::mem::take(&mut self.stream) + text), 1024).to_owned();
        let line = text::one_line(self.stream.trim_end().lines().last().unwrap_or_default(), 1024);
        let columns = usize::from(console::Term::stderr().size().1);
        self.spinner.set_message(text::tail(&line, columns.saturating_sub(8)).to_owned());
    }

    pub fn status(&mut self, status: &'static str) {
        self.stream.clear();
        self.spinner.set_message(status);
    }

    pub fn warn(&self, warning: &str) {
        self.spinner.suspend(|| output::note(style(text::printable(warning)).for_stderr().yellow()));
    }

    /// Takes the live line away while a person types, or brings it back.
    pub fn set_paused(&self, paused: bool) {
        if paused {
            self.spinner.finish_and_clear();
        } else if self.spinner.is_finished() && !self.spinner.is_hidden() {
            self.spinner.reset();
            self.spinner.enable_steady_tick(TICK);
        }
    }

    pub fn clear(&self) {
        self.spinner.finish_and_clear();
    }

    fn show_call(&mut self, call: &CallId) {
        if let Some(line) = self.open.get(call) {
            self.tell(line, Style::new().cyan());
            self.last_shown = Some(call.clone());
        }
    }

    fn tell(&self, lines: &str, look: Style) {
        if self.chatty && !lines.is_empty() {
            self.spinner.suspend(|| output::note(look.for_stderr().apply_to(text::printable(lines))));
        }
    }
}

/// An error says what it is first, and a command's status comes last.
fn trouble(output: &Output) -> String {
    let mut lines = output.text.lines();
    let line = if output.status == CallStatus::Error { lines.next() } else { lines.next_back() };
    text::one_line(line.unwrap_or_default().trim_end_matches(" Output so far:"), LINE_CHARS)
}
