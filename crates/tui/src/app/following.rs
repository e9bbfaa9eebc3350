//! Keeps up with the open session, through the Host's death too.

use std::time::{Duration, Instant};

use rutter_core::{Event, Fact, Interruption, Sender, Seq, SessionId, Spending, Status, TurnOptions};
use rutter_protocol::{ClientError, State};
use serde_json::Value;

use super::App;
use crate::feed::{Feed, News, Start};
use crate::link::MAX_HOST_RESTARTS;
use crate::prompt::Subject;
use crate::render::Level;

/// After a turn this long, the person may be looking elsewhere.
const WORTH_A_BELL: Duration = Duration::from_secs(10);

pub(super) struct Followed {
    pub id: SessionId,
    /// `None`: no Host runs, as far as we know.
    pub feed: Option<Feed>,
    pub seen: Seq,
    pub status: Status,
    pub running_since: Option<Instant>,
    pub cancelling: bool,
    pub spending: Spending,
    pub tasks: Value,
    /// A prompt that was answered here, and that a state on its way may still list.
    pub answered: Option<Subject>,
    /// The turn is to go on once nothing stands in its way.
    pub wants_resume: bool,
    /// The events up to here were not read.
    skipped: Seq,
    restarts: u32,
}

impl App {
    pub(super) fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|session| session.id.clone())
    }

    pub(super) fn is_running(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.running_since.is_some())
    }

    pub(super) fn status(&self) -> Status {
        self.session.as_ref().map_or(Status::Idle, |session| session.status)
    }

    pub(super) fn follow(&mut self, id: SessionId, start: Start) {
        self.session = Some(Followed {
            feed: Some(Feed::new(self.launch.root.clone(), id.clone(), start)),
            id,
            seen: 0,
            status: Status::Idle,
            running_since: None,
            cancelling: false,
            spending: Spending::default(),
            tasks: Value::Null,
            answered: None,
            wants_resume: false,
            skipped: 0,
            restarts: 0,
        });
    }

    /// Follows again if a Host has come back. It starts none.
    pub(super) fn rejoin(&mut self) {
        self.reconnect(false);
    }

    fn reconnect(&mut self, may_start_host: bool) {
        if let Some(session) = self.session.as_mut().filter(|session| session.feed.is_none()) {
            let start = Start::After { seen: session.seen, may_start_host };
            session.feed = Some(Feed::new(self.launch.root.clone(), session.id.clone(), start));
        }
    }

    pub(super) fn hear(&mut self, news: News) {
        let Some(session) = &mut self.session else { return };
        match news {
            News::Skipped(events) => {
                (session.skipped, session.seen) = (events, events);
                let id = session.id.clone();
                self.inform(format!("The start of this session is in `rutter log {id}`."));
            }
            News::Past(events) => events.iter().for_each(|event| self.take_event(event, false)),
            News::Event(event) => self.take_event(&event, true),
            News::Delta(delta) => self.transcript.delta(&delta),
            News::State(state) => self.take_state(*state),
            News::Halted(reason) => {
                (session.running_since, session.status) = (None, Status::Interrupted);
                self.complain(reason);
                self.signals.push('\x07');
            }
            News::Lost(error) => self.lose_host(error),
        }
    }

    fn take_event(&mut self, event: &Event, live: bool) {
        let Some(session) = self.session.as_mut().filter(|session| event.seq > session.seen) else { return };
        session.seen = event.seq;
        self.transcript.event(event, live);
        match &event.fact {
            Fact::TurnStarted(settings) | Fact::RunResumed { settings, .. } => {
                (session.running_since, session.status) = (Some(Instant::now()), Status::Running);
                self.settings = Some(settings.clone());
            }
            Fact::CancelRequested => session.cancelling = true,
            Fact::RunInterrupted { cause } => {
                session.running_since = None;
                if *cause != Interruption::Waiting {
                    session.status = Status::Interrupted;
                }
                if *cause == Interruption::Shutdown && live {
                    self.transcript.notice(Level::Warning, "The Host was stopped.");
                }
            }
            Fact::TurnEnded { .. } => {
                let long = session.running_since.take().is_some_and(|since| since.elapsed() > WORTH_A_BELL);
                self.signals.extend((long && !session.cancelling).then_some('\x07'));
                (session.status, session.cancelling, session.restarts) = (Status::Idle, false, 0);
            }
            _ => {}
        }
    }

    fn take_state(&mut self, state: State) {
        let Some(session) = self.session.as_mut().filter(|session| state.seq >= session.seen) else { return };
        (session.spending, session.tasks, session.status) =
            (state.spending, state.tasks, state.summary.status);
        if session.skipped > 0 {
            // What began among the unread events is known only from here.
            let skipped = std::mem::take(&mut session.skipped);
            let early = state
                .unsent
                .into_iter()
                .filter(|unsent| unsent.sender == Sender::Person && unsent.seq <= skipped);
            self.transcript.waiting.extend(early.map(|unsent| (unsent.seq, unsent.message)));
            session.running_since = (session.status == Status::Running).then(Instant::now);
            self.settings = state.settings.or(self.settings.take());
        }
        let parked = state.parked.into_iter().map(Subject::Parked);
        let open: Vec<_> = state.prompts.into_iter().map(Subject::Prompt).chain(parked).collect();
        let resumes = session.wants_resume && session.status == Status::Interrupted;
        session.wants_resume &= session.answered.as_ref().is_some_and(|answered| open.contains(answered));
        let next = open.into_iter().find(|subject| session.answered.as_ref() != Some(subject));
        self.show_prompt(next);
        if resumes {
            self.resume(TurnOptions::default());
        }
    }

    fn lose_host(&mut self, error: ClientError) {
        let Some(session) = &mut self.session else { return };
        session.feed = None;
        self.transcript.expect_gap();
        // A Host that is stopped first interrupts its turns, so one that leaves a turn running has died.
        let crashed = session.running_since.is_some() || session.wants_resume;
        if matches!(error, ClientError::Disconnected) && crashed && session.restarts < MAX_HOST_RESTARTS {
            (session.restarts, session.wants_resume) = (session.restarts + 1, !session.cancelling);
            self.transcript.notice(Level::Warning, "The Host went away. Starting another.");
            return self.reconnect(true);
        }
        if crashed {
            (session.running_since, session.status, session.wants_resume) =
                (None, Status::Interrupted, false);
        }
        match error {
            ClientError::Disconnected if crashed => {
                self.complain(format!("The Host keeps dying; see {}", self.launch.root.host_log().display()));
            }
            ClientError::Disconnected => {}
            ClientError::Refused(refusal) => {
                self.close_session();
                self.complain(refusal);
            }
            error => self.complain(error),
        }
    }

    pub(super) fn close_session(&mut self) {
        self.session = None;
        self.transcript.clear();
        self.show_prompt(None);
    }
}
