//! The state of a session: a fold over its events, which also checks that each could have happened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Approval, Batch, Block, CallId, CallStatus, Context, Departure, Dialogue, Digest, Digestion, Event,
    Exchange, Fact, Grant, Graph, InputId, Interruption, Item, MAX_TITLE_CHARS, Message, Millis, Mode,
    OpenCall, Outcome, Output, Past, Permission, Prefix, Progress, Recovery, SUPERSEDED, Seen, Sender, Seq,
    SessionId, Settings, Span, Spending, Status, Stop, ToolSpec, TurnOptions, Unsent, Usage, Versioned,
    Wakeups, estimate_tokens, text, tools_tokens,
};

/// With the visible tools, well under the 128 that every provider takes.
pub const MAX_FOUND_TOOLS: usize = 96;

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
    summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub started: Seq,
    /// Its latest run.
    pub run: Seq,
    pub interrupted: Option<Interruption>,
    /// Its latest request for a step.
    pub(crate) last_request: Seq,
    /// Why the last resume was refused.
    pub blocked: Option<String>,
    pub cancel_requested: bool,
    pub phase: Phase,
    pub steps: u64,
    /// Time spent running, over all its runs.
    pub spent_ms: u64,
    pub tools_used: BTreeSet<String>,
    /// Those not yet answered.
    pub approvals: BTreeMap<Seq, Approval>,
    /// What running commands have been allowed and denied.
    pub(crate) grants: Vec<Permission>,
    pub(crate) denied: Vec<Permission>,
    /// The deferred tools that are callable, oldest first.
    found: Vec<ToolSpec>,
    pub(crate) found_tokens: u64,
    /// The request in flight is for this summary.
    pub(crate) digestion: Option<Digestion>,
    /// Summaries that were of no use, since one was.
    pub(crate) summary_failures: u32,
    /// The last request was too large, and nothing has been done about it yet.
    pub(crate) overflowed: bool,
    /// How often each batch has failed since one last succeeded.
    failures: BTreeMap<Digest, u32>,
    /// How often the latest batch has.
    pub(crate) repeats: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    /// The model is to speak next.
    #[default]
    Ready,
    Asking,
    Calling(Batch),
    Answered(Stop),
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

    fn fold(&mut self, event: &Event) -> Checked {
        require(event.seq == self.seq + 1, "is out of order")?;
        require((event.seq == 1) == matches!(event.fact, Fact::SessionCreated { .. }), "is out of place")?;
        let returns = matches!(
            event.fact,
            Fact::SessionReceived { .. } | Fact::SessionImported | Fact::SessionForked { .. }
        );
        require(self.away.take().is_none() || returns, "follows the session's departure")?;
        if let Some(input) = &event.input {
            require(self.inputs.insert(input.clone(), event.seq).is_none(), "repeats an input")?;
        }
        if let Some(turn) = &mut self.turn {
            let naming = matches!(&turn.phase, Phase::Calling(batch) if batch.unnamed > 0);
            require(
                !naming || matches!(event.fact, Fact::FunctionCall { parent: None, .. }),
                "leaves a call of the reply unnamed",
            )?;
            if turn.interrupted.is_none()
                && event.fact != (Fact::RunInterrupted { cause: Interruption::Crash })
            {
                turn.spent_ms = turn.spent_ms.saturating_add(event.at.saturating_sub(self.at));
            }
        }
        (self.seq, self.at) = (event.seq, event.at);
        if matches!(event.fact, Fact::TaskChanged { .. }) {
            self.past.before_replanning(&self.graph);
        }
        self.graph.apply(event)?;
        let speaks = self.wakeups.speaking.is_none() || matches!(event.fact, Fact::UserMessage(_));
        require(speaks, "comes between a firing and its message")?;
        self.wakeups.apply(&event.fact, event.at)?;

        match &event.fact {
            Fact::SessionCreated { parent } => {
                (self.summary.parent, self.summary.created_at) = (parent.clone(), event.at);
            }
            Fact::SessionForked { parent } => self.branch(parent.clone())?,
            Fact::RestoreStarted(restore) => self.start_restore(*restore)?,
            Fact::RestoreFinished => self.finish_restore()?,
            Fact::SnapshotRecovered { snapshot } => {
                self.past.close_span(None, *snapshot, event.seq, usize::MAX)
            }
            Fact::SessionImported => {
                self.arrive(PathBuf::new());
                self.wakeups = Wakeups::default();
                self.unsent.retain(|unsent| unsent.wakeup.is_none());
            }
            Fact::SessionReceived { workspace } => {
                let mode = self.chosen.mode.or(self.settings.as_ref().map(|settings| settings.mode));
                self.arrive(workspace.clone());
                // It grants nothing, and a move must not let the next turn write.
                self.chosen.mode = mode.filter(|mode| *mode == Mode::ReadOnly);
            }
            Fact::SessionPrepared(options) => {
                require(self.settings.is_none(), "prepares a session that has run here")?;
                self.summary.workspace = options.workspace.clone().unwrap_or_default();
                (self.summary.model, self.chosen) =
                    (options.model.clone().unwrap_or_default(), options.clone());
            }
            Fact::WakeupSet(wakeup) => {
                self.summary.updated_at = event.at;
                if self.summary.title.is_empty() {
                    self.summary.title = wakeup.title();
                }
            }
            Fact::SessionSent(departure) => {
                require(self.check_free().is_ok(), "sends a session that is at work")?;
                self.away = Some(departure.clone());
            }
            Fact::SessionRenamed { title } => {
                (self.summary.title, self.summary.updated_at) = (title.clone(), event.at)
            }
            Fact::SessionConfigured { mode, model, graph } => {
                let choice = TurnOptions {
                    mode: *mode,
                    model: model.clone(),
                    graph: *graph,
                    ..TurnOptions::default()
                };
                self.chosen = choice.or(std::mem::take(&mut self.chosen));
            }
            Fact::SessionArchived { archived } => self.summary.archived = *archived,
            Fact::UserMessage(message) => self.accept(message.clone())?,
            Fact::MessageWithdrawn { message } => {
                self.unsent
                    .extract_if(.., |unsent| unsent.seq == *message)
                    .next()
                    .ok_or("takes back no message")?;
            }
            Fact::Notice { text } => {
                self.hold(Sender::Rutter, Message { text: text.clone(), ..Message::default() })?
            }
            Fact::Wake { text } => {
                self.hold(Sender::Job, Message { text: text.clone(), ..Message::default() })?
            }
            Fact::TurnStarted(settings) => self.start_turn(settings)?,
            Fact::RunInterrupted { cause } => {
                let turn = self.running()?;
                turn.interrupted = Some(*cause);
                // Only the approvals of calls outlive a run: no command is left to wait for the others.
                turn.approvals.retain(|_, approval| approval.call.is_some());
                // Calls that an interruption cut off are no sign of a model that is stuck.
                if *cause != Interruption::Waiting {
                    turn.failures.clear();
                }
            }
            Fact::RunResumed { parent, from, settings } => {
                let in_doubt = |open: &OpenCall| {
                    !open.is_waiting()
                        && matches!(open.progress, Progress::Dispatched(_) | Progress::Parked { .. })
                };
                require(!self.open_calls().iter().any(in_doubt), "resumes before every call has settled")?;
                let turn = self.stopped()?;
                require(*parent == turn.run && from.seq == event.seq - 1, "resumes from the wrong place")?;
                (turn.run, turn.interrupted, turn.blocked) = (event.seq, None, None);
                self.adopt(settings);
            }
            Fact::ResumeBlocked { reason } => self.stopped()?.blocked = Some(reason.clone()),
            Fact::CancelRequested => self.turn.as_mut().ok_or("cancels no turn")?.cancel_requested = true,
            Fact::TurnEnded { outcome, reason } => {
                self.last_end = Some((*outcome, reason.clone()));
                if let Some(turn) = self.past.turns.last_mut() {
                    turn.ended = Some(event.seq);
                }
                require(self.open_calls().is_empty(), "ends a turn with unanswered calls")?;
                self.turn.take().ok_or("ends no turn")?;
                self.held = *outcome != Outcome::Completed && reason.as_deref() != Some(SUPERSEDED);
                self.summary.updated_at = event.at;
            }
            Fact::Prefix(prefix) => {
                self.between_steps()?;
                self.prefix = Some(prefix.clone());
                self.prefix_tokens = estimate_tokens(&prefix.system) + tools_tokens(&prefix.tools);
            }
            Fact::Briefed { topic, text } => drop(self.briefings.insert(topic.clone(), text.clone())),
            Fact::ModelRequest => self.send_unsent()?,
            Fact::ModelRetry { .. } => {
                if self.running()?.digestion.take().is_none() {
                    self.asking()?.phase = Phase::Ready;
                }
            }
            Fact::ContextOverflowed { tokens } => {
                self.between_steps()?.overflowed = true;
                self.overflowed_at = Some(*tokens);
            }
            Fact::SummaryRequest(digestion) => self.between_steps()?.digestion = Some(digestion.clone()),
            Fact::SummaryResponse { usage, problem } => {
                let turn = self.running()?;
                turn.digestion.take().ok_or("follows no request")?;
                turn.summary_failures =
                    if problem.is_some() { turn.summary_failures.saturating_add(1) } else { 0 };
                let context_tokens = self.spending.context_tokens;
                self.spend(*usage);
                self.spending.context_tokens = context_tokens;
            }
            Fact::Compacted(checkpoint) => {
                self.between_steps()?.overflowed = false;
                self.past.before_rewrite(&self.context);
                self.context.compact(checkpoint).ok_or("keeps items that are not there")?;
                self.unsent.retain(|unsent| unsent.message.queued || !unsent.message.compact);
                self.spending.context_tokens = self.size();
            }
            Fact::ContextRepaired(repair) => {
                self.between_steps()?;
                self.past.before_rewrite(&self.context);
                self.context.repair(*repair);
            }
            Fact::ModelResponse { blocks, stop, usage } => self.take_reply(blocks, *stop, *usage)?,
            Fact::FunctionCall { call, name, parent, arguments } => {
                self.calls += 1;
                require(*call == CallId::nth(self.calls), "gives a call the wrong id")?;
                self.running()?.tools_used.insert(name.clone());
                self.batch()?.propose(OpenCall::new(
                    call.clone(),
                    parent.clone(),
                    name.clone(),
                    arguments.clone(),
                ))?;
            }
            Fact::QuestionAsked { call, question } => {
                self.running()?;
                self.open_call(call)?.dialogue = Some(Dialogue::Asked(question.clone()));
            }
            Fact::QuestionAnswered { call, text } => {
                self.open_call(call)?.dialogue = Some(Dialogue::Answered(text.clone()))
            }
            Fact::ApprovalRequested(approval) => {
                self.running()?.approvals.insert(event.seq, approval.clone());
                if let Some(call) = &approval.call {
                    let progress = self.progress(call)?;
                    require(*progress == Progress::Proposed, "asks about a call that has started")?;
                    *progress = Progress::Asking;
                }
            }
            Fact::ApprovalAnswered { approval, grant } => self.take_grant(*approval, *grant)?,
            Fact::ToolDispatch { call, recovery, snapshot } => {
                self.running()?;
                let progress = self.progress(call)?;
                require(*progress == Progress::Proposed, "dispatches a call again")?;
                *progress = Progress::Dispatched(recovery.clone());
                self.open_call(call)?.dispatched_at = event.at;
                let only =
                    if let Recovery::Probe(probe) = recovery { Some(probe.path.clone()) } else { None };
                self.changed.extend(only.clone().map(|path| (path, event.seq)));
                if self.settings.as_ref().is_some_and(|settings| recovery.may_change_files(settings.mode)) {
                    self.past.open_span(Span {
                        call: call.clone(),
                        before: *snapshot,
                        after: None,
                        only,
                        from: event.seq,
                        to: None,
                    });
                }
            }
            Fact::CallParked { call, evidence } => {
                self.stopped()?;
                let progress = self.progress(call)?;
                require(matches!(progress, Progress::Dispatched(_)), "parks a call that is not in flight")?;
                *progress = Progress::Parked { evidence: evidence.clone() };
                self.open_call(call)?.dialogue = None;
            }
            Fact::FunctionResponse { call, output, seen, snapshot, .. } => {
                self.past.close_span(Some(call), *snapshot, event.seq, self.open_calls().len());
                self.seen.extend(seen.iter().map(|seen| (seen.path.clone(), seen.clone())));
                self.answer(call, output)?;
            }
            Fact::StateChanged { key, state } => {
                let current = self.state.entry(key.clone()).or_default();
                require(state.version == current.version + 1, "skips a version")?;
                *current = state.clone();
            }
            Fact::Warning { text } if !self.is_running() => self.wakeups.stalled = Some(text.clone()),
            Fact::InputIgnored { .. }
            | Fact::Warning { .. }
            | Fact::TaskChanged { .. }
            | Fact::WakeupRemoved { .. }
            | Fact::WakeupPaused { .. }
            | Fact::WakeupResumed { .. }
            | Fact::WakeupFired { .. } => {}
        }
        Ok(())
    }

    fn accept(&mut self, mut message: Message) -> Checked {
        if self.summary.title.is_empty() {
            self.summary.title = text::one_line(&message.text, MAX_TITLE_CHARS);
        }
        // A firing gets a turn of its own, and is not the person speaking again.
        if self.wakeups.speaking.is_some() {
            return self.hold(Sender::Person, Message { queued: true, ..message });
        }
        // What was left waiting goes ahead of this message, and does not turn up after it.
        if std::mem::take(&mut self.held) {
            self.unsent.iter_mut().for_each(|unsent| unsent.message.queued &= unsent.wakeup.is_some());
        }
        message.queued &= self.turn.is_some();
        self.hold(Sender::Person, message)
    }

    fn hold(&mut self, sender: Sender, message: Message) -> Checked {
        require(!message.text.trim().is_empty(), "is blank")?;
        self.unsent.push(Unsent { seq: self.seq, sender, message, wakeup: self.wakeups.speaking.take() });
        Ok(())
    }

    fn start_turn(&mut self, settings: &Settings) -> Checked {
        require(self.turn.is_none(), "starts a turn within another")?;
        require(self.past.restoring.is_none(), "starts a turn within an undo")?;
        let first = self.next_message().ok_or("starts a turn with no message")?;
        let (prompt, driving) = (text::one_line(&first.message.text, MAX_TITLE_CHARS), first.wakeup.clone());
        let first = first.seq;
        self.wakeups.driving = driving;
        self.remember_turn(prompt, settings.workspace.clone());
        self.unsent.iter_mut().for_each(|unsent| unsent.message.queued &= unsent.seq != first);
        self.held = false;
        // Until a message is sent, the model owes nothing.
        let phase = Phase::Answered(Stop::Finished);
        self.turn = Some(Turn { started: self.seq, run: self.seq, phase, ..Turn::default() });
        (self.chosen.model, self.chosen.graph) = (None, None);
        self.adopt(settings);
        Ok(())
    }

    /// Drops all that held only where the events so far were made.
    fn arrive(&mut self, workspace: PathBuf) {
        self.arrived = self.seq;
        self.forget_past();
        (self.told, self.summary.workspace) = (None, workspace);
        (self.settings, self.held, self.grants) = (None, true, Vec::new());
        self.chosen = TurnOptions::default();
        self.turn.iter_mut().for_each(|turn| turn.grants.clear());
        self.batch().into_iter().flat_map(|batch| &mut batch.calls).for_each(|open| open.granted.clear());
        self.unsent.iter_mut().for_each(|unsent| unsent.message.options = TurnOptions::default());
    }

    /// Keeps the conversation, and nothing that was under way in the other session.
    fn branch(&mut self, parent: Option<SessionId>) -> Checked {
        require(self.open_calls().is_empty(), "forks in the middle of a batch")?;
        (self.turn, self.unsent, self.held) = (None, Vec::new(), false);
        (self.graph, self.chosen, self.wakeups) = Default::default();
        self.spending = Spending { context_tokens: self.spending.context_tokens, ..Spending::default() };
        self.past.undone.clear();
        if parent.is_some() {
            (self.grants, self.past, self.state, self.last_end) = Default::default();
            self.summary.title.clear();
        }
        self.summary = Summary {
            parent,
            created_at: self.at,
            updated_at: self.at,
            archived: false,
            ..self.summary.clone()
        };
        Ok(())
    }

    fn send_unsent(&mut self) -> Checked {
        let seq = self.seq;
        let turn = self.between_steps()?;
        turn.last_request = seq;
        let is_first = turn.steps == 0 && turn.phase == Phase::Answered(Stop::Finished);
        (turn.phase, turn.digestion, turn.overflowed) = (Phase::Asking, None, false);
        for Unsent { message, .. } in self.unsent.extract_if(.., |unsent| !unsent.message.queued) {
            self.context.push(Item::User { text: message.text, images: message.images });
        }
        if is_first {
            self.context.mark_prompt();
        }
        Ok(())
    }

    fn spend(&mut self, usage: Usage) {
        self.spending.add(usage, self.settings.as_ref().and_then(|settings| settings.price));
    }

    fn adopt(&mut self, settings: &Settings) {
        let old = self.settings.as_ref();
        if old.is_none_or(|old| old.model != settings.model || old.context_window != settings.context_window)
        {
            self.overflowed_at = None;
        }
        self.summary.workspace.clone_from(&settings.workspace);
        self.summary.model.clone_from(&settings.model);
        (self.summary.updated_at, self.summary.archived) = (self.at, false);
        self.chosen = TurnOptions {
            model: self.chosen.model.take(),
            graph: self.chosen.graph,
            ..TurnOptions::default()
        };
        self.wakeups.stalled = None;
        (self.settings, self.told) = (Some(settings.clone()), Some(settings.clone()));
    }

    fn take_reply(&mut self, blocks: &[Block], stop: Stop, usage: Usage) -> Checked {
        self.spend(usage);
        let origin = self.prefix.as_ref().ok_or("answers a request with no prefix")?.origin.clone();
        let turn = self.asking()?;
        turn.steps += 1;
        turn.phase = Phase::Calling(Batch::new(origin, blocks.to_vec(), stop));
        let besides = turn.found_tokens + self.prefix_tokens;
        self.context.calibrate(usage.input_tokens, besides);
        // The provider has just taken more than it was thought to.
        let size = self.size();
        self.overflowed_at = self.overflowed_at.filter(|limit| *limit > size);
        self.close_step();
        Ok(())
    }

    /// A batch and its results enter the context together.
    fn close_step(&mut self) {
        let room = self.window() / 4;
        if let Some(turn) = &mut self.turn
            && matches!(&turn.phase, Phase::Calling(batch) if batch.is_complete())
            && let Phase::Calling(batch) = std::mem::take(&mut turn.phase)
        {
            if batch.calls.is_empty() {
                turn.phase = Phase::Answered(batch.stop);
            }
            let step = batch.into_step();
            turn.take_results(&step.exchanges, room);
            self.context.push(Item::Step(step));
        }
    }

    fn take_grant(&mut self, id: Seq, grant: Grant) -> Checked {
        let turn = self.turn.as_mut().ok_or("answers no approval")?;
        let Approval { call, permissions, .. } = turn.approvals.remove(&id).ok_or("answers no approval")?;
        match (grant, &call) {
            (Grant::Deny, _) => turn.denied.extend(permissions),
            (Grant::Once, None) => turn.grants.extend(permissions),
            (Grant::Once, Some(call)) => self.open_call(call)?.granted.extend(permissions),
            (Grant::Session | Grant::Always, _) => self.grants.extend(permissions),
        }
        // A denied call stays as it is, so that it cannot be dispatched.
        if let Some(call) = call.filter(|_| grant != Grant::Deny) {
            *self.progress(&call)? = Progress::Proposed;
        }
        Ok(())
    }

    fn answer(&mut self, call: &CallId, output: &Output) -> Checked {
        if let Progress::Dispatched(Recovery::Plan { claims, .. }) = self.progress(call)?.clone()
            && output.status == CallStatus::Ok
        {
            self.past.note_applied(&claims);
        }
        self.batch()?.answer(call, output.clone())?;
        if let Some(turn) = &mut self.turn {
            turn.approvals.retain(|_, approval| approval.call.as_ref() != Some(call));
        }
        self.close_step();
        Ok(())
    }

    fn running(&mut self) -> Checked<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.interrupted.is_none()).ok_or("needs a running turn")
    }

    fn stopped(&mut self) -> Checked<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.interrupted.is_some()).ok_or("needs an interrupted turn")
    }

    fn asking(&mut self) -> Checked<&mut Turn> {
        Some(self.running()?).filter(|turn| turn.phase == Phase::Asking).ok_or("follows no request")
    }

    fn between_steps(&mut self) -> Checked<&mut Turn> {
        require(self.open_calls().is_empty(), "comes between a call and its result")?;
        self.running()
    }

    fn batch(&mut self) -> Checked<&mut Batch> {
        match &mut self.turn {
            Some(Turn { phase: Phase::Calling(batch), .. }) => Ok(batch),
            _ => Err("names no open call"),
        }
    }

    fn open_call(&mut self, call: &CallId) -> Checked<&mut OpenCall> {
        self.batch()?.get(call)
    }

    fn progress(&mut self, call: &CallId) -> Checked<&mut Progress> {
        Ok(&mut self.open_call(call)?.progress)
    }
}

