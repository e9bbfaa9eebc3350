//! What a person is asked, and the keys that answer it.

use std::time::{Duration, Instant};

use ratatui::text::{Line, Span};
use rutter_core::{Decision, Grant, ParkedCall, Prompt, listed};
use rutter_protocol::view;

use crate::Lines;
use crate::render::{self, theme};

/// A key that comes sooner than this after the prompt was meant for the composer.
const GUARD: Duration = Duration::from_millis(700);

#[derive(Clone, PartialEq)]
pub enum Subject {
    Prompt(Prompt),
    Parked(ParkedCall),
}

#[derive(Clone)]
pub enum Choice {
    Grant(Grant),
    /// Go on to type a reason for a denial.
    Explain,
    Words(String),
    Decide(Decision),
}

/// Where typing goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    /// To a message that the person was writing.
    Draft,
    Keys,
    /// To an answer or a reason.
    Words,
}

pub struct Asking {
    pub subject: Subject,
    pub focus: Focus,
    since: Instant,
}

impl Asking {
    pub fn new(subject: Subject, focus: Focus) -> Self {
        Self { subject, focus, since: Instant::now() }
    }

    pub fn guard_again(&mut self) {
        self.since = Instant::now();
    }

    pub fn is_guarded(&self) -> bool {
        self.since.elapsed() < GUARD
    }

    #[cfg(test)]
    pub fn end_guard(&mut self) {
        self.since -= GUARD;
    }

    pub fn is_question(&self) -> bool {
        matches!(self.subject, Subject::Prompt(Prompt::Question { .. }))
    }

    pub fn choices(&self) -> Vec<(char, &str, Choice)> {
        match &self.subject {
            Subject::Prompt(Prompt::Approval { .. }) => vec![
                ('y', "once", Choice::Grant(Grant::Once)),
                ('s', "this session", Choice::Grant(Grant::Session)),
                ('a', "always", Choice::Grant(Grant::Always)),
                ('n', "no", Choice::Grant(Grant::Deny)),
                ('r', "no, with a reason", Choice::Explain),
            ],
            Subject::Prompt(Prompt::Question { question, .. }) => ('1'..='9')
                .zip(&question.choices)
                .map(|(key, choice)| (key, choice.as_str(), Choice::Words(choice.clone())))
                .collect(),
            Subject::Parked(_) => vec![
                ('y', "it was done", Choice::Decide(Decision::Done)),
                ('n', "it was not done", Choice::Decide(Decision::NotDone)),
                ('u', "unknown: the model checks", Choice::Decide(Decision::Unknown)),
            ],
        }
    }

    /// In at most `rows`, unless the question and its keys alone need more.
    pub fn lines(&self, width: u16, rows: usize) -> Lines {
        let inner = width.saturating_sub(2);
        let plain = |text: &str| -> Lines {
            text.lines().flat_map(|line| render::wrap(line.into(), inner, "  ".into())).collect()
        };
        let (title, mut detail) = match &self.subject {
            Subject::Prompt(Prompt::Approval { approval, .. }) => {
                // The detail is a reason, and then a command or the lines of a change.
                let is_diff = !approval.detail.lines().any(|line| line.starts_with("$ "));
                let detail = if is_diff {
                    render::unified(&approval.detail, inner, usize::MAX)
                } else {
                    plain(&approval.detail)
                };
                (format!("May Rutter {}?", listed(&approval.permissions).replace('\n', "\\n")), detail)
            }
            Subject::Prompt(Prompt::Question { question, .. }) => (question.question.clone(), Lines::new()),
            Subject::Parked(ParkedCall { name, arguments, evidence, .. }) => (
                "Rutter stopped during this call. Did it take effect?".into(),
                plain(&format!("{name} {}\n{evidence}", view::call_subject(arguments))),
            ),
        };
        let mut lines = render::wrap(Line::styled(title, theme::BOLD), inner, Line::default());
        let keys = self.keys(inner);
        let room = rows.saturating_sub(lines.len() + keys.len());
        if detail.len() > room {
            let hidden = detail.drain(room.saturating_sub(1)..).len();
            let more = format!("… {hidden} more lines: ctrl-o shows all");
            detail.push(render::clip(Line::styled(more, theme::BOLD), inner));
        }
        lines.extend(detail.into_iter().chain(keys));
        let barred =
            |line: Line<'static>| [Span::styled("▌ ", theme::WARN)].into_iter().chain(line).collect();
        lines.into_iter().map(barred).collect()
    }

    fn keys(&self, width: u16) -> Lines {
        let key_style = if self.focus == Focus::Keys { theme::ACCENT } else { theme::DIM };
        let mut rows = vec![Line::default()];
        for (key, words, _) in self.choices() {
            let spans = [Span::styled(format!("[{key}] "), key_style), Span::raw(words)];
            let needed = spans.iter().map(Span::width).sum::<usize>() + 2;
            match rows.last_mut().filter(|row| row.width() > 0 && row.width() + needed <= width.into()) {
                Some(row) if !self.is_question() => row.extend([Span::raw("  ")].into_iter().chain(spans)),
                _ => rows.push(spans.into_iter().collect()),
            }
        }
        if self.focus == Focus::Draft {
            rows.push(Line::styled("Send your message, or press tab to answer this first.", theme::DIM));
        }
        let wrapped = |row: Line| match row.width() {
            0 => vec![Line::default()],
            _ => render::wrap(row, width, "    ".into()),
        };
        rows.into_iter().flat_map(wrapped).collect()
    }
}
