//! A supervisor's tasks as ordinary sessions of this Host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{
    Assignment, Digest, GraphUse, Input, Item, Limits, Message, Mode, Outcome, Prompt, Session, SessionId,
    Settings, Status, TaskChange, TaskState, TurnOptions, spoken, text,
};
use rutter_protocol::{Caller, CancelTurn, Code, RpcError, new_input_id};
use rutter_runtime::{Budget, Children, Journal, Known, Signals};
use tokio::time::Instant;

use crate::driver::Restart;
use crate::errors::About;
use crate::host::Host;
use crate::slot::{Desk, Slot};

const MAX_RESULT_BYTES: usize = 40_000;
/// How often a child's tokens are noted in its supervisor's log.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// What the children of one run inherit.
pub(crate) struct Family {
    pub(crate) host: Arc<Host>,
    pub(crate) parent: SessionId,
    pub(crate) settings: Settings,
    pub(crate) caller: Caller,
    pub(crate) budget: Arc<Budget>,
    /// What each child was last known to ask. Another question is news too, with no pause between them.
    pub(crate) asked: Mutex<BTreeMap<SessionId, Vec<Prompt>>>,
}

impl Host {
    /// Call it before an interrupted turn is ended: a run stops its own tasks, but this turn has none.
    pub(crate) async fn stop_tasks(self: &Arc<Self>, desk: &Desk<'_>) -> Result<(), RpcError> {
        let orphaned = |session: &Session| session.check_free().is_ok() && session.graph.is_active();
        let settings = desk.journal.read(|session| session.settings.clone().filter(|_| orphaned(session)));
        let Some(settings) = settings else { return Ok(()) };
        desk.run_over.cancelled().await;
        let place = &desk.slot.place;
        let family = Family {
            host: self.clone(),
            parent: place.id.clone(),
            settings,
            caller: Caller::default(),
            budget: Arc::new(Budget::new(u64::MAX, place.feed.clone())),
            asked: Mutex::default(),
        };
        desk.journal.stop_tasks(Arc::new(family)).await.about(&place.id)
    }
}

#[async_trait]
impl Children for Family {
    async fn prepare(&self, task: &Assignment) -> Result<Digest, String> {
        self.host.make_copy(&self.settings.workspace, task, &self.caller.env).await
    }

    async fn attend(&self, task: &Assignment, known: Known, signals: &Signals) -> Option<TaskChange> {
        let slot = self.host.slot(&task.child);
        let change = self.watch(&slot, task, known, signals).await.unwrap_or_else(|error| {
            Some(TaskChange::Ended {
                state: TaskState::Failed,
                result: error.message,
                tree: None,
                usage: known.usage,
            })
        });
        let Some(TaskChange::Ended { mut state, mut result, usage, .. }) = change else { return change };
        let mut tree = None;
        slot.sandbox.stop_services().await;
        if task.spec.writes {
            slot.sandbox.shutdown().await;
            match self.host.save_copy(task).await {
                Ok((saved, notes)) => (tree, result) = (Some(saved), result + &notes),
                Err(why) => (state, result) = (TaskState::Failed, format!("{why}\n{result}")),
            }
        }
        Some(TaskChange::Ended { state, result, tree, usage })
    }

    async fn clean_up(&self, task: &Assignment) {
        if task.needs_copy() {
            self.host.remove_copy(&task.child).await;
        }
    }
}

