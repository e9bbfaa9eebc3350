//! Runs beside a supervisor's loop: claims each task that is ready, and commits what its child reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{
    Assignment, Digest, Fact, Seq, Session, SessionId, Settings, Task, TaskChange, TaskId, TaskState, Usage,
};
use rutter_tools::Halted;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::Journal;

/// Where tasks are carried out. Any of this may be asked again after a crash.
#[async_trait]
pub trait Children: Send + Sync {
    /// Makes the task's private copy of the workspace afresh, and gives its snapshot.
    async fn prepare(&self, task: &Assignment) -> Result<Digest, String>;

    /// Has the child take the task, unless it has, and returns when it has news. `None`: `leave` fired.
    async fn attend(&self, task: &Assignment, known: Known, signals: &Signals) -> Option<TaskChange>;

    /// Removes the private copy. Its work is on disk by now.
    async fn clean_up(&self, task: &Assignment);
}

/// What the supervisor's log says of a child.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub needs_person: bool,
    pub usage: Usage,
}

pub struct Signals {
    /// Cancel the child, and report its end.
    pub stop: CancellationToken,
    /// The supervisor's run is over. Leave the child as it is.
    pub leave: CancellationToken,
}

pub(crate) async fn schedule(
    journal: &Arc<Journal>,
    children: &Arc<dyn Children>,
    budget: u64,
    leave: &CancellationToken,
) -> Result<(), Halted> {
    let (mut changes, mut attempts) = (journal.changes(), JoinSet::new());
    changes.mark_changed();
    let mut stops = BTreeMap::<Seq, CancellationToken>::new();
    // For each task, fires when its latest attempt has cleaned up.
    let mut ends = BTreeMap::<TaskId, CancellationToken>::new();
    let claim_all = async {
        while leave.run_until_cancelled(changes.changed()).await.is_some() {
            let running = journal.decide(|draft| {
                while let Some(claim) =
                    draft.session.next_claim(&journal.id, budget).filter(|_| !draft.is_halted())
                {
                    draft.stage([claim]);
                }
                let session = &draft.session;
                let news =
                    session.graph.running().filter(|task| task.stopping || !stops.contains_key(&task.claim));
                let news = news.filter_map(|task| {
                    Some((task.claim, task.stopping, attempt_of(session, &journal.id, task)?))
                });
                (!session.graph.tasks.is_empty()).then(|| news.collect::<Vec<_>>())
            })?;
            let Some(running) = running else { continue };
            journal.commit().await?;
            for (claim, stopping, (task, known)) in running {
                let stop = stops.entry(claim).or_insert_with(|| {
                    let signals = Signals { stop: CancellationToken::new(), leave: leave.clone() };
                    let stop = signals.stop.clone();
                    let end = CancellationToken::new();
                    let earlier = ends.insert(task.spec.id.clone(), end.clone());
                    let attempt = attempt(journal.clone(), children.clone(), task, known, signals);
                    attempts.spawn(async move {
                        let _end = end.drop_guard();
                        // A follow-up makes its copy where the last attempt may still be removing its own.
                        if let Some(earlier) = earlier {
                            earlier.cancelled().await;
                        }
                        attempt.await
                    });
                    stop
                });
                if stopping {
                    stop.cancel();
                }
            }
        }
        Ok(())
    };
    let claimed = claim_all.await;
    leave.cancel();
    attempts.join_all().await.into_iter().fold(claimed, Result::and)
}

impl Journal {
    /// Stops the tasks of an interrupted turn and saves their work, so that the turn can end with no run.
    /// The caller lets no run start meanwhile. `run_over` is that of the last.
    pub async fn stop_tasks(
        self: &Arc<Self>,
        run_over: &CancellationToken,
        children: impl FnOnce(Settings) -> Arc<dyn Children>,
    ) -> Result<(), Halted> {
        let has_orphans = |session: &Session| session.check_free().is_ok() && session.graph.is_active();
        let settings = self.read(|session| session.settings.clone().filter(|_| has_orphans(session)));
        let Some(children) = settings.map(children) else { return Ok(()) };
        run_over.cancelled().await;
        let left = self.decide(|draft| {
            draft.stage(draft.session.stop_tasks());
            let running = draft.session.graph.running();
            running.filter_map(|task| attempt_of(&draft.session, &self.id, task)).collect::<Vec<_>>()
        })?;
        self.commit().await?;
        for (task, known) in left {
            let signals = Signals { stop: CancellationToken::new(), leave: CancellationToken::new() };
            signals.stop.cancel();
            attempt(self.clone(), children.clone(), task, known, signals).await?;
        }
        Ok(())
    }
}

fn attempt_of(session: &Session, id: &SessionId, task: &Task) -> Option<(Assignment, Known)> {
    Some((session.assignment(id, task)?, Known { needs_person: task.needs_person, usage: task.usage }))
}

async fn attempt(
    journal: Arc<Journal>,
    children: Arc<dyn Children>,
    mut task: Assignment,
    mut known: Known,
    signals: Signals,
) -> Result<(), Halted> {
    loop {
        let ended = |state, result| TaskChange::Ended { state, result, tree: None, usage: known.usage };
        let is_unprepared = task.needs_copy() && task.base.is_none();
        let change = if is_unprepared && signals.stop.is_cancelled() {
            ended(TaskState::Stopped, String::new())
        } else if is_unprepared {
            let prepared = children.prepare(&task).await;
            prepared.map_or_else(|why| ended(TaskState::Failed, why), |base| TaskChange::Prepared { base })
        } else {
            let Some(change) = children.attend(&task, known, &signals).await else { return Ok(()) };
            change
        };
        journal.stage([Fact::TaskChanged { task: task.spec.id.clone(), change: change.clone() }])?;
        journal.commit().await?;
        match change {
            TaskChange::Prepared { base } => task.base = Some(base),
            TaskChange::NeedsPerson { waiting } => known.needs_person = waiting,
            TaskChange::Progressed { usage } => known.usage = usage,
            // A copy whose work could not be saved stays.
            TaskChange::Ended { tree: None, .. } if task.spec.writes => return Ok(()),
            _ => {
                children.clean_up(&task).await;
                return Ok(());
            }
        }
    }
}
