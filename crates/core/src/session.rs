//! The state of a session: a fold over its events, which also checks that each could have happened.

mod fold;
mod steps;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Context, Departure, Event, Graph, InputId, Millis, OpenCall, Outcome, Past, Permission, Phase, Prefix,
    Seen, Seq, SessionId, Settings, Spending, Status, ToolSpec, Turn, TurnOptions, Unsent, Versioned,
    Wakeups,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Session {
    pub seq: Seq,
    /// The time of the last event.
    pub at: Millis,
    /// Those of the latest run, unless it ran elsewhere.
    pub settings: Option<Settings>,
    /// What a person has chosen since, for the runs to come.
    pub chosen: TurnOptions,
    pub turn: Option<Turn>,
    pub prefix: Option<Prefix>,
    pub context: Context,
    pub spending: Spending,
    pub past: Past,
    pub graph: Graph,
    pub wakeups: Wakeups,
    /// How the last turn ended, and why.
    pub last_end: Option<(Outcome, Option<String>)>,
    /// Set while another Host owns it.
    pub away: Option<Departure>,
    /// The event by which it last came from another Host.
    pub arrived: Seq,
    /// The settings that the model has been told of.
    pub(crate) told: Option<Settings>,
    /// The event that each input became.
    pub inputs: BTreeMap<InputId, Seq>,
    pub seen: BTreeMap<String, Seen>,
    pub state: BTreeMap<String, Versioned>,
    /// What a person has allowed for the whole session.
    pub grants: Vec<Permission>,
    /// How many calls have been proposed.
    pub calls: u64,
    /// In the order accepted.
    pub unsent: Vec<Unsent>,
    /// The latest text of each topic.
    pub(crate) briefings: BTreeMap<String, String>,
    /// The files that Write and Edit have set out to change, and when last.
    pub(crate) changed: BTreeMap<String, Seq>,
    pub(crate) prefix_tokens: u64,
    /// The smallest request that this model has found too large.
    pub(crate) overflowed_at: Option<u64>,
    /// The last turn did not complete, so waiting messages start none until the person speaks again.
    pub(crate) held: bool,
    pub(crate) summary: Summary,
}

/// A session's line in the list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub title: String,
    pub workspace: PathBuf,
    pub status: Status,
    pub parent: Option<SessionId>,
    pub model: String,
    pub created_at: Millis,
    /// When it was renamed, or a turn last started or ended.
    pub updated_at: Millis,
    #[serde(default)]
    pub archived: bool,
    /// What is wrong with its log, if it was set aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    /// The Host that owns it now, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub away: Option<String>,
    /// Whether it has a schedule or a webhook, and is here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_wakeups: bool,
    /// When the earliest of its schedules is next due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Millis>,
}

/// An event that cannot follow those before it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} {problem}")]
pub struct Violation {
    pub seq: Seq,
    pub problem: &'static str,
}

pub(crate) type Checked<T = ()> = Result<T, &'static str>;

pub(crate) fn require(holds: bool, problem: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(problem) }
}

impl Session {
    /// After an error the state is not to be used.
    pub fn apply(&mut self, event: &Event) -> Result<(), Violation> {
        self.fold(event).map_err(|problem| Violation { seq: event.seq, problem })
    }

    pub fn summary(&self) -> Summary {
        let away = self.away.as_ref().map(|departure| departure.to.clone());
        let has_wakeups = away.is_none() && !self.wakeups.all.is_empty();
        let wake_at = self.wakeups.next_due().filter(|_| has_wakeups);
        Summary { status: self.status(), away, has_wakeups, wake_at, ..self.summary.clone() }
    }

    pub fn status(&self) -> Status {
        match &self.turn {
            _ if self.away.is_some() => Status::Idle,
            None if self.past.restoring.is_some() => Status::Running,
            None if self.backlog().is_some() => Status::Interrupted,
            None => Status::Idle,
            Some(turn) if turn.blocked.is_some() || !self.parked().is_empty() => Status::Parked,
            Some(_) if self.awaits_person() => Status::Waiting,
            Some(_) if self.is_running() && self.graph.running().any(|task| task.needs_person) => {
                Status::Waiting
            }
            Some(turn) if turn.interrupted.is_none() => Status::Running,
            Some(_) => Status::Interrupted,
        }
    }

    /// Whether a loop is at work on it.
    pub fn is_running(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.interrupted.is_none())
    }

    pub fn found_tools(&self) -> &[ToolSpec] {
        self.turn.as_ref().map_or(&[], |turn| &turn.found)
    }

    /// The calls of the batch in progress, in the model's order.
    pub fn open_calls(&self) -> &[OpenCall] {
        match &self.turn {
            Some(Turn { phase: Phase::Calling(batch), .. }) => &batch.calls,
            _ => &[],
        }
    }
}
