//! A tool call from its proposal to its result, with the calls that its script makes.

use ratatui::text::{Line, Span};
use rutter_core::{CallId, CallStatus, Output, text};

use crate::Lines;
use crate::render::{self, CallState, theme};

/// Of a call that is running, or nested.
const KEPT_BYTES: usize = 16 << 10;
const SHOWN_NESTED: usize = 4;

pub struct Call {
    pub id: CallId,
    name: String,
    arguments: String,
    progress: Progress,
    nested: Vec<Call>,
}

enum Progress {
    Waiting,
    /// With the end of what it has printed.
    Running(String),
    Done(Output),
}

/// Among `calls` and those nested in them.
pub fn find<'a>(calls: &'a mut [Call], id: &CallId) -> Option<&'a mut Call> {
    calls
        .iter_mut()
        .rev()
        .find_map(|call| if call.id == *id { Some(call) } else { find(&mut call.nested, id) })
}

impl Call {
    pub fn new(id: &CallId, name: &str, arguments: &str) -> Self {
        let (name, arguments) = (name.into(), arguments.into());
        Self { id: id.clone(), name, arguments, progress: Progress::Waiting, nested: Vec::new() }
    }

    pub fn nest(&mut self, call: Call) {
        self.nested.push(call);
    }

    pub fn start(&mut self) {
        self.progress = Progress::Running(String::new());
    }

    pub fn print(&mut self, more: &str) {
        if let Progress::Running(output) = &mut self.progress {
            output.push_str(more);
            output.drain(..output.len() - text::tail(output, KEPT_BYTES).len());
        }
    }

    pub fn finish(&mut self, output: &Output) {
        self.progress = Progress::Done(output.clone());
    }

    pub fn finish_nested(&mut self, output: &Output) {
        self.progress =
            Progress::Done(Output { text: text::clip(&output.text, KEPT_BYTES).into(), ..output.clone() });
    }

    pub fn lines(&self, expanded: bool, width: u16) -> Lines {
        let state = match &self.progress {
            Progress::Waiting => CallState::Waiting,
            Progress::Running(output) => CallState::Running { output },
            Progress::Done(output) => CallState::Done(output),
        };
        let nested = self.nested_lines(expanded, width.saturating_sub(2));
        render::call(&self.name, &self.arguments, state, nested, expanded, width)
    }

    /// Folded: the last few on a line each, under a count of all.
    fn nested_lines(&self, expanded: bool, width: u16) -> Lines {
        if expanded {
            return self.nested.iter().flat_map(|call| call.lines(true, width)).collect();
        }
        let hidden = self.nested.len().saturating_sub(SHOWN_NESTED);
        let failed = |call: &&Call| matches!(&call.progress, Progress::Done(output) if output.status != CallStatus::Ok);
        let failures = match self.nested.iter().filter(failed).count() {
            0 => String::new(),
            failures => format!(", {failures} failed"),
        };
        let count = format!("… {} calls{failures}", self.nested.len());
        let count = (hidden > 0).then(|| Line::from(Span::styled(count, theme::DIM)));
        let last =
            self.nested.iter().skip(hidden).filter_map(|call| call.lines(false, width).into_iter().next());
        count.into_iter().chain(last).collect()
    }
}
