//! A lease's store: each append carries the workspace, and nothing acts on one until the lease is known to hold.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{Digest, Head, Input, InputId, Seq, SessionId, Summary};
use rutter_store::{Base, Blobs, Commit, Epoch, Filter, Log, Record, Store, StoreError};
use tokio_util::sync::CancellationToken;

use super::{Tenure, Workspace};

pub(super) struct Imaging {
    inner: Arc<dyn Store>,
    session: SessionId,
    workspace: Arc<Workspace>,
    pub(super) tenure: Arc<dyn Tenure>,
    /// The latest run's. One that has used up a quota leaves at its next step, and then cannot be resumed.
    pub(super) pause: Mutex<CancellationToken>,
    last: Mutex<Option<Appended>>,
}

#[derive(Clone, Copy)]
struct Appended {
    epoch: Epoch,
    seq: Seq,
    image: Option<Digest>,
}

impl Imaging {
    pub(super) fn new(
        inner: Arc<dyn Store>,
        session: SessionId,
        workspace: Arc<Workspace>,
        tenure: Arc<dyn Tenure>,
    ) -> Self {
        Self { inner, session, workspace, tenure, pause: Mutex::default(), last: Mutex::default() }
    }

    pub(super) fn has_appended(&self) -> bool {
        self.last.lock().is_some()
    }

    /// Commits what jobs have written since the last event. Nothing else may be appending.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let Some(Appended { epoch, seq, image: Some(committed) }) = *self.last.lock() else { return Ok(()) };
        let image = self.workspace.image_to_commit().await?;
        if image.is_none_or(|image| image == committed) {
            return Ok(());
        }
        self.inner.append(&self.session, epoch, seq, Commit { image, ..Commit::default() }).await
    }
}

#[async_trait]
impl Log for Imaging {
    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        mut commit: Commit,
    ) -> Result<(), StoreError> {
        // A fork has its base's image.
        if *session != self.session {
            return self.inner.append(session, epoch, expected_seq, commit).await;
        }
        if commit.image.is_none() {
            commit.image = self.workspace.image_to_commit().await?;
        }
        let seq = commit.records.last().map_or(expected_seq, |record| record.seq);
        let appended = Appended { epoch, seq, image: commit.image };
        if !self.tenure.confirm().await {
            return Err(StoreError::Fenced);
        }
        let lose = |error: &StoreError| {
            if *error == StoreError::Fenced {
                self.tenure.lose();
            }
        };
        self.inner.append(session, epoch, expected_seq, commit).await.inspect_err(lose)?;
        *self.last.lock() = Some(appended);
        if self.tenure.is_over_quota() {
            self.pause.lock().cancel();
        }
        // A worker that was paused just now may have committed a T1 which another has since judged.
        if self.tenure.confirm().await { Ok(()) } else { Err(StoreError::Fenced) }
    }

    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError> {
        self.inner.create(session, base).await
    }

    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        if *session == self.session {
            self.last.lock().take();
        }
        self.inner.claim(session).await
    }

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError> {
        self.inner.head(session).await
    }

    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError> {
        self.inner.read(session, after).await
    }

    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError> {
        self.inner.post(session, id, input).await
    }

    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError> {
        self.inner.inbox(session).await
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.inner.delete(session).await?;
        if *session == self.session {
            self.last.lock().take();
        }
        Ok(())
    }

    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError> {
        self.inner.list(filter).await
    }
}

#[async_trait]
impl Blobs for Imaging {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        self.inner.put(bytes).await
    }

    async fn put_all(&self, blobs: Vec<Vec<u8>>) -> Result<(), StoreError> {
        self.inner.put_all(blobs).await
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.inner.get(digest).await
    }

    async fn get_all(&self, digests: &[Digest]) -> Result<Vec<Vec<u8>>, StoreError> {
        self.inner.get_all(digests).await
    }

    async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, StoreError> {
        self.inner.missing(digests).await
    }
}
