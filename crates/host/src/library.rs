//! The collection of sessions: listing, searching and deleting.

use std::collections::{BTreeMap, BTreeSet};

use rutter_core::{Refusal, SessionId, Status, Summary};
use rutter_protocol::{Code, ListSessions, Listed, RpcError, private_file};
use rutter_store::{Filter, Indexed, SearchIndex, StoreError};
use tokio::sync::OwnedMutexGuard;
use tokio::task::block_in_place;

use crate::errors::{About, storage};
use crate::host::Host;

const INDEX_FILE: &str = "search.db";

impl Host {
    pub(crate) async fn list(&self, request: ListSessions) -> Result<Vec<Listed>, RpcError> {
        let ListSessions { workspace, limit, search, archived, hide_tasks } = request;
        let search = search.filter(|words| !words.trim().is_empty());
        let is_gateway = self.reception().is_some();
        let workspace =
            workspace.map(|folder| if is_gateway { folder } else { folder.canonicalize().unwrap_or(folder) });
        let filter = Filter {
            workspace,
            with_wakeups: false,
            status: None,
            hide_archived: !archived,
            hide_tasks,
            limit: limit.filter(|_| search.is_none()),
        };
        let stored = self.store.list(filter).await.map_err(storage)?;
        let mut found = match search {
            Some(words) => Some(self.search(&stored, &words).await?),
            None => None,
        };
        let mut sessions = Vec::new();
        for (id, mut summary) in stored {
            let excerpt = found.as_mut().and_then(|found| found.remove(id.as_str()));
            if found.is_some() && excerpt.is_none() {
                continue;
            }
            summary.status = match (summary.status, self.is_driving(&id)) {
                (Status::Interrupted, _) if self.is_queued(&id).await? => {
                    self.state(&id).await.map_or(Status::Interrupted, |state| state.summary.status)
                }
                (status, _) if is_gateway => status,
                // Its next run is about to start.
                (Status::Interrupted, true) => Status::Running,
                // Its storage failed, and may still keep it from being recovered.
                (Status::Running, false) => {
                    self.state(&id).await.map_or(Status::Interrupted, |state| state.summary.status)
                }
                (status, _) => status,
            };
            sessions.push(Listed { id, summary, excerpt });
        }
        sessions.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(sessions)
    }

    async fn is_queued(&self, id: &SessionId) -> Result<bool, RpcError> {
        match self.reception() {
            Some(reception) => reception.fleet.is_awake(id).await,
            None => Ok(false),
        }
    }

    /// The index catches up only here, so a turn never pays for it.
    async fn search(
        &self,
        among: &[(SessionId, Summary)],
        words: &str,
    ) -> Result<BTreeMap<String, String>, RpcError> {
        let (_only, mut index) = self.open_index().await?;
        let progress = block_in_place(|| index.progress()).map_err(storage)?;
        if self.reception().is_some() {
            // Sessions are deleted through other gateways too.
            let all = self.store.list(Filter::default()).await.map_err(storage)?;
            let all: BTreeSet<_> = all.iter().map(|(id, _)| id.as_str()).collect();
            for gone in progress.keys().filter(|id| !all.contains(id.as_str())).flat_map(|id| id.parse()) {
                block_in_place(|| index.forget(&gone)).map_err(storage)?;
            }
        }
        for (id, summary) in among {
            let mut reached = progress.get(id.as_str()).copied().unwrap_or_default();
            let mut more = summary.status != Status::Idle || reached.updated_at != summary.updated_at;
            while more && let Ok(page) = self.events(id, reached.seq).await {
                more = page.after.is_some();
                reached = Indexed {
                    seq: page.after.unwrap_or(reached.seq),
                    updated_at: if more { 0 } else { summary.updated_at },
                };
                block_in_place(|| index.add(id, page.events.iter().map(|event| &**event), reached))
                    .map_err(storage)?;
            }
        }
        block_in_place(|| index.find(words)).map_err(storage)
    }

    async fn open_index(&self) -> Result<(OwnedMutexGuard<()>, SearchIndex), RpcError> {
        let only = self.indexing.clone().lock_owned().await;
        let path = self.root.path().join(INDEX_FILE);
        private_file(&path)
            .map_err(|error| Code::STORAGE.because(format!("cannot make {}: {error}", path.display())))?;
        Ok((only, block_in_place(|| SearchIndex::open(&path)).map_err(storage)?))
    }

    pub(crate) async fn delete(&self, id: &SessionId) -> Result<(), RpcError> {
        let slot = self.slot(id);
        // A damaged session can be deleted too.
        let desk = match slot.open().await {
            Err(error) if error.code == Code::DAMAGED => None,
            desk => Some(desk?),
        };
        if let Some(desk) = &desk {
            if desk.journal.read(|session| session.is_running()) {
                return Err(Refusal::Busy).about(id);
            }
            desk.run_over.cancelled().await;
        }
        slot.sandbox.shutdown().await;
        self.store.delete(id).await.about(id)?;
        if let Some(desk) = &desk {
            desk.journal.halt(rutter_tools::Halted(StoreError::NoSession(id.clone()).to_string()));
        }
        block_in_place(|| std::fs::remove_dir_all(&slot.folder).ok());
        self.remove_copies_of(id).await?;
        // On a fleet, the gateways have the indexes.
        if self.lease().is_some() { Ok(()) } else { self.unindex(id).await }
    }

    pub(crate) async fn unindex(&self, id: &SessionId) -> Result<(), RpcError> {
        let (_only, mut index) = self.open_index().await?;
        block_in_place(|| index.forget(id)).map_err(storage)
    }
}
