//! Keeps up with the open session, through the Host's death too.

use std::time::Duration;

use rutter_core::{
    Event, Fact, Graph, Interruption, Sender, Seq, SessionId, Spending, Status, TaskChange, TurnOptions,
};
use rutter_protocol::{ClientError, GetContext, MAX_HOST_RESTARTS, State};
use serde_json::Value;

use super::App;
use crate::feed::{Feed, News, Start};
use crate::prompt::Need;
use crate::render::{self, Level};
use crate::transcript::Entry;
use crate::turn::Turn;

/// After a turn this long, the person may be looking elsewhere.
const WORTH_A_BELL: Duration = Duration::from_secs(10);

pub(super) struct Followed {
    pub id: SessionId,
    /// `None`: no Host runs, as far as we know.
    pub feed: Option<Feed>,
    pub seen: Seq,
    pub turn: Turn,
    /// The turn is between two of a fleet's workers, and goes on by itself.
    pub moving: bool,
    pub spending: Spending,
    /// The size of the context since a compaction, until a provider counts it again.
    pub compacted_tokens: Option<u64>,
    pub tasks: Value,
    pub graph: Graph,
    /// The last event in `graph`. A state can be ahead of the events.
    graph_seq: Seq,
    /// Its supervisor, if it is a task.
    pub parent: Option<SessionId>,
    /// A prompt that was answered here, and that a state on its way may still list.
    pub answered: Option<Need>,
    /// The feed ended for want of a Host, and not for a reason that would come again.
    disconnected: bool,
    /// The events up to here were not read.
    skipped: Seq,
    restarts: u32,
}

impl Followed {
    pub fn awaits_host(&self) -> bool {
        self.feed.is_none() && self.disconnected
    }
}

