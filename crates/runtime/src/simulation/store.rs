//! The in-memory log, behind the boundary.

use async_trait::async_trait;
use rutter_core::{Digest, Head, Input, InputId, Seq, SessionId, Summary};
use rutter_store::{Base, Blobs, Commit, Epoch, Filter, Log, Record, StoreError};

use super::world::{Failed, Life};

impl From<Failed> for StoreError {
    fn from(_: Failed) -> Self {
        Self::Backend("the disk failed".into())
    }
}

#[async_trait]
impl Log for Life {
    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError> {
        self.cross(self.world.disk.create(session, base)).await?
    }

    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        // A lock or a lease keeps a deposed Host from taking a session back.
        let claim = async {
            if self.ending().is_some() {
                Err(StoreError::Fenced)
            } else {
                self.world.disk.claim(session).await
            }
        };
        self.cross(claim).await?
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        seq: Seq,
        commit: Commit,
    ) -> Result<(), StoreError> {
        let appended = self.cross(self.world.disk.append(session, epoch, seq, commit)).await?;
        if appended == Err(StoreError::Fenced) {
            self.world.state().met.insert("fenced".into());
        }
        appended
    }

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError> {
        self.cross(self.world.disk.head(session)).await?
    }

    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError> {
        self.cross(self.world.disk.read(session, after)).await?
    }

    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError> {
        self.cross(self.world.disk.post(session, id, input)).await?
    }

    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError> {
        self.cross(self.world.disk.inbox(session)).await?
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.cross(self.world.disk.delete(session)).await?
    }

    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError> {
        self.cross(self.world.disk.list(filter)).await?
    }
}

#[async_trait]
impl Blobs for Life {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        self.cross(self.world.disk.put(bytes)).await?
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.cross(self.world.disk.get(digest)).await?
    }
}
