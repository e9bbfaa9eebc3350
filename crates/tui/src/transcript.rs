//! The conversation as a fold over events: what is finished, and what is still open.

use std::collections::{BTreeMap, VecDeque};

use ratatui::text::Line;
use rutter_core::{Block, Delta, Event, Fact, Interruption, Message, Outcome, Seq, Stop, listed, spoken};
use rutter_protocol::view;

use crate::call::{self, Call};
use crate::past::Turns;
use crate::render::{self, Level};
use crate::reply::Reply;
use crate::{Lines, shell};

/// How far back the pager reaches.
const MAX_ENTRIES: usize = 500;
const LIVE_CALLS: usize = 6;
/// Wider rows would take many more if the terminal narrowed.
const LIVE_CALL_COLUMNS: u16 = 100;

pub enum Entry {
    User(Message),
    Reasoning(String),
    Reply(String),
    Call(Call),
    /// A task has ended.
    Task(Line<'static>),
    Shell(shell::Run),
    Notice(Level, String),
    /// The answer to a command.
    Lines(Lines),
}

#[derive(Default)]
pub struct Transcript {
    pub width: u16,
    /// Messages that the model has not been sent.
    pub waiting: BTreeMap<Seq, Message>,
    pub reply: Option<Reply>,
    /// The model is writing a summary of the conversation.
    pub summarising: bool,
    pub turns: Turns,
    entries: VecDeque<Entry>,
    finished: Lines,
    calls: Vec<Call>,
    approvals: BTreeMap<Seq, String>,
    /// The last turn did not complete, so whatever waits goes ahead of the next message.
    held: bool,
    /// The last entry was a call on one line, which another call may follow without a gap.
    tight: bool,
}

impl Entry {
    fn lines(&self, expanded: bool, width: u16) -> Lines {
        match self {
            Self::User(message) => {
                let words = if expanded { &message.text } else { shell::split(&message.text).0 };
                render::user_message(words, message.images.len(), expanded, width)
            }
            Self::Reasoning(text) => render::reasoning(text, expanded, width),
            Self::Reply(text) => render::markdown(text, width),
            Self::Call(call) => call.lines(expanded, width),
            Self::Task(line) => render::wrap(line.clone(), width, "    ".into()),
            Self::Shell(run) => run.lines(if expanded { usize::MAX } else { shell::SHOWN_LINES }, width),
            Self::Notice(level, text) => render::notice(*level, text, width),
            Self::Lines(lines) => {
                lines.iter().flat_map(|line| render::wrap(line.clone(), width, "    ".into())).collect()
            }
        }
    }
}

impl Transcript {
    pub fn add(&mut self, entry: Entry) {
        let lines = entry.lines(false, self.width);
        if lines.is_empty() {
            return;
        }
        let is_call = matches!(entry, Entry::Call(..) | Entry::Task(..));
        self.finished.extend((!(self.tight && is_call)).then(Line::default));
        self.tight = is_call && lines.len() == 1;
        self.finished.extend(lines);
        self.remember(entry);
    }

    pub fn notice(&mut self, level: Level, text: impl ToString) {
        self.add(Entry::Notice(level, text.to_string()));
    }

