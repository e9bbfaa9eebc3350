//! Where a session's turn stands, as far as this client knows.

use std::time::Duration;

use rutter_core::{Fact, Interruption, Millis, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Idle,
    Running {
        since: Millis,
        cancelling: bool,
    },
    /// Its Host died, and the next has not yet said what became of it.
    Lost {
        resume: bool,
    },
    /// `resume`: this client is to make it go on, once nothing stands in its way.
    Stopped {
        status: Status,
        resume: bool,
    },
}

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

impl Turn {
    pub const INTERRUPTED: Self = Self::Stopped { status: Status::Interrupted, resume: false };

    pub fn status(self) -> Status {
        match self {
            Self::Idle => Status::Idle,
            Self::Running { .. } | Self::Lost { .. } => Status::Running,
            Self::Stopped { status, .. } => status,
        }
    }

    pub fn running_time(self) -> Option<Duration> {
        let Self::Running { since, .. } = self else { return None };
        Some(Duration::from_millis(now().saturating_sub(since)))
    }

    pub fn is_cancelling(self) -> bool {
        matches!(self, Self::Running { cancelling: true, .. })
    }

    pub fn set_cancelling(&mut self, value: bool) {
        if let Self::Running { cancelling, .. } = self {
            *cancelling = value;
        }
    }

    pub fn wants_resume(self) -> bool {
        matches!(self, Self::Lost { resume: true } | Self::Stopped { resume: true, .. })
    }

    pub fn set_resume(&mut self, value: bool) {
        if let Self::Lost { resume } | Self::Stopped { resume, .. } = self {
            *resume = value;
        }
    }

    pub fn take_fact(&mut self, fact: &Fact, at: Millis) {
        match fact {
            Fact::RunResumed { .. } if matches!(self, Self::Running { .. }) => {}
            Fact::TurnStarted(_) | Fact::RunResumed { .. } => {
                *self = Self::Running { since: at, cancelling: false }
            }
            Fact::CancelRequested => self.set_cancelling(true),
            Fact::RunInterrupted { cause: Interruption::Reconfigured } => {}
            Fact::RunInterrupted { cause: Interruption::Waiting } => self.stop(Status::Waiting),
            Fact::RunInterrupted { .. } => self.stop(Status::Interrupted),
            Fact::TurnEnded { .. } => *self = Self::Idle,
            _ => {}
        }
    }

    pub fn take_status(&mut self, status: Status) {
        match (status, *self) {
            (Status::Idle, _) => *self = Self::Idle,
            // Its start was not among the events that were read.
            (Status::Running, Self::Idle | Self::Lost { .. }) => {
                *self = Self::Running { since: now(), cancelling: false }
            }
            (Status::Running, _) | (Status::Waiting, Self::Running { .. }) => {}
            _ => self.stop(status),
        }
    }

    fn stop(&mut self, status: Status) {
        *self = Self::Stopped { status, resume: self.wants_resume() };
    }
}
