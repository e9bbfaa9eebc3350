//! What a back end must do.

use std::path::PathBuf;

use async_trait::async_trait;
use rutter_core::{Digest, Head, Input, InputId, Seq, SessionId, Status, Summary};

use crate::Record;

pub const MAX_BLOB_BYTES: usize = 64 << 20;

/// Counts a session's owners. Only the latest may append.
pub type Epoch = u64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("there is no session {0}")]
    NoSession(SessionId),
    #[error("session {0} exists already")]
    Exists(SessionId),
    #[error("another writer has taken the session over")]
    Fenced,
    #[error("the log has moved on to event {0}")]
    Conflict(Seq),
    #[error("{0}")]
    Damaged(String),
    #[error("{0} was written by a newer Rutter; upgrade to open it")]
    TooNew(String),
    #[error("nothing over {} MiB can be stored", MAX_BLOB_BYTES >> 20)]
    TooLarge,
    #[error("the disk that holds {} is full; free some space", .0.display())]
    Full(PathBuf),
    /// It names the quota, and what to do.
    #[error("{0}")]
    Quota(String),
    /// The write may or may not have happened.
    #[error("{0}")]
    Backend(String),
}

/// The point in another session's log where a session starts. It shares the events up to there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub session: SessionId,
    pub head: Head,
}

/// Events that reach the disk together, with what they mean for the projections.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub records: Vec<Record>,
    /// The session's line in the list, if it has changed.
    pub summary: Option<Summary>,
    /// Inputs that leave the inbox.
    pub taken: Vec<InputId>,
    /// On a fleet, the whole workspace as it is now. Without one, the last stands.
    pub image: Option<Digest>,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub workspace: Option<PathBuf>,
    pub status: Option<Status>,
    pub hide_archived: bool,
    pub hide_tasks: bool,
    /// Only sessions that have a schedule or a webhook.
    pub with_wakeups: bool,
    pub limit: Option<u32>,
}

#[async_trait]
pub trait Log: Send + Sync {
    /// The session is durable no later than its first append, and listed once it has a summary.
    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError>;

    /// Makes the caller the session's owner, and fences every earlier one.
    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError>;

    /// The only write to a log: atomic, and durable when it returns.
    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        commit: Commit,
    ) -> Result<(), StoreError>;

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError>;

    /// Some of the records after `after`, in order, those of its base included. None only at the end.
    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError>;

    /// Puts an input in the inbox, durably, unless it is there.
    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError>;

    /// In the order posted.
    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError>;

    /// The session is gone, but those that start from it keep the events that they share.
    async fn delete(&self, session: &SessionId) -> Result<(), StoreError>;

    /// Most recently used first.
    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError>;
}

#[async_trait]
pub trait Blobs: Send + Sync {
    /// Stores `bytes` once. They are durable no later than the next append.
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError>;

    /// As `put`, for each.
    async fn put_all(&self, blobs: Vec<Vec<u8>>) -> Result<(), StoreError> {
        for bytes in blobs {
            self.put(bytes).await?;
        }
        Ok(())
    }

    /// A blob that is missing, or does not match its name, is `Damaged`.
    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError>;

    /// As `get`, for each, in order. The caller bounds their size.
    async fn get_all(&self, digests: &[Digest]) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut blobs = Vec::new();
        for digest in digests {
            blobs.push(self.get(*digest).await?);
        }
        Ok(blobs)
    }

    /// Those that would have to be put.
    async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, StoreError> {
        let mut missing = Vec::new();
        for digest in digests {
            match self.get(*digest).await {
                Err(StoreError::Damaged(_)) => missing.push(*digest),
                found => drop(found?),
            }
        }
        Ok(missing)
    }
}

pub trait Store: Log + Blobs {}

impl<T: Log + Blobs> Store for T {}

impl Commit {
    /// The fence: whether a log that is at `head` under `current` takes this commit.
    pub fn check(
        &self,
        epoch: Epoch,
        expected_seq: Seq,
        current: Epoch,
        head: Head,
    ) -> Result<(), StoreError> {
        if epoch != current {
            return Err(StoreError::Fenced);
        }
        let follows = self.records.iter().zip(head.seq + 1..).all(|(record, seq)| record.seq == seq);
        if expected_seq == head.seq && follows { Ok(()) } else { Err(StoreError::Conflict(head.seq)) }
    }
}

impl StoreError {
    pub fn bad_blob(digest: Digest) -> Self {
        Self::Damaged(format!("blob {digest} is missing or altered"))
    }
}
