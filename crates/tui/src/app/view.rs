//! Lays out the live area.
//!
//! It has no borders and no padding to the right: a terminal that narrows would wrap them, and push rows
//! into its scrollback, where they cannot be erased.

use ratatui::text::{Line, Span};
use rutter_core::{Message, Settings, Spending, Status, text};

use super::App;
use crate::composer::View;
use crate::prompt::Focus;
use crate::render::{self, Level, theme};
use crate::screen::{Frame, Size};
use crate::transcript::Entry;
use crate::turn::{Turn, now};
use crate::{Lines, shell, status};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const MAX_INPUT_ROWS: usize = 16;
const MAX_PROGRESS_ROWS: usize = 16;
const MAX_TASKS: usize = 5;
const MAX_WAITING: usize = 3;
const AWAITING_WORKER: &str = "Waiting for a worker";

impl From<View> for Frame {
    fn from(View { mut lines, cursor: (column, row), popup }: View) -> Self {
        lines.extend(popup);
        Self { lines, caret: Some((row.into(), column.into())) }
    }
}

impl App {
    pub fn resize(&mut self, size: Size) {
        let width = size.columns.try_into().unwrap_or(u16::MAX);
        self.size = size;
        if std::mem::replace(&mut self.transcript.width, width) != width && self.pager.is_some() {
            let lines = match self.pager.as_ref().and_then(|pager| pager.diff.as_ref()) {
                Some(diff) => render::file_diffs(diff, width, usize::MAX),
                None => self.expanded(),
            };
            if let Some(pager) = &mut self.pager {
                pager.rewrap(lines);
            }
        }
    }

    /// Whether the next frame would differ though nothing happened.
    pub fn is_animated(&self) -> bool {
        let may_turn_slow = self.is_on_fleet() && self.link.longest_wait().is_some();
        self.pager.is_none() && (self.activity().is_some() || may_turn_slow)
    }

    pub fn take_finished(&mut self) -> Lines {
        self.transcript.take_finished()
    }

    pub fn pager_view(&self) -> Option<Lines> {
        Some(self.pager.as_ref()?.view(self.transcript.width, self.size.rows))
    }

    pub fn frame(&self) -> Frame {
        let (width, rows) = (self.transcript.width, self.size.rows.saturating_sub(1).max(1));
        let input = self.input_area(rows.saturating_sub(2).clamp(1, MAX_INPUT_ROWS));
        let mut room = rows.saturating_sub(input.lines.len() + 1);
        // The sections nearest the composer matter most, and are given their rows first.
        let prompt = self.asking.as_ref().filter(|_| self.menu.is_none());
        let prompt = prompt.map(|asking| asking.lines(width, room.saturating_sub(1)));
        let shell = self.shell.as_ref().map(|shell| shell.run.lines(MAX_TASKS, width));
        let graph = self.session.as_ref().filter(|_| self.menu.is_none());
        let graph = graph.map(|session| render::graph(&session.graph, now(), width));
        let progress = graph.filter(|rows| !rows.is_empty()).unwrap_or_else(|| self.tasks());
        let state = self.activity_line().into_iter().chain(progress).collect();
        let mut sections = Vec::new();
        for section in [prompt.unwrap_or_default(), self.waiting(), state, shell.unwrap_or_default()] {
            if !section.is_empty() && (section.len() < room || sections.is_empty()) {
                room = room.saturating_sub(section.len() + 1);
                sections.push(section);
            }
        }
        let asked = self.asking.as_ref().is_some_and(|asking| asking.is_question());
        let mut lines = self.transcript.live(if asked { 0 } else { room.min(MAX_PROGRESS_ROWS) });
        for section in sections.into_iter().rev() {
            lines.push(Line::default());
            lines.extend(section);
        }
        lines.push(Line::default());
        let mut frame = Frame { lines, caret: None };
        frame.append(input);
        frame.fit(rows);
        frame
    }

    pub(super) fn greet(&mut self) {
        self.heading("Rutter", &self.new_workspace());
    }

    pub(super) fn heading(&mut self, title: &str, detail: &str) {
        let spans = vec![
            Span::styled(title.to_owned(), theme::ACCENT),
            Span::styled(format!("  {detail}"), theme::DIM),
        ];
        self.transcript.add(Entry::Lines(vec![spans.into()]));
    }

    pub(super) fn expanded(&self) -> Lines {
        let mut lines = self.transcript.expanded();
        lines.extend(self.asking.iter().flat_map(|asking| asking.lines(self.transcript.width, usize::MAX)));
        lines
    }

