//! What a person is asked, and the keys that answer it.

use ratatui::text::{Line, Span};
use rutter_core::{Decision, Grant, ParkedCall, Prompt, SessionId, TaskId, listed};
use rutter_protocol::{State, view};

use crate::Lines;
use crate::render::{self, theme};

#[derive(Clone, PartialEq)]
pub enum Subject {
    Prompt(Prompt),
    Parked(ParkedCall),
}

/// A subject, and who raises it.
#[derive(Clone, PartialEq)]
pub struct Need {
    pub subject: Subject,
    /// The task and its session, unless the open session asks.
    pub child: Option<(TaskId, SessionId)>,
}

impl Need {
    pub fn all_in(state: &State, child: Option<(TaskId, SessionId)>) -> impl Iterator<Item = Self> {
        let parked = state.parked.iter().cloned().map(Subject::Parked);
        let subjects = state.prompts.iter().cloned().map(Subject::Prompt).chain(parked);
        subjects.map(move |subject| Self { subject, child: child.clone() })
    }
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
    /// This key chose a grant that lasts. It may as well begin a word, so Enter must follow.
    Confirm(char),
    /// To an answer or a reason.
    Words,
}

pub struct Asking {
    pub need: Need,
    pub focus: Focus,
}

impl Asking {
    pub fn choice(&self, typed: char) -> Option<Choice> {
        self.choices().into_iter().find(|(key, ..)| *key == typed).map(|(.., choice)| choice)
    }

    pub fn is_question(&self) -> bool {
        matches!(self.need.subject, Subject::Prompt(Prompt::Question { .. }))
    }

    fn choices(&self) -> Vec<(char, &str, Choice)> {
        match &self.need.subject {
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
        let (title, mut detail) = match &self.need.subject {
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
        let task =
            self.need.child.iter().map(|(task, _)| Span::styled(format!("Task {task}: "), theme::ACCENT));
        let title = task.chain([Span::styled(title, theme::BOLD)]).collect();
        let mut lines = render::wrap(title, inner, Line::default());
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
        let mut rows = vec![Line::default()];
        for (key, words, _) in self.choices() {
            let lit = self.focus == Focus::Keys || self.focus == Focus::Confirm(key);
            let key_style = if lit { theme::ACCENT } else { theme::DIM };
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
        if let Focus::Confirm(key) = self.focus {
            let span = if key == 's' { "for this session" } else { "always" };
            rows.push(Line::styled(
                format!("Press enter to allow it {span}, or esc to go back."),
                theme::BOLD,
            ));
        }
        let wrapped = |row: Line| match row.width() {
            0 => vec![Line::default()],
            _ => render::wrap(row, width, "    ".into()),
        };
        rows.into_iter().flat_map(wrapped).collect()
    }
}
