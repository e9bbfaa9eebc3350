//! What a session accepts from outside, and when a run may start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CallId, Decision, Direction, Fact, Head, Input, Message, Origin, Outcome, Output, Prefix, Progress,
    Session, Settings, Status, WakeupRefusal, estimate_tokens, tagged, text,
};

/// About a million tokens.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_MESSAGE_IMAGES: usize = 10;
const MAX_WAITING_MESSAGES: usize = 1000;
const MAX_REPLY_BYTES: usize = 40_000;
pub(crate) const MAX_TITLE_CHARS: usize = 80;
pub(crate) const SUPERSEDED: &str = "a new message took its place";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is running a turn")]
    Busy,
    #[error("it has moved to {0}")]
    Away(String),
    #[error("it is parked until a person says what became of a call")]
    Parked(Vec<ParkedCall>),
    #[error("it is waiting for a person")]
    Waiting,
    #[error("it is not waiting for that; it may have been answered already")]
    NotAsked,
    #[error("it has no turn to {0}")]
    NothingTo(Direction),
    #[error("its last turn is unfinished; resume or cancel that first")]
    Unfinished,
    #[error("an undo or a redo is half done")]
    Restoring,
    #[error("it is not running a turn")]
    NotRunning,
    #[error("it has no interrupted turn")]
    NothingToResume,
    #[error("it has no parked call {0}")]
    NotParked(CallId),
    #[error("that message has been sent already")]
    Sent,
    #[error("the message is empty")]
    Blank,
    #[error("a message may have {} MiB of text and {MAX_MESSAGE_IMAGES} images at most", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("a reply may have {MAX_REPLY_BYTES} bytes at most; send the rest as a message")]
    LongReply,
    #[error("{MAX_WAITING_MESSAGES} messages are waiting already")]
    QueueFull,
    #[error(transparent)]
    Wakeup(#[from] WakeupRefusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// The facts that `input` becomes.
    pub fn admit(&self, input: &Input) -> Result<Vec<Fact>, Refusal> {
        self.check_here()?;
        let room = (self.unsent.len() < MAX_WAITING_MESSAGES).then_some(()).ok_or(Refusal::QueueFull);
        let fact = match input {
            Input::Message(message) => {
                message.check().and(room).map(|()| Fact::UserMessage(message.clone()))?
            }
            Input::Withdraw { message } => {
                let withdrawal = Fact::MessageWithdrawn { message: *message };
                self.withdraw_all().into_iter().find(|fact| *fact == withdrawal).ok_or(Refusal::Sent)?
            }
            Input::Rename { title } => Fact::SessionRenamed {
                title: checked_reply(&text::one_line(title, MAX_TITLE_CHARS))?.to_owned(),
            },
            Input::Configure { mode, model, graph } => {
                Fact::SessionConfigured { mode: *mode, model: model.clone(), graph: *graph }
            }
            Input::Archive { archived } => Fact::SessionArchived { archived: *archived },
            Input::Wake { text } => room.map(|()| Fact::Wake { text: tagged(text) })?,
            Input::Notice { text } => Fact::notice(text),
            Input::Wakeup(change) => return self.change_wakeups(change, room),
            Input::Cancel { turn } => match self.turn.as_ref().filter(|open| open.started == *turn) {
                None if self.turn.is_none() && self.backlog().is_some() => return Ok(self.withdraw_all()),
                None => return Err(Refusal::NotRunning),
                // Tasks are stopped, and their work saved, before their turn ends.
                Some(open) if open.interrupted.is_none() || self.graph.running().next().is_some() => {
                    Fact::CancelRequested
                }
                Some(_) => return self.check_free().map(|()| self.wind_up(Fact::ended(Outcome::Cancelled))),
            },
            Input::Resolve { call, decision } => {
                let parked = self.parked().into_iter().find(|parked| parked.call == *call);
                let parked = parked.ok_or_else(|| Refusal::NotParked(call.clone()))?;
                Fact::response(call, decided(&parked, *decision))
            }
            Input::Approve { approval, grant, note } => {
                return self.approve(*approval, *grant, note.as_deref().map(checked_reply).transpose()?);
            }
            Input::Answer { call, text } => self.reply(call, checked_reply(text)?)?,
        };
        Ok(vec![fact])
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

    pub fn check_here(&self) -> Result<(), Refusal> {
        self.away.as_ref().map_or(Ok(()), |departure| Err(Refusal::Away(departure.to.clone())))
    }

    /// Whether a run could start now.
    pub fn check_free(&self) -> Result<(), Refusal> {
        self.check_here()?;
        if self.past.restoring.is_some() {
            return Err(Refusal::Restoring);
        }
        if self.is_running() {
            return Err(Refusal::Busy);
        }
        let parked = self.parked();
        if parked.is_empty() { Ok(()) } else { Err(Refusal::Parked(parked)) }
    }

    /// Whether a new turn could start now.
    pub fn check_idle(&self) -> Result<(), Refusal> {
        self.check_free()?;
        if self.awaits_person() { Err(Refusal::Waiting) } else { Ok(()) }
    }

    /// Whether a message would join the open turn. A parked one takes none, as nothing would come of it.
    pub fn takes_steering(&self) -> bool {
        self.turn.is_some() && self.away.is_none() && self.status() != Status::Parked
    }

    /// Whether the turn is interrupted, and a new run would find something to do.
    pub fn can_go_on(&self) -> bool {
        let has_work =
            !self.awaits_person() || self.runnable_calls().next().is_some() || self.graph.is_active();
        self.takes_steering() && !self.is_running() && has_work
    }

    /// Starts a turn for the waiting message. An interrupted turn gives way to it.
    pub fn start(&self, settings: Settings) -> Result<Vec<Fact>, Refusal> {
        self.check_idle()?;
        self.next_message().ok_or(Refusal::NothingToResume)?;
        self.graph.running().next().map_or(Ok(()), |_| Err(Refusal::Unfinished))?;
        let reason = Some(SUPERSEDED.to_owned());
        let superseded =
            self.turn.as_ref().map(|_| self.wind_up(Fact::TurnEnded { outcome: Outcome::Cancelled, reason }));
        let news = self.news(&settings);
        Ok(superseded.into_iter().flatten().chain([Fact::TurnStarted(settings)]).chain(news).collect())
    }

    /// Continues the interrupted turn from `head`, or starts the one that a crash kept from starting.
    pub fn resume(&self, settings: Settings, head: Head) -> Result<Vec<Fact>, Refusal> {
        self.check_free()?;
        let Some(turn) = &self.turn else { return self.start(settings) };
        let news = self.news(&settings);
        Ok([Fact::RunResumed { parent: turn.run, from: head, settings }].into_iter().chain(news).collect())
    }

    /// The system text that stays. Another model gets one of its own, as does a window that this one would crowd.
    pub fn fixed_system(&self, origin: &Origin) -> Option<&str> {
        let fits = |prefix: &&Prefix| {
            prefix.origin == *origin && estimate_tokens(&prefix.system) <= self.window() / 2
        };
        self.prefix.as_ref().filter(fits).map(|prefix| prefix.system.as_str())
    }

    /// What must be logged for the model to know these texts, which are by topic.
    pub fn brief(&self, briefings: &[(String, String)], in_system_text: bool) -> Vec<Fact> {
        let known = |topic: &String| self.briefings.get(topic).map_or("", String::as_str);
        let changed = briefings.iter().filter(|(topic, text)| known(topic) != text);
        let facts = changed.flat_map(|(topic, text)| {
            let notice = (!in_system_text).then(|| Fact::notice(briefing_news(topic, text)));
            [Fact::Briefed { topic: topic.clone(), text: text.clone() }].into_iter().chain(notice)
        });
        facts.collect()
    }

    /// The system text is fixed, so what has changed since is told at the end.
    fn news(&self, new: &Settings) -> Option<Fact> {
        self.prefix.as_ref()?;
        let old = self.told.as_ref();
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

pub(crate) fn briefing_news(topic: &str, text: &str) -> String {
    format!(
        "The {topic} have changed, and the earlier ones no longer hold.\n{}",
        if text.is_empty() { "There are none now." } else { text }
    )
}

/// A reply becomes part of a result, and so has a result's bound.
fn checked_reply(text: &str) -> Result<&str, Refusal> {
    match text.trim() {
        "" => Err(Refusal::Blank),
        text if text.len() > MAX_REPLY_BYTES => Err(Refusal::LongReply),
        text => Ok(text),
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