    fn input_area(&self, rows: usize) -> Frame {
        let (width, rows) = (self.transcript.width, rows as u16);
        if let Some(menu) = &self.menu {
            let Some(doomed) = &menu.doomed else { return menu.picker.view(width, rows.min(13)).into() };
            let question = format!("Delete “{}” for good?\n[y] delete  [n] keep", doomed.summary.title);
            return Frame { lines: render::notice(Level::Warning, &question, width), caret: None };
        }
        if let Some(proposal) = &self.proposal {
            return Frame { lines: proposal.lines(width, rows.into()), caret: None };
        }
        let is_task = self.session.as_ref().is_some_and(|session| session.parent.is_some());
        let placeholder = match &self.asking {
            Some(asking) if asking.is_question() => "Type an answer",
            Some(asking) if asking.focus == Focus::Words => "Say why not, or what to do instead",
            Some(_) => "Press a key above, or esc to cancel the turn",
            None if is_task => "Enter steers this task · /back returns to its supervisor",
            None if self.is_running() => "Enter steers this turn, tab queues the next",
            None if !self.attachments.is_empty() => "The output goes to the model with your next message",
            None if self.launch.address.is_remote() => "Ask anything · / commands",
            None => "Ask anything · / commands · @ files · ! shell",
        };
        let view = self.composer.view(width, rows, placeholder);
        let has_popup = !view.popup.is_empty();
        let mut frame = Frame::from(view);
        frame.lines.extend((!has_popup).then(|| self.status_line()));
        frame
    }

    fn status_line(&self) -> Line<'static> {
        let width = self.transcript.width;
        match (&self.hint, &self.settings) {
            (Some(hint), _) => render::clip(format!("  {hint}").into(), width),
            (None, None) => Line::default(),
            (None, Some(settings)) => {
                let mut spending = Spending::default();
                if let Some(session) = &self.session {
                    spending = session.spending;
                    spending.context_tokens = session.compacted_tokens.unwrap_or(spending.context_tokens);
                }
                let Settings { model, mode, context_window, .. } = settings;
                let status = status::Status { model, mode: *mode, context_window: *context_window, spending };
                status.line(width)
            }
        }
    }

    fn activity(&self) -> Option<&'static str> {
        let thinks = self.transcript.reply.as_ref().is_some_and(|reply| reply.text().is_empty());
        let is_moving = self.session.as_ref().is_some_and(|session| session.moving);
        match self.turn() {
            turn if turn.is_cancelling() => Some("Cancelling"),
            _ if self.asking.is_some() => None,
            Turn::Lost { .. } => Some("Reconnecting"),
            Turn::Running { .. } if is_moving => Some(AWAITING_WORKER),
            Turn::Running { .. } if self.transcript.summarising => Some("Compacting"),
            Turn::Running { .. } => Some(if thinks { "Thinking" } else { "Working" }),
            _ if self.awaits_worker() => Some(AWAITING_WORKER),
            _ if !self.outbox.is_empty() => Some("Sending"),
            _ => None,
        }
    }

    fn activity_line(&self) -> Option<Line<'static>> {
        let time = self.turn().running_time().or(self.link.longest_wait());
        let time = render::elapsed(time.unwrap_or_default().as_secs());
        let spinner = SPINNER.iter().cycle().nth((self.opened.elapsed().as_millis() / 100 % 10) as usize)?;
        let stopped = matches!(self.status(), Status::Interrupted | Status::Parked) && self.asking.is_none();
        let (mark, words, rest) = match self.activity() {
            _ if self.shell.is_some() => ("●", "Running your command", "esc to interrupt".into()),
            Some(activity) => (*spinner, activity, format!("{time} · esc to cancel")),
            None if stopped => ("○", "Interrupted", "enter to go on · esc to drop the turn".into()),
            None => return None,
        };
        let spans = vec![
            Span::styled(mark, theme::ACCENT),
            format!(" {words}").into(),
            Span::styled(format!(" · {rest}"), theme::DIM),
        ];
        Some(render::clip(spans.into(), self.transcript.width))
    }

    /// The tasks around the first that is not done.
    fn tasks(&self) -> Lines {
        let tasks = self.session.as_ref().and_then(|session| session.tasks.as_array());
        let tasks =
            tasks.filter(|_| self.asking.is_none() && self.menu.is_none()).map_or(&[][..], Vec::as_slice);
        let Some(next) = tasks.iter().position(|task| task["status"] != "done") else { return Lines::new() };
        let first = next.saturating_sub(1).min(tasks.len().saturating_sub(MAX_TASKS));
        let shown = tasks.iter().skip(first).take(MAX_TASKS).cloned().collect();
        let lines = render::tasks(&shown, self.transcript.width.saturating_sub(2));
        let more = tasks.len().saturating_sub(first + MAX_TASKS);
        let more = (more > 0).then(|| Line::from(Span::styled(format!("… {more} more"), theme::DIM)));
        lines
            .into_iter()
            .chain(more)
            .map(|line| [Span::raw("  ")].into_iter().chain(line).collect())
            .collect()
    }

    fn waiting(&self) -> Lines {
        let (waiting, width) = (&self.transcript.waiting, self.transcript.width);
        let line = |message: &Message| {
            let label = if message.queued { "↳ next turn  " } else { "↳ next step  " };
            let words = text::one_line(shell::split(&message.text).0, width.into());
            Line::from(vec![Span::styled(label, theme::CODE), words.into()])
        };
        let hidden = waiting.len().saturating_sub(MAX_WAITING);
        let earlier = if hidden > 0 { format!("{hidden} more · ") } else { String::new() };
        let hint = (!waiting.is_empty())
            .then(|| Line::styled(format!("  {earlier}↑ takes the last one back"), theme::DIM));
        waiting.values().skip(hidden).map(line).chain(hint).map(|line| render::clip(line, width)).collect()
    }
}
