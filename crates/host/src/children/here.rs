//! Children that are sessions of their supervisor's Host.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Assignment, Digest, TaskChange};
use rutter_protocol::{Caller, CancelTurn, RpcError, SavedTask, TaskTerms};
use rutter_runtime::{Children, Known, Signals};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Child, Family, Furnished, Standing};
use crate::errors::About;
use crate::slot::Slot;

#[async_trait]
impl Children for Family {
    async fn prepare(&self, task: &Assignment) -> Result<Digest, String> {
        let means = self.means.as_ref().ok_or("its supervisor has stopped")?;
        self.host.make_copy(&self.settings.workspace, task, &means.caller.env).await
    }

    async fn attend(&self, task: &Assignment, known: Known, signals: &Signals) -> Option<TaskChange> {
        let slot = self.host.slot(&task.child);
        *slot.family_budget.lock() = self.means.as_ref().map(|means| means.budget.clone());
        self.follow(&mut Here { family: self, task, slot, changes: None }, &task.child, known, signals).await
    }

    async fn clean_up(&self, task: &Assignment) {
        if task.needs_copy() {
            self.host.remove_copy(&task.child).await;
        }
    }
}

struct Here<'a> {
    family: &'a Family,
    task: &'a Assignment,
    slot: Arc<Slot>,
    /// Those since it was last tended.
    changes: Option<watch::Receiver<()>>,
}

impl Here<'_> {
    fn caller(&self) -> Option<Caller> {
        self.family.means.as_ref().map(|means| means.caller.clone())
    }

    async fn has_begun(&self) -> bool {
        let desk = self.slot.open().await;
        desk.is_ok_and(|desk| desk.journal.read(|session| session.inputs.contains_key(&self.task.input)))
    }
}

#[async_trait]
impl Child for Here<'_> {
    async fn begin(&mut self, stop: &CancellationToken) -> Result<bool, RpcError> {
        let Some(caller) = self.caller().filter(|_| !stop.is_cancelled()) else {
            return Ok(self.has_begun().await);
        };
        let (Family { host, settings, .. }, task) = (self.family, self.task);
        let furnish = async {
            let workspace =
                if task.needs_copy() { host.copy_of(&task.child) } else { settings.workspace.clone() };
            Ok(Furnished { workspace, notes: host.notes_on_copy(task).await })
        };
        host.hand_over(&self.slot, self.family.brief(task), caller, furnish).await.map(|()| true)
    }

    async fn tend(&mut self, terms: TaskTerms) -> Result<Standing, RpcError> {
        let mut desk = self.slot.open().await?;
        let journal = desk.journal.clone();
        self.changes = Some(journal.changes());
        self.family.host.tend(&mut desk, terms, self.caller()).await?;
        let run_over = desk.run_over.clone();
        drop(desk);
        let standing = journal.read(Standing::of);
        // What was only staged is acted on by nobody.
        journal.commit().await.about(&self.task.child)?;
        if standing.end.is_some() {
            run_over.cancelled().await;
        }
        Ok(standing)
    }

    async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            changes.changed().await.ok();
        }
    }

    async fn cancel(&mut self, request: CancelTurn) -> Result<(), RpcError> {
        self.family.host.cancel(request).await
    }

    async fn wind_up(&mut self) -> Result<Option<SavedTask>, String> {
        self.slot.sandbox.stop_services().await;
        if !self.task.spec.writes {
            return Ok(None);
        }
        self.slot.sandbox.shutdown().await;
        self.family.host.save_copy(self.task).await.map(Some)
    }
}
