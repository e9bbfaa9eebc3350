//! What a session accepts from outside, and when a run may start.

use serde::{Deserialize, Serialize};

use crate::{
    CallId, Decision, Fact, Head, Input, Message, Outcome, Output, Progress, Session, Settings, Status,
    TurnOptions,
};

/// About a million tokens.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_MESSAGE_IMAGES: usize = 10;
const MAX_WAITING_MESSAGES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is running a turn")]
    Busy,
    #[error("it is parked until a person says what became of a call")]
    Parked(Vec<ParkedCall>),
    #[error("it is not running a turn")]
    NotRunning,
    #[error("it has no interrupted turn")]
    NothingToResume,
    #[error("it has no parked call {0}")]
    NotParked(CallId),
    #[error("the message is empty")]
    Blank,
    #[error("a message may have {} MiB of text and {MAX_MESSAGE_IMAGES} images at most", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("{MAX_WAITING_MESSAGES} messages are waiting already")]
    QueueFull,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParkedCall {
    pub call: CallId,
    pub name: String,
    pub arguments: String,
    pub evidence: String,
}

impl Message {
    pub fn check(&self) -> Result<(), Refusal> {
        if self.text.len() > MAX_MESSAGE_BYTES || self.images.len() > MAX_MESSAGE_IMAGES {
            return Err(Refusal::TooLarge);
        }
        if self.text.trim().is_empty() { Err(Refusal::Blank) } else { Ok(()) }
    }
}

impl Session {
    /// The fact that `input` becomes.
    pub fn admit(&self, input: &Input) -> Result<Fact, Refusal> {
        match input {
            Input::Message(message) => {
                message.check()?;
                if self.queue.len() + self.unsent.len() >= MAX_WAITING_MESSAGES {
                    return Err(Refusal::QueueFull);
                }
                Ok(Fact::UserMessage(message.clone()))
            }
            Input::Cancel { turn } => match self.turn.as_ref().filter(|open| open.started == *turn) {
                None => Err(Refusal::NotRunning),
                Some(open) if open.interrupted.is_none() => Ok(Fact::CancelRequested),
                Some(_) => self.check_free().map(|()| Fact::ended(Outcome::Cancelled)),
            },
            Input::Resolve { call, decision } => {
                let parked = self.parked().into_iter().find(|parked| parked.call == *call);
                let parked = parked.ok_or_else(|| Refusal::NotParked(call.clone()))?;
                Ok(Fact::FunctionResponse {
                    call: call.clone(),
                    output: decided(&parked, *decision),
                    seen: None,
                })
            }
        }
    }

    pub fn parked(&self) -> Vec<ParkedCall> {
        let parked = self.open_calls().iter().filter_map(|open| match &open.progress {
            Progress::Parked { evidence } => Some(ParkedCall {
                call: open.call.clone(),
                name: open.name.clone(),
                arguments: open.arguments.clone(),
                evidence: evidence.clone(),
            }),
            _ => None,
        });
        parked.collect()
    }

    /// Whether a run could start now.
    pub fn check_free(&self) -> Result<(), Refusal> {
        if self.status() == Status::Running {
            return Err(Refusal::Busy);
        }
        let parked = self.parked();
        if parked.is_empty() { Ok(()) } else { Err(Refusal::Parked(parked)) }
    }

    /// The options of the accepted message that should start the next turn.
    pub fn backlog(&self) -> Option<&TurnOptions> {
        let first = self.unsent_options.as_ref().or(self.queue.first().map(|message| &message.options));
        first.filter(|_| !self.held)
    }

    /// Starts a turn for the waiting message. An interrupted turn gives way to it.
    pub fn start(&self, settings: Settings) -> Result<Vec<Fact>, Refusal> {
        self.check_free()?;
        self.backlog().ok_or(Refusal::NothingToResume)?;
        let reason = Some("a new message took its place".to_owned());
        let superseded = self.turn.as_ref().map(|_| Fact::TurnEnded { outcome: Outcome::Cancelled, reason });
        let news = self.news(&settings);
        Ok(superseded.into_iter().chain([Fact::TurnStarted(settings)]).chain(news).collect())
    }

    /// Continues the interrupted turn from `head`, or starts the one that a crash kept from starting.
    pub fn resume(&self, settings: Settings, head: Head) -> Result<Vec<Fact>, Refusal> {
        self.check_free()?;
        let Some(turn) = &self.turn else { return self.start(settings) };
        let news = self.news(&settings);
        Ok([Fact::RunResumed { parent: turn.run, from: head, settings }].into_iter().chain(news).collect())
    }

    /// The system text is fixed, so what has changed since is told at the end.
    fn news(&self, new: &Settings) -> Option<Fact> {
        self.prefix.as_ref()?;
        let old = self.settings.as_ref();
        let changes = [
            old.is_none_or(|old| old.workspace != new.workspace)
                .then(|| format!("The workspace is now {}.", new.workspace.display())),
            old.is_none_or(|old| old.mode != new.mode).then(|| format!("The mode is now {}.", new.mode)),
            old.is_none_or(|old| old.date != new.date).then(|| format!("Today is {}.", new.date)),
        ];
        let changes = changes.into_iter().flatten().collect::<Vec<_>>();
        (!changes.is_empty()).then(|| Fact::notice(changes.join(" ")))
    }
}

fn decided(parked: &ParkedCall, decision: Decision) -> Output {
    let crash = "Rutter stopped while this call was running";
    let evidence = &parked.evidence;
    match decision {
        Decision::Done => {
            Output::ok(format!("{crash}. The user confirms that it was done; do not repeat it.\n{evidence}"))
        }
        Decision::NotDone => Output::error(format_args!(
            "{crash}. The user confirms that it was not done; repeat it if it is still needed.\n{evidence}"
        )),
        Decision::Unknown => Output::error(format_args!(
            "outcome unknown. {crash}. Check what it did before you repeat it.\n{evidence}"
        )),
    }
}