impl Turn {
    /// The oldest found tools give way when there are too many, or they take more than `room` tokens.
    fn take_results(&mut self, exchanges: &[Exchange], room: u64) {
        for found in exchanges.iter().map(|exchange| &exchange.output.found).filter(|found| !found.is_empty())
        {
            for spec in found {
                match self.found.iter_mut().find(|known| known.name == spec.name) {
                    Some(known) => known.clone_from(spec),
                    None => self.found.push(spec.clone()),
                }
            }
            self.found_tokens = tools_tokens(&self.found);
            while (self.found.len() > MAX_FOUND_TOOLS || self.found_tokens > room)
                && let Some(oldest) = self.found.iter().position(|known| !found.contains(known))
            {
                self.found_tokens -= tools_tokens(&[self.found.remove(oldest)]);
            }
        }
        self.count_failure(exchanges);
    }

    fn count_failure(&mut self, exchanges: &[Exchange]) {
        if exchanges.iter().all(|exchange| exchange.output.status == CallStatus::Ok) {
            self.failures.clear();
            self.repeats = 0;
            return;
        }
        let parts = exchanges.iter().flat_map(|exchange| [&exchange.name, &exchange.arguments]);
        let fingerprint = parts.fold(Digest::START, |digest, part| digest.chain(part.as_bytes()));
        let count = self.failures.entry(fingerprint).or_default();
        *count += 1;
        self.repeats = *count;
    }
}
