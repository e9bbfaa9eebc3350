//! A session for people to read, as Markdown that is also plain enough for a terminal.

use std::collections::BTreeMap;

use rutter_core::{
    Block, CallId, Event, Fact, Interruption, ParkedCall, Prompt, Repair, SessionId, TaskChange, Usage,
    WakeupId, text,
};
use rutter_protocol::view::{self, fenced};

use crate::sessions::local_time;

const SHORT_LINES: usize = 8;
const SHORT_LINE_CHARS: usize = 200;

pub struct Transcript {
    session: SessionId,
    full: bool,
    /// The name and arguments of each call that has no result yet.
    open: BTreeMap<CallId, (String, String)>,
    usage: Usage,
    /// The wake-up whose message comes next.
    firing: Option<WakeupId>,
}

impl Transcript {
    pub fn new(session: SessionId, full: bool) -> Self {
        Self { session, full, open: BTreeMap::new(), usage: Usage::default(), firing: None }
    }

    pub fn paragraph(&mut self, event: &Event) -> Option<String> {
        let paragraph = match &event.fact {
            Fact::SessionCreated { .. } => format!("# Session {}", self.session),
            Fact::SessionForked { .. } => "*Forked here.*".to_owned(),
            Fact::RestoreStarted(restore) => format!("*The last turn: {}.*", restore.direction),
            Fact::TaskChanged { task, change: TaskChange::Started { child } } => {
                format!("*Task {task} started as session {child}.*")
            }
            Fact::TaskChanged { task, change: TaskChange::Ended { state, .. } } => {
                format!("*Task {task}: {state}.*")
            }
            Fact::SessionSent(departure) => format!("*Moved to {}.*", departure.to),
            Fact::SessionReceived { .. } => "*Moved here.*".to_owned(),
            Fact::SessionImported => "*Imported here.*".to_owned(),
            Fact::WakeupSet(wakeup) => {
                let when = crate::wakeups::when(&wakeup.trigger);
                format!("*Wake-up {} was set: {when}.*\n{}", wakeup.id, fenced(&wakeup.prompt))
            }
            Fact::WakeupRemoved { wakeup } => format!("*Wake-up {wakeup} was removed.*"),
            Fact::WakeupPaused { wakeup } => format!("*Wake-up {wakeup} was paused.*"),
            Fact::WakeupResumed { wakeup, .. } => format!("*Wake-up {wakeup} was resumed.*"),
            Fact::WakeupFired { wakeup, skipped: true, .. } => {
                format!(
                    "*Wake-up {wakeup} was due at {}, but its last message still waits.*",
                    local_time(event.at)
                )
            }
            Fact::WakeupFired { wakeup, .. } => {
                self.firing = Some(wakeup.clone());
                return None;
            }
            Fact::UserMessage(message) if let Some(wakeup) = self.firing.take() => {
                format!("## Wake-up {wakeup} ({})\n\n{}", local_time(event.at), fenced(&message.text))
            }
            Fact::UserMessage(message) => {
                let (time, queued) = (local_time(event.at), if message.queued { ", queued" } else { "" });
                let images = "\n\n*(an image)*".repeat(message.images.len());
                format!("## You ({time}{queued})\n\n{}{images}", message.text)
            }
            Fact::TurnStarted(settings) => {
                let (model, mode, workspace) = (&settings.model, settings.mode, settings.workspace.display());
                format!("## Rutter ({model}, {mode} mode, {workspace})")
            }
            Fact::MessageWithdrawn { .. } => "*A waiting message was taken back.*".to_owned(),
            Fact::Notice { text } | Fact::Wake { text } | Fact::Warning { text } => fenced(text),
            Fact::ApprovalRequested(approval) => {
                fenced(&view::prompt(&Prompt::Approval { id: event.seq, approval: approval.clone() }))
            }
            Fact::ApprovalAnswered { grant, .. } => format!("*{}*", view::grant_words(*grant)),
            Fact::ModelRetry { error, .. } => format!("*Retried:*\n{}", fenced(error)),
            Fact::ContextRepaired(repair) => match repair {
                Repair::Reasoning => "*Earlier reasoning is no longer sent.*",
                Repair::Images { .. } => "*Earlier images are no longer sent.*",
                Repair::Excess { .. } => "*The latest step is sent shortened.*",
                Repair::Unanswered => "*The last message is no longer sent.*",
            }
            .to_owned(),
            Fact::SummaryResponse { usage, problem } => {
                self.usage += *usage;
                format!("*A summary was of no use: {}.*", problem.as_ref()?)
            }
            Fact::Compacted(checkpoint) => {
                format!("*Compacted:*\n{}", fenced(&self.shortened(&checkpoint.text)))
            }
            Fact::QuestionAsked { question, .. } => fenced(&question.question),
            Fact::QuestionAnswered { text, .. } => format!("*Answered:*\n{}", fenced(text)),
            Fact::ModelResponse { blocks, usage, .. } => {
                self.usage += *usage;
                blocks.iter().filter_map(|block| self.block(block)).collect::<Vec<_>>().join("\n\n")
            }
            Fact::FunctionCall { call, name, arguments, parent } => {
                let within = parent.as_ref().map(|cell| format!(", within {cell}")).unwrap_or_default();
                self.open.insert(call.clone(), (name.clone(), arguments.clone()));
                let subject = if self.full {
                    arguments.clone()
                } else {
                    self.shortened(&view::call_subject(arguments))
                };
                format!("**{}** ({call}{within})\n{}", text::one_line(name, 64), fenced(&subject))
            }
            Fact::FunctionResponse { call, output, .. } => {
                self.open.remove(call);
                format!("Result of {call}:\n{}", fenced(&self.shortened(&output.text)))
            }
            Fact::CallParked { call, evidence } => {
                let (name, arguments) = self.open.get(call)?.clone();
                let parked = ParkedCall { call: call.clone(), name, arguments, evidence: evidence.clone() };
                fenced(&view::parked_calls(&self.session, &[parked]))
            }
            Fact::RunInterrupted { cause } => match cause {
                Interruption::Crash => "*Interrupted by a crash or a storage failure.*",
                Interruption::Shutdown => "*Interrupted: the Host was stopped.*",
                Interruption::Waiting => "*Waiting for a person.*",
                Interruption::Reconfigured => "*The mode was changed.*",
                Interruption::Budget => "*Paused: the unattended token budget was spent.*",
            }
            .to_owned(),
            Fact::ResumeBlocked { reason } => format!("*Not resumed:*\n{}", fenced(reason)),
            Fact::RunResumed { .. } => format!("*Resumed at {}.*", local_time(event.at)),
            Fact::TurnEnded { outcome, reason } => {
                let usage = view::usage_line(&std::mem::take(&mut self.usage));
                let reason =
                    reason.as_deref().map(|reason| format!("\n{}", fenced(reason))).unwrap_or_default();
                format!("*Turn {outcome}; tokens: {usage}.*{reason}")
            }
            Fact::SessionRenamed { .. }
            | Fact::SessionPrepared(_)
            | Fact::SessionArchived { .. }
            | Fact::CancelRequested
            | Fact::Prefix(_)
            | Fact::TaskChanged { .. }
            | Fact::RestoreFinished
            | Fact::SnapshotRecovered { .. }
            | Fact::SessionConfigured { .. }
            | Fact::Briefed { .. }
            | Fact::ContextOverflowed { .. }
            | Fact::SummaryRequest(_)
            | Fact::ModelRequest
            | Fact::ToolDispatch { .. }
            | Fact::StateChanged { .. }
            | Fact::InputIgnored { .. } => return None,
        };
        Some(text::printable(paragraph.trim_end())).filter(|paragraph| !paragraph.is_empty())
    }

    fn block(&self, block: &Block) -> Option<String> {
        match block {
            Block::Text { text, .. } => Some(text.trim().to_owned()),
            Block::Reasoning { text, .. } if self.full && !text.trim().is_empty() => {
                Some(format!("> {}", text.trim().replace('\n', "\n> ")))
            }
            _ => None,
        }
    }

    fn shortened(&self, whole: &str) -> String {
        let count = whole.lines().count();
        if self.full {
            return whole.to_owned();
        }
        let start = whole.lines().take(SHORT_LINES).map(|line| text::head(line, SHORT_LINE_CHARS).to_owned());
        let rest = (count > SHORT_LINES)
            .then(|| format!("… {} more lines (--full shows them)", count - SHORT_LINES));
        start.chain(rest).collect::<Vec<_>>().join("\n")
    }
}