impl App {
    pub(super) fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|session| session.id.clone())
    }

    pub(super) fn turn(&self) -> Turn {
        self.session.as_ref().map_or(Turn::Idle, |session| session.turn)
    }

    pub(super) fn is_running(&self) -> bool {
        self.turn().status() == Status::Running
    }

    pub(super) fn status(&self) -> Status {
        if self.is_running() && self.asking.is_some() { Status::Waiting } else { self.turn().status() }
    }

    pub(super) fn follow(&mut self, id: SessionId, start: Start) {
        self.session = Some(Followed {
            feed: Some(Feed::new(self.launch.address.clone(), id.clone(), start)),
            id,
            seen: 0,
            turn: Turn::Idle,
            moving: false,
            compacted_tokens: None,
            spending: Spending::default(),
            tasks: Value::Null,
            graph: Graph::default(),
            graph_seq: 0,
            parent: None,
            answered: None,
            disconnected: false,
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
            session.feed = Some(Feed::new(self.launch.address.clone(), session.id.clone(), start));
        }
    }

    pub(super) fn hear(&mut self, news: News) {
        let Some(session) = &mut self.session else { return };
        match news {
            News::Skipped(events) => {
                session.skipped = events;
                session.seen = events;
                let id = session.id.clone();
                self.inform(format!("The start of this session is in `rutter log {id}`."));
            }
            News::Past(events) => events.iter().for_each(|event| self.take_event(event, false)),
            News::Event(event) => self.take_event(&event, true),
            News::Delta(delta) => self.transcript.delta(&delta),
            News::State(state, needs) => self.take_state(*state, needs),
            News::Halted(reason) => {
                session.turn = Turn::INTERRUPTED;
                self.transcript.break_off();
                self.complain(reason);
                self.signals.push('\x07');
            }
            News::Lost(error) => self.lose_host(error),
        }
    }

    fn take_event(&mut self, event: &Event, live: bool) {
        let Some(session) = self.session.as_mut().filter(|session| event.seq > session.seen) else { return };
        session.seen = event.seq;
        self.transcript.event(event);
        let before = session.turn;
        match event.fact {
            Fact::RunInterrupted { cause: Interruption::Crash | Interruption::Shutdown }
                if self.launch.fleet.is_some() =>
            {
                session.moving = true
            }
            Fact::RunResumed { .. } | Fact::TurnEnded { .. } => session.moving = false,
            _ => {}
        }
        if !session.moving || event.fact == Fact::CancelRequested {
            session.turn.take_fact(&event.fact, event.at);
        }
        if event.seq > session.graph_seq {
            // It fails only for a task that was planned among the unread events, which the next state brings.
            session.graph.apply(event).ok();
        }
        if matches!(event.fact, Fact::TurnStarted(_) | Fact::RestoreStarted(_)) {
            // It would no longer do what it shows.
            self.proposal = None;
        }
        match &event.fact {
            Fact::TaskChanged { task, change: TaskChange::Ended { state, result, usage, .. } } => {
                let start = session.graph.get(task).map_or(0, |task| task.started_at);
                self.transcript.add(Entry::Task(render::task_end(
                    task,
                    *state,
                    result,
                    start..event.at,
                    *usage,
                )));
            }
            Fact::TurnStarted(settings) => self.settings = Some(settings.clone()),
            Fact::RunInterrupted { cause: Interruption::Shutdown } if live && !session.moving => {
                self.transcript.notice(Level::Warning, "The Host was stopped.");
            }
            Fact::TurnEnded { .. } => {
                let long = before.running_time().is_some_and(|time| time > WORTH_A_BELL);
                self.signals.extend((live && long && !before.is_cancelling()).then_some('\x07'));
                session.restarts = 0;
            }
            // A call may ask the same thing twice.
            Fact::QuestionAsked { .. } => session.answered = None,
            Fact::ModelResponse { .. } => session.compacted_tokens = None,
            Fact::Compacted(_) => {
                let id = session.id.clone();
                self.ask(GetContext { session: id.clone() }, move |app, shares| {
                    if let Some(session) = app.session.as_mut().filter(|session| session.id == id) {
                        session.compacted_tokens =
                            shares.ok().map(|shares| shares.iter().map(|share| share.tokens).sum());
                    }
                });
            }
            _ => {}
        }
    }

    fn take_state(&mut self, state: State, of_tasks: Vec<Need>) {
        let Some(session) = self.session.as_mut().filter(|session| state.seq >= session.seen) else { return };
        let open: Vec<_> = Need::all_in(&state, None).chain(of_tasks).collect();
        (session.graph, session.graph_seq) = (state.graph, state.seq);
        session.parent = state.summary.parent;
        session.spending = state.spending;
        session.tasks = state.tasks;
        session.turn.take_status(state.summary.status);
        self.settings = state.settings.or(self.settings.take());
        if session.skipped > 0 {
            // What began among the unread events is known only from here.
            let skipped = std::mem::take(&mut session.skipped);
            let early = state
                .unsent
                .into_iter()
                .filter(|unsent| unsent.sender == Sender::Person && unsent.seq <= skipped);
            self.transcript.waiting.extend(early.map(|unsent| (unsent.seq, unsent.message)));
        }
        let resumes = session.turn.wants_resume() && session.turn.status() == Status::Interrupted;
        if !session.answered.as_ref().is_some_and(|answered| open.contains(answered)) {
            session.turn.set_resume(false);
            // A task may ask the same thing again.
            session.answered.take_if(|answered| answered.child.is_some());
        }
        let next = open.into_iter().find(|need| session.answered.as_ref() != Some(need));
        self.show_prompt(next);
        if resumes {
            self.resume(TurnOptions::default());
        }
    }

    fn lose_host(&mut self, error: ClientError) {
        let Some(session) = &mut self.session else { return };
        session.feed = None;
        // A gateway may be away for long, and is looked for until it is back.
        let is_away = self.launch.fleet.is_some() && matches!(error, ClientError::Unreachable { .. });
        session.disconnected = is_away || matches!(error, ClientError::Disconnected);
        self.transcript.break_off();
        // A Host that is stopped first interrupts its turns, so one that leaves a turn running has died.
        let crashed = session.turn.status() == Status::Running || session.turn.wants_resume();
        if self.launch.fleet.is_some() && session.disconnected && matches!(session.turn, Turn::Lost { .. }) {
            return;
        }
        if session.disconnected && crashed && session.restarts < MAX_HOST_RESTARTS {
            // A turn outlives a gateway.
            let died_with_it = self.launch.fleet.is_none();
            session.restarts += u32::from(died_with_it);
            session.turn = Turn::Lost { resume: died_with_it && !session.turn.is_cancelling() };
            let next = if self.launch.address.is_remote() { "Reconnecting" } else { "Starting another" };
            self.transcript.notice(Level::Warning, format!("The Host went away. {next}."));
            return self.reconnect(true);
        }
        if crashed {
            session.turn = Turn::INTERRUPTED;
        }
        match error {
            ClientError::Disconnected if crashed => {
                self.complain(format!("The Host keeps dying; see {}", self.launch.address.host_log()));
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
        self.proposal = None;
        self.transcript.clear();
        self.show_prompt(None);
    }
}