impl Family {
    async fn watch(
        &self,
        slot: &Arc<Slot>,
        task: &Assignment,
        known: Known,
        signals: &Signals,
    ) -> Result<Option<TaskChange>, RpcError> {
        let id = &task.child;
        *slot.family_budget.lock() = Some(self.budget.clone());
        let stopped =
            |usage| TaskChange::Ended { state: TaskState::Stopped, result: String::new(), tree: None, usage };
        if signals.stop.is_cancelled() && !self.has_begun(slot, task).await {
            return Ok(Some(stopped(known.usage)));
        }
        self.hand_over(slot, task).await?;
        let progress_due = Instant::now() + PROGRESS_EVERY;
        loop {
            let mut desk = slot.open().await?;
            let (journal, run_over) = (desk.journal.clone(), desk.run_over.clone());
            let mut changes = journal.changes();
            let goes_on = !(signals.stop.is_cancelled()
                || signals.leave.is_cancelled()
                || self.budget.spent.is_cancelled());
            // It has no more rights than its supervisor has now.
            let own_mode = journal.read(|it| it.chosen.mode.or(it.settings.as_ref().map(|it| it.mode)));
            let mode = Some(self.settings.mode).filter(|ceiling| own_mode > Some(*ceiling));
            if mode.is_some() && journal.read(|session| session.turn.is_some()) {
                let lower = Input::Configure { mode, model: None, graph: None };
                journal.deliver(&new_input_id(), &lower).await.about(id)?;
            }
            if goes_on && journal.read(Session::can_go_on) && !self.host.stopping.is_cancelled() {
                let options = TurnOptions { ask: Some(self.settings.ask), ..TurnOptions::default() };
                self.host.start_next_run(&mut desk, options, self.caller.clone()).await?;
            } else if goes_on {
                self.host.proceed(&mut desk, Restart::For(self.caller.clone())).await;
            }
            drop(desk);

            let (status, usage, end) =
                journal.read(|session| (session.status(), session.spending.usage, ending(session)));
            // What was only staged is acted on by nobody.
            journal.commit().await.about(id)?;
            match (status, end) {
                (Status::Idle, Some((state, result))) => {
                    run_over.cancelled().await;
                    return Ok(Some(TaskChange::Ended { state, result, tree: None, usage }));
                }
                _ if signals.stop.is_cancelled() => {
                    match self
                        .host
                        .cancel(CancelTurn { session: id.clone(), id: new_input_id(), seen: None })
                        .await
                    {
                        Err(error) if error.code != Code::NO_TURN || status == Status::Idle => {
                            return Ok(Some(stopped(usage)));
                        }
                        _ => continue,
                    }
                }
                (Status::Parked, _) if !self.settings.ask => journal.read(Session::check_free).about(id)?,
                _ => {}
            }
            let waiting = matches!(status, Status::Waiting | Status::Parked);
            let prompts = journal.read(Session::prompts);
            let asks_anew = self.asked.lock().insert(id.clone(), prompts.clone()) != Some(prompts);
            if waiting != known.needs_person || (waiting && asks_anew) {
                return Ok(Some(TaskChange::NeedsPerson { waiting }));
            }
            tokio::select! {
                biased;
                () = signals.leave.cancelled() => return Ok(None),
                () = signals.stop.cancelled() => {}
                () = tokio::time::sleep_until(progress_due), if usage != known.usage => return Ok(Some(TaskChange::Progressed { usage })),
                _ = changes.changed() => {}
            }
        }
    }

    async fn has_begun(&self, slot: &Arc<Slot>, task: &Assignment) -> bool {
        slot.open().await.is_ok_and(|desk| desk.journal.read(|it| it.inputs.contains_key(&task.input)))
    }

    /// Starts the child on its message, unless it has had that.
    async fn hand_over(&self, slot: &Arc<Slot>, task: &Assignment) -> Result<(), RpcError> {
        let (host, id) = (&self.host, &task.child);
        let base = task.spec.fork_at.map(|seq| (&self.parent, seq));
        Journal::create(&*host.store, id, base).await.about(id)?;
        let mut desk = slot.open().await?;
        let journal = desk.journal.clone();
        if journal.read(|session| session.inputs.contains_key(&task.input)) {
            return Ok(());
        }
        let parent = &self.settings;
        let options = TurnOptions {
            workspace: Some(if task.needs_copy() { host.copy_of(id) } else { parent.workspace.clone() }),
            source: None,
            mode: Some(if task.spec.writes { parent.mode } else { Mode::ReadOnly }),
            model: Some(task.spec.model.clone().unwrap_or_else(|| parent.model.clone())),
            substrate: parent.substrate,
            effort: parent.effort,
            ask: Some(parent.ask),
            keep_jobs: Some(false),
            graph: Some(GraphUse::Denied),
            limits: Limits { timeout_ms: None, ..parent.limits },
        };
        let (settings, run) = host.prepare(slot, options.clone(), &self.caller).await?;
        if journal.read(|session| session.summary().parent.is_none()) {
            journal.branch(Some(self.parent.clone())).await.about(id)?;
        }
        let notes = host.notes_on_copy(task).await;
        let message = Message { text: format!("{}{notes}", task.message), options, ..Message::default() };
        journal.start(task.input.clone(), message, settings).await.about(id)?;
        host.launch(&mut desk, run, self.caller.clone()).await;
        Ok(())
    }
}

fn ending(session: &Session) -> Option<(TaskState, String)> {
    let answer = match session.context.items().last() {
        Some(Item::Step(step)) => spoken(&step.blocks),
        _ => String::new(),
    };
    let (state, result) = match session.last_end.clone()? {
        (Outcome::Completed, _) => (TaskState::Completed, answer),
        (Outcome::Failed, reason) => (TaskState::Failed, reason.unwrap_or_default()),
        (Outcome::Cancelled, _) => (TaskState::Stopped, String::new()),
    };
    Some((state, text::clip(&result, MAX_RESULT_BYTES).into_owned()))
}
