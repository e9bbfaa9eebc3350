//! A supervisor's tasks as ordinary sessions. The rules are here, wherever those sessions run.

mod here;
mod orders;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{
    Assignment, GraphUse, Item, Limits, Mode, Outcome, Prompt, Refusal, Session, SessionId, Settings, Status,
    TaskChange, TaskState, TurnOptions, Usage, spoken, text,
};
use rutter_protocol::{Caller, CancelTurn, Code, RpcError, SavedTask, TaskBrief, TaskTerms, new_input_id};
use rutter_runtime::{Budget, Children, Known, Signals};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::orders::{Furnished, exceeds};
use crate::errors::About;
use crate::host::Host;
use crate::slot::Desk;

const MAX_RESULT_BYTES: usize = 40_000;
/// How often a child's tokens are noted in its supervisor's log.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// What a supervisor's children inherit.
pub(crate) struct Family {
    pub(crate) host: Arc<Host>,
    pub(crate) parent: SessionId,
    pub(crate) settings: Settings,
    /// `None`: the supervisor has no run, so its children can only be stopped.
    pub(crate) means: Option<Means>,
    /// What each child was last known to ask. Another question is news too, with no pause between them.
    asked: Mutex<BTreeMap<SessionId, Vec<Prompt>>>,
}

/// What a supervisor's run lends to those of its children.
pub(crate) struct Means {
    pub(crate) caller: Caller,
    pub(crate) budget: Arc<Budget>,
}

/// One attempt of a task, as its supervisor reaches it: on this Host, or on any worker.
#[async_trait]
pub(crate) trait Child: Send {
    /// Starts it on its message, unless it has had that. False: `stop` came first.
    async fn begin(&mut self, stop: &CancellationToken) -> Result<bool, RpcError>;

    /// Holds it to the terms, and says where it then stands on disk.
    async fn tend(&mut self, terms: TaskTerms) -> Result<Standing, RpcError>;

    /// Returns once it may stand elsewhere than `tend` said.
    async fn changed(&mut self);

    async fn cancel(&mut self, request: CancelTurn) -> Result<(), RpcError>;

    /// Gives its work, if it writes.
    async fn wind_up(&mut self) -> Result<Option<SavedTask>, String>;
}

pub(crate) struct Standing {
    status: Status,
    usage: Usage,
    end: Option<(TaskState, String)>,
    prompts: Vec<Prompt>,
    free: Result<(), Refusal>,
    /// Why it could not be resumed.
    blocked: Option<String>,
}

impl Standing {
    pub(crate) fn of(session: &Session) -> Self {
        let status = session.status();
        Self {
            status,
            usage: session.spending.usage,
            end: if status == Status::Idle { ending(session) } else { None },
            prompts: session.prompts(),
            free: session.check_free(),
            blocked: session.turn.as_ref().and_then(|turn| turn.blocked.clone()),
        }
    }
}

impl Host {
    /// Call it before an interrupted turn is ended: a run stops its own tasks, but this turn has none.
    pub(crate) async fn stop_tasks(self: &Arc<Self>, desk: &Desk<'_>) -> Result<(), RpcError> {
        let id = &desk.slot.place.id;
        let children = |settings| Family::new(self, id, settings, None).into_children();
        desk.journal.stop_tasks(&desk.run_over, children).await.about(id)
    }
}

impl Family {
    pub(crate) fn new(
        host: &Arc<Host>,
        parent: &SessionId,
        settings: Settings,
        means: Option<Means>,
    ) -> Self {
        Self { host: host.clone(), parent: parent.clone(), settings, means, asked: Mutex::default() }
    }

    pub(crate) fn into_children(self) -> Arc<dyn Children> {
        match self.host.fleet().cloned() {
            Some(fleet) => crate::tasks::spread(self, fleet),
            None => Arc::new(self),
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.means.as_ref().is_some_and(|means| means.budget.spent.is_cancelled())
    }

    /// It has no more rights than its supervisor, and no tasks of its own.
    pub(crate) fn brief(&self, task: &Assignment) -> TaskBrief {
        let parent = &self.settings;
        let options = TurnOptions {
            workspace: None,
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
        TaskBrief {
            supervisor: self.parent.clone(),
            fork_at: task.spec.fork_at,
            input: task.input.clone(),
            message: task.message.clone(),
            options,
        }
    }

    /// As [`Children::attend`].
    pub(crate) async fn follow(
        &self,
        child: &mut dyn Child,
        id: &SessionId,
        known: Known,
        signals: &Signals,
    ) -> Option<TaskChange> {
        let failed = |error: RpcError| Some(ended(TaskState::Failed, error.message, known.usage));
        let change = self.watch(child, id, known, signals).await.unwrap_or_else(failed);
        let Some(TaskChange::Ended { state, result, usage, .. }) = change else { return change };
        Some(match child.wind_up().await {
            Ok(Some(SavedTask { tree, notes })) => {
                TaskChange::Ended { state, result: result + &notes, tree: Some(tree), usage }
            }
            Ok(None) => ended(state, result, usage),
            Err(why) => ended(TaskState::Failed, format!("{why}\n{result}"), usage),
        })
    }

    async fn watch(
        &self,
        child: &mut dyn Child,
        id: &SessionId,
        known: Known,
        signals: &Signals,
    ) -> Result<Option<TaskChange>, RpcError> {
        let stopped = |usage| Ok(Some(ended(TaskState::Stopped, String::new(), usage)));
        if !child.begin(&signals.stop).await? {
            return stopped(known.usage);
        }
        let progress_due = Instant::now() + PROGRESS_EVERY;
        loop {
            let goes_on = !(signals.stop.is_cancelled() || signals.leave.is_cancelled() || self.is_spent());
            let terms = TaskTerms { mode: self.settings.mode, ask: self.settings.ask, goes_on };
            let Standing { status, usage, end, prompts, free, blocked } = child.tend(terms).await?;
            if let Some((state, result)) = end {
                return Ok(Some(ended(state, result, usage)));
            }
            if signals.stop.is_cancelled() {
                match child.cancel(cancellation(id)).await {
                    Err(error) if error.code != Code::NO_TURN || status == Status::Idle => {
                        return stopped(usage);
                    }
                    _ => continue,
                }
            }
            if status == Status::Parked && !self.settings.ask {
                free.about(id)?;
                blocked.map_or(Ok(()), |why| Err(Code::PARKED.because(why)))?;
            }
            let waiting = matches!(status, Status::Waiting | Status::Parked);
            let asks_anew = self.asked.lock().insert(id.clone(), prompts.clone()) != Some(prompts);
            if waiting != known.needs_person || (waiting && asks_anew) {
                return Ok(Some(TaskChange::NeedsPerson { waiting }));
            }
            tokio::select! {
                biased;
                () = signals.leave.cancelled() => return Ok(None),
                () = signals.stop.cancelled() => {}
                () = tokio::time::sleep_until(progress_due), if usage != known.usage => return Ok(Some(TaskChange::Progressed { usage })),
                () = child.changed() => {}
            }
        }
    }
}

pub(crate) fn cancellation(child: &SessionId) -> CancelTurn {
    CancelTurn { session: child.clone(), id: new_input_id(), seen: None }
}

fn ended(state: TaskState, result: String, usage: Usage) -> TaskChange {
    TaskChange::Ended { state, result, tree: None, usage }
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
