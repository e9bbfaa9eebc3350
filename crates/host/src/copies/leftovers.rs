//! Copies that outlast their attempt, after a crash or a failed save. The supervisor's log says which hold work.

use std::collections::{BTreeMap, BTreeSet};

use rutter_core::{Digest, Fact, SessionId, Status, Summary, TaskChange};
use rutter_protocol::{Code, RpcError};
use rutter_store::Filter;

use super::{NOTES, files};
use crate::errors::storage;
use crate::host::Host;

impl Host {
    async fn summaries(&self) -> Result<BTreeMap<SessionId, Summary>, RpcError> {
        Ok(self.store.list(Filter::default()).await.map_err(storage)?.into_iter().collect())
    }

    /// The children whose copies are in use or unsaved, each with the snapshot that its copy began as.
    pub(crate) async fn needed_copies(
        &self,
        supervisor: &SessionId,
    ) -> Result<BTreeMap<SessionId, Digest>, RpcError> {
        let (mut needed, mut children, mut writes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut next = Some(0);
        while let Some(after) = next {
            let page = self.events(supervisor, after).await?;
            if !page.unreadable.is_empty() {
                return Err(Code::DAMAGED.because(format!("session {supervisor} is damaged")));
            }
            for event in &page.events {
                let Fact::TaskChanged { task, change } = &event.fact else { continue };
                match (change, children.get(task).cloned()) {
                    (TaskChange::Planned { spec }, _) => {
                        writes.insert(task.clone(), spec.writes);
                        children.remove(task);
                    }
                    (TaskChange::Started { child }, _) => _ = children.insert(task.clone(), child.clone()),
                    (TaskChange::Prepared { base }, Some(child)) => _ = needed.insert(child, *base),
                    (TaskChange::Ended { tree: None, .. }, _) if writes.get(task) == Some(&true) => {}
                    (TaskChange::Ended { .. } | TaskChange::Reopened { message: None }, Some(child)) => {
                        needed.remove(&child);
                    }
                    _ => {}
                }
            }
            next = page.after;
        }
        Ok(needed)
    }

    pub(super) async fn base_of_unsaved_copy(&self, child: &SessionId) -> Result<Option<Digest>, RpcError> {
        if !self.holder(child).join(NOTES).exists() {
            return Ok(None);
        }
        match self.summaries().await?.remove(child).and_then(|summary| summary.parent) {
            Some(supervisor) => Ok(self.needed_copies(&supervisor).await?.remove(child)),
            None => Ok(None),
        }
    }

    fn children_with_copies(&self) -> Vec<SessionId> {
        let children = files::entries(&self.copies()).filter_map(|it| it.file_name().to_str()?.parse().ok());
        children.filter(|child| !self.is_driving(child)).collect()
    }

    /// Those of a deleted session, and of its tasks.
    pub(crate) async fn remove_copies_of(&self, deleted: &SessionId) -> Result<(), RpcError> {
        let children = self.children_with_copies();
        if children.is_empty() {
            return Ok(());
        }
        let sessions = self.summaries().await?;
        for child in children {
            if child == *deleted || sessions.get(&child).and_then(|it| it.parent.as_ref()) == Some(deleted) {
                self.remove_copy(&child).await;
            }
        }
        Ok(())
    }

    /// No turn may be running: a copy is in no log while it is being made.
    pub(crate) async fn remove_orphaned_copies(&self) -> Result<(), RpcError> {
        let (mut orphans, sessions) = (self.children_with_copies(), self.summaries().await?);
        let parents: BTreeSet<_> = orphans.iter().map(|child| sessions.get(child)?.parent.clone()).collect();
        for (id, summary) in &sessions {
            // A copy is made before its child, so one with no child may belong to any unfinished turn.
            if parents.contains(&Some(id.clone()))
                || (parents.contains(&None) && summary.status != Status::Idle)
            {
                match self.needed_copies(id).await {
                    Ok(needed) => orphans.retain(|child| !needed.contains_key(child)),
                    Err(_) => {
                        orphans.retain(|it| sessions.get(it).and_then(|it| it.parent.as_ref()) != Some(id))
                    }
                }
            }
        }
        for child in orphans {
            self.remove_copy(&child).await;
        }
        Ok(())
    }
}