    pub fn event(&mut self, event: &Event) {
        match &event.fact {
            Fact::UserMessage(message) => {
                if std::mem::take(&mut self.held) {
                    self.waiting.values_mut().for_each(|message| message.queued = false);
                }
                self.waiting.insert(event.seq, message.clone());
            }
            Fact::MessageWithdrawn { message } => _ = self.waiting.remove(message),
            Fact::TurnStarted(_) => {
                self.held = false;
                if self.waiting.values().all(|message| message.queued) {
                    self.waiting.values_mut().take(1).for_each(|message| message.queued = false);
                }
                let first = self.waiting.values().find(|message| !message.queued);
                self.turns.start(first.map(|message| message.text.clone()).unwrap_or_default());
                self.send_waiting();
            }
            Fact::RestoreStarted(restore) => self.turns.restoring = Some(restore.direction),
            Fact::RestoreFinished => {
                if let Some(news) = self.turns.finish_restore() {
                    self.notice(Level::Info, news);
                }
            }
            Fact::SessionForked { parent: None } => {
                self.notice(Level::Info, "Forked here. The original session stays as it is, in /sessions.");
            }
            Fact::SessionForked { .. } => self.notice(Level::Info, "Forked here from the supervisor."),
            Fact::SessionSent(departure) => {
                self.notice(
                    Level::Warning,
                    format!("The session has moved to {}, and goes on there.", departure.to),
                );
            }
            Fact::SessionReceived { .. } => self.notice(Level::Info, "The session has moved here."),
            Fact::WakeupSet(wakeup) => {
                let prompt = rutter_core::text::one_line(&wakeup.prompt, 60);
                self.notice(Level::Info, format!("Wake-up {} is set: {prompt}", wakeup.id));
            }
            Fact::WakeupRemoved { wakeup } => {
                self.notice(Level::Info, format!("Wake-up {wakeup} is removed."))
            }
            Fact::WakeupPaused { wakeup } => self.notice(Level::Info, format!("Wake-up {wakeup} is paused.")),
            Fact::WakeupResumed { wakeup, .. } => {
                self.notice(Level::Info, format!("Wake-up {wakeup} is resumed."))
            }
            Fact::WakeupFired { wakeup, skipped, .. } => {
                let what =
                    if *skipped { "was due, but its last message still waits." } else { "sends a message." };
                self.notice(Level::Info, format!("Wake-up {wakeup} {what}"));
            }
            Fact::ModelRequest => {
                self.break_off();
                self.send_waiting();
                self.reply = Some(Reply::default());
            }
            Fact::SummaryRequest(_) => {
                self.break_off();
                self.send_if(|message| message.compact && !message.queued);
                self.summarising = true;
            }
            Fact::SummaryResponse { .. } => self.summarising = false,
            Fact::Compacted(_) => {
                self.send_if(|message| message.compact && !message.queued);
                self.notice(
                    Level::Info,
                    "Compacted the earlier steps for the model. The log keeps them all.",
                );
            }
            Fact::SessionConfigured { mode, model, graph } => {
                let mode = mode.map(|mode| format!("The mode is {mode}."));
                let model = model.as_ref().map(|model| format!("The model is {model} from the next turn."));
                for news in
                    mode.into_iter().chain(model).chain(graph.map(|graph| render::graph_use(graph).into()))
                {
                    self.notice(Level::Info, news);
                }
            }
            Fact::QuestionAsked { question, .. } => self.notice(Level::Info, &question.question),
            Fact::QuestionAnswered { text, .. } => self.notice(Level::Info, format!("Answered: {text}")),
            Fact::ModelResponse { blocks, stop, .. } => self.respond(blocks, *stop),
            Fact::ModelRetry { error, wait_ms } => {
                self.break_off();
                self.notice(Level::Warning, format!("Trying again in {} s: {error}", wait_ms.div_ceil(1000)));
            }
            Fact::FunctionCall { call, name, parent, arguments } => {
                let call = Call::new(call, name, arguments);
                match self.calls.iter_mut().find(|open| Some(&open.id) == parent.as_ref()) {
                    Some(parent) => parent.nest(call),
                    None => self.calls.push(call),
                }
            }
            Fact::ToolDispatch { call, .. } => {
                if let Some(open) = call::find(&mut self.calls, call) {
                    open.start();
                }
            }
            Fact::FunctionResponse { call, output, .. } => {
                let outer = self.calls.extract_if(.., |open| open.id == *call).next();
                if let Some(mut outer) = outer {
                    outer.finish(output);
                    self.add(Entry::Call(outer));
                } else if let Some(nested) = call::find(&mut self.calls, call) {
                    nested.finish_nested(output);
                }
            }
            Fact::ApprovalRequested(approval) => {
                _ = self.approvals.insert(event.seq, listed(&approval.permissions))
            }
            Fact::ApprovalAnswered { approval, grant } => {
                let wanted = self.approvals.remove(approval).unwrap_or_else(|| "go on".into());
                let answer = view::grant_words(*grant).trim_end_matches('.');
                self.notice(Level::Info, format!("{answer}: {wanted}"));
            }
            Fact::Wake { text } => {
                let first = text.trim_start_matches("<rutter>").trim_end_matches("</rutter>").lines().next();
                self.notice(Level::Info, first.unwrap_or_default());
            }
            Fact::Warning { text } | Fact::ResumeBlocked { reason: text } => {
                self.notice(Level::Warning, text)
            }
            Fact::SessionRenamed { title } => self.notice(Level::Info, format!("Renamed to “{title}”.")),
            Fact::RunInterrupted { cause } => self.interrupt(*cause),
            Fact::TurnEnded { outcome, reason } => {
                self.break_off();
                self.held = *outcome != Outcome::Completed;
                let reason = reason.as_ref().map_or(".".into(), |reason| format!(": {reason}"));
                match outcome {
                    Outcome::Completed => {}
                    Outcome::Cancelled => self.notice(Level::Warning, format!("Cancelled{reason}")),
                    Outcome::Failed => self.notice(Level::Error, format!("The turn failed{reason}")),
                }
            }
            _ => {}
        }
    }

    pub fn delta(&mut self, delta: &Delta) {
        match (delta, &mut self.reply) {
            (Delta::Text { text }, Some(reply)) => reply.push(text),
            (Delta::Reasoning { text }, Some(reply)) => reply.reasoning.push_str(text),
            (Delta::Output { call, text }, _) => {
                if let Some(open) = call::find(&mut self.calls, call) {
                    open.print(text);
                }
            }
            _ => {}
        }
    }

