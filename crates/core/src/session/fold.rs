//! What each event does to a session.

use std::path::PathBuf;

use super::{Checked, require};
use crate::{
    CallId, Dialogue, Event, Fact, Interruption, MAX_TITLE_CHARS, Message, Mode, OpenCall, Outcome, Phase,
    Progress, Recovery, SUPERSEDED, Sender, Session, SessionId, Settings, Span, Spending, Stop, Summary,
    Turn, TurnOptions, Unsent, Wakeups, estimate_tokens, text, tools_tokens,
};

impl Session {
    pub(super) fn fold(&mut self, event: &Event) -> Checked {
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
}
