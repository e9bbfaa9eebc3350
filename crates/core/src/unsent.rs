//! Messages and notices that are accepted, but that the model has not been sent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Fact, Message, Seq, Session, WakeupId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unsent {
    /// Its event.
    pub seq: Seq,
    pub sender: Sender,
    pub message: Message,
    /// The wake-up that sent it in the person's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wakeup: Option<WakeupId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    /// A notice, which only rides along with the next request.
    Rutter,
    Job,
    Person,
}

impl Unsent {
    /// Whether it is owed a reply in the turn that is running, or that starts next.
    fn is_due(&self) -> bool {
        self.sender != Sender::Rutter && !self.message.queued
    }
}

impl Session {
    pub(crate) fn is_steered(&self) -> bool {
        self.unsent.iter().any(Unsent::is_due)
    }

    pub(crate) fn wanted_compaction(&self) -> Option<&Unsent> {
        self.unsent.iter().find(|unsent| unsent.is_due() && unsent.message.compact)
    }

    /// The message whose options the next turn takes.
    pub fn next_message(&self) -> Option<&Unsent> {
        let due = self.unsent.iter().filter(|unsent| unsent.is_due()).max_by_key(|unsent| unsent.sender);
        let firing = self.waiting_firing().filter(|_| self.held);
        firing.or(due).or_else(|| self.unsent.iter().find(|unsent| unsent.message.queued))
    }

    /// The first message of a wake-up that has not had its turn.
    pub fn waiting_firing(&self) -> Option<&Unsent> {
        self.unsent.iter().find(|unsent| unsent.wakeup.is_some() && unsent.message.queued)
    }

    /// The message that should start a turn by itself. After a cancel or a failure, only a firing does.
    pub fn backlog(&self) -> Option<&Unsent> {
        let next = if self.held { self.waiting_firing() } else { self.next_message() };
        next.filter(|_| self.away.is_none())
    }

    pub(crate) fn withdraw_all(&self) -> Vec<Fact> {
        let waiting = self.unsent.iter().filter(|unsent| unsent.sender != Sender::Rutter);
        waiting.map(|unsent| Fact::MessageWithdrawn { message: unsent.seq }).collect()
    }
}
