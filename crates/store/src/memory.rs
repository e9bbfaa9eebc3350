//! A back end in memory, for simulations.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{Digest, Head, Input, InputId, Seq, SessionId, Summary};

use crate::{Base, Blobs, Commit, Epoch, Filter, Log, MAX_BLOB_BYTES, Record, StoreError};

#[derive(Default)]
pub struct MemoryStore {
    sessions: Mutex<BTreeMap<SessionId, Stored>>,
    blobs: Mutex<BTreeMap<Digest, Vec<u8>>>,
}

#[derive(Default)]
struct Stored {
    epoch: Epoch,
    records: Vec<Record>,
    inbox: Vec<(InputId, Input)>,
    summary: Option<Summary>,
}

impl Stored {
    fn head(&self) -> Head {
        self.records.last().map_or(Head::EMPTY, Record::head)
    }
}

impl MemoryStore {
    fn with<T>(&self, session: &SessionId, work: impl FnOnce(&mut Stored) -> T) -> Result<T, StoreError> {
        self.sessions.lock().get_mut(session).map(work).ok_or_else(|| StoreError::NoSession(session.clone()))
    }
}

#[async_trait]
impl Log for MemoryStore {
    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError> {
        let mut stored = Stored::default();
        if let Some(base) = base {
            let (records, head) = self.with(&base.session, |older| (older.records.clone(), older.head()))?;
            stored.records = records.into_iter().take_while(|record| record.seq <= base.head.seq).collect();
            if stored.head() != base.head {
                return Err(StoreError::Conflict(head.seq));
            }
        }
        let mut sessions = self.sessions.lock();
        if sessions.contains_key(session) {
            return Err(StoreError::Exists(session.clone()));
        }
        sessions.insert(session.clone(), stored);
        Ok(())
    }

    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        self.with(session, |stored| {
            stored.epoch += 1;
            stored.epoch
        })
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        commit: Commit,
    ) -> Result<(), StoreError> {
        self.with(session, |stored| {
            commit.check(epoch, expected_seq, stored.epoch, stored.head())?;
            stored.records.extend(commit.records);
            stored.summary = commit.summary.or(stored.summary.take());
            stored.inbox.retain(|(id, _)| !commit.taken.contains(id));
            Ok(())
        })?
    }

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError> {
        self.with(session, |stored| stored.head())
    }

    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError> {
        self.with(session, |stored| {
            stored.records.iter().filter(|record| record.seq > after).cloned().collect()
        })
    }

    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError> {
        self.with(session, |stored| {
            if stored.inbox.iter().all(|(posted, _)| posted != id) {
                stored.inbox.push((id.clone(), input.clone()));
            }
        })
    }

    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError> {
        self.with(session, |stored| stored.inbox.clone())
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.sessions.lock().remove(session).map(drop).ok_or_else(|| StoreError::NoSession(session.clone()))
    }

    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError> {
        let sessions = self.sessions.lock();
        let mut found: Vec<_> = sessions
            .iter()
            .filter_map(|(id, stored)| Some((id.clone(), stored.summary.clone()?)))
            .filter(|(_, summary)| !(filter.hide_archived && summary.archived))
            .filter(|(_, summary)| !(filter.hide_tasks && summary.parent.is_some()))
            .filter(|(_, summary)| summary.has_wakeups || !filter.with_wakeups)
            .filter(|(_, summary)| filter.status.is_none_or(|status| status == summary.status))
            .filter(|(_, summary)| {
                filter.workspace.as_ref().is_none_or(|folder| *folder == summary.workspace)
            })
            .collect();
        found.sort_by_key(|(_, summary)| std::cmp::Reverse(summary.updated_at));
        found.truncate(filter.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(found)
    }
}

#[async_trait]
impl Blobs for MemoryStore {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        if bytes.len() > MAX_BLOB_BYTES {
            return Err(StoreError::TooLarge);
        }
        let digest = Digest::of(&bytes);
        self.blobs.lock().insert(digest, bytes);
        Ok(digest)
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.blobs.lock().get(&digest).cloned().ok_or_else(|| StoreError::bad_blob(digest))
    }
}

#[cfg(test)]
#[tokio::test]
async fn it_conforms() {
    crate::conformance::check(&MemoryStore::default()).await;
}
