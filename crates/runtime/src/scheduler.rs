//! Runs beside a supervisor's loop: claims each task that is ready, and commits what its child reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Assignment, Digest, Fact, Seq, TaskChange, TaskState, Usage};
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
                let known =
                    |task: &rutter_core::Task| Known { needs_person: task.needs_person, usage: task.usage };
                let news = news.filter_map(|task| {
                    Some((task.claim, task.stopping, known(task), session.assignment(&journal.id, task)?))
                });
                (!session.graph.tasks.is_empty()).then(|| news.collect::<Vec<_>>())
            })?;
            let Some(running) = running else { continue };
            journal.commit().await?;
            for (claim, stopping, known, task) in running {
                let stop = stops.entry(claim).or_insert_with(|| {
                    let signals = Signals { stop: CancellationToken::new(), leave: leave.clone() };
                    let stop = signals.stop.clone();
                    attempts.spawn(attempt(journal.clone(), children.clone(), task, known, signals));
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

async fn attempt(
    journal: Arc<Journal>,
    children: Arc<dyn Children>,
    mut task: Assignment,
    mut known: Known,
    signals: Signals,
) -> Result<(), Halted> {
    loop {
        let change = if task.needs_copy() && task.base.is_none() {
            let failed = |result| TaskChange::Ended {
                state: TaskState::Failed,
                result,
                tree: None,
                usage: known.usage,
            };
            children.prepare(&task).await.map_or_else(failed, |base| TaskChange::Prepared { base })
        } else {
            let Some(change) = children.attend(&task, known, &signals).await else { return Ok(()) };
            change
        };
        // A turn that is cancelled between runs stops its tasks by itself.
        let is_wanted = journal.decide(|draft| {
            let is_wanted = draft.session.graph.running().any(|it| it.spec.id == task.spec.id);
            draft.stage(
                is_wanted.then(|| Fact::TaskChanged { task: task.spec.id.clone(), change: change.clone() }),
            );
            is_wanted
        })?;
        journal.commit().await?;
        match change {
            _ if !is_wanted => return Ok(()),
            TaskChange::Prepared { base } => task.base = Some(base),
            TaskChange::NeedsPerson { waiting } => known.needs_person = waiting,
            TaskChange::Progressed { usage } => known.usage = usage,
            // A copy whose work could not be saved stays.
            TaskChange::Ended { tree: None, .. } if task.spec.writes && task.base.is_some() => return Ok(()),
            _ => {
                children.clean_up(&task).await;
                return Ok(());
            }
        }
    }
}