    /// Forgets the session, and keeps what is yet to be printed.
    pub fn clear(&mut self) {
        *self = Self { width: self.width, finished: std::mem::take(&mut self.finished), ..Self::default() };
    }

    /// Each line is given once.
    pub fn take_finished(&mut self) -> Lines {
        if let Some(reply) = &mut self.reply {
            let (begins, lines) = (!reply.has_printed(), reply.take_finished(self.width));
            if begins && !lines.is_empty() {
                let reasoning = reply.reasoning.clone();
                self.add(Entry::Reasoning(reasoning));
                self.finished.push(Line::default());
            }
            self.finished.extend(lines);
        }
        std::mem::take(&mut self.finished)
    }

    /// The end of the reply, or the calls that have no result yet.
    pub fn live(&self, rows: usize) -> Lines {
        let (mut lines, mut joined) = (Lines::new(), self.tight);
        if let Some(reply) = &self.reply {
            joined = reply.has_printed();
            if !joined {
                let latest =
                    reply.reasoning.trim_end().rsplit('\n').next().filter(|_| reply.text().is_empty());
                lines = render::reasoning(latest.unwrap_or(&reply.reasoning), false, self.width);
            }
            let text = reply.live(self.width);
            lines.extend((!lines.is_empty() && !text.is_empty()).then(Line::default));
            lines.extend(text);
        }
        let narrow = self.width.min(LIVE_CALL_COLUMNS);
        lines.extend(self.calls.iter().take(LIVE_CALLS).flat_map(|call| call.lines(false, narrow)));
        if self.calls.len() > LIVE_CALLS {
            lines.extend(render::notice(
                Level::Info,
                &format!("{} more", self.calls.len() - LIVE_CALLS),
                self.width,
            ));
        }
        lines.splice(..0, (!joined && !lines.is_empty()).then(Line::default));
        lines.split_off(lines.len().saturating_sub(rows))
    }

    /// Everything, with results and reasoning in full.
    pub fn expanded(&self) -> Lines {
        let entries = self.entries.iter().map(|entry| entry.lines(true, self.width));
        let reply = self.reply.iter().flat_map(|reply| {
            [
                render::reasoning(&reply.reasoning, true, self.width),
                render::markdown(reply.text(), self.width),
            ]
        });
        let parts = entries.chain(reply).chain(self.calls.iter().map(|call| call.lines(true, self.width)));
        parts
            .filter(|lines| !lines.is_empty())
            .flat_map(|lines| lines.into_iter().chain([Line::default()]))
            .collect()
    }

    pub fn last_reply(&self) -> Option<&str> {
        self.entries.iter().rev().find_map(|entry| match entry {
            Entry::Reply(text) => Some(text.as_str()),
            _ => None,
        })
    }

    fn remember(&mut self, entry: Entry) {
        self.entries.drain(..self.entries.len().saturating_sub(MAX_ENTRIES - 1));
        self.entries.push_back(entry);
    }

    fn send_waiting(&mut self) {
        self.send_if(|message| !message.queued);
    }

    fn send_if(&mut self, is_due: fn(&Message) -> bool) {
        let sent: Vec<_> = self.waiting.extract_if(.., |_, message| is_due(message)).collect();
        for (_, message) in sent {
            self.add(Entry::User(message));
        }
    }

    fn respond(&mut self, blocks: &[Block], stop: Stop) {
        let thoughts = blocks.iter().filter_map(|block| match block {
            Block::Reasoning { text, .. } => Some(text.as_str()),
            _ => None,
        });
        self.finish_reply(thoughts.collect::<Vec<_>>().join("\n\n"), spoken(blocks));
        match stop {
            Stop::Finished => {}
            Stop::Length => self.notice(Level::Warning, "The model's output limit cut the reply short."),
            Stop::Refused => self.notice(Level::Warning, "The model refused."),
        }
    }

    fn finish_reply(&mut self, reasoning: String, text: String) {
        match self.reply.take().filter(Reply::has_printed) {
            Some(reply) => {
                self.finished.extend(reply.finish(&text, self.width));
                self.tight = false;
                self.remember(Entry::Reply(text));
            }
            None => {
                self.add(Entry::Reasoning(reasoning));
                self.add(Entry::Reply(text));
            }
        }
    }

    /// Keeps what there is of a reply that will never be logged, and marks where it ends.
    pub fn break_off(&mut self) {
        self.summarising = false;
        match &self.reply {
            Some(reply) if !reply.text().trim().is_empty() => {
                self.finish_reply(reply.reasoning.clone(), reply.text().to_owned());
                self.finished
                    .push(render::clip(Line::styled("╌╌ cut off here", render::theme::DIM), self.width));
            }
            _ => self.reply = None,
        }
    }

    fn interrupt(&mut self, cause: Interruption) {
        self.break_off();
        if cause == Interruption::Budget {
            self.notice(Level::Warning, "The turn spent its unattended token budget.");
        }
    }
}
