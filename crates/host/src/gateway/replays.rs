//! The folds of the sessions that a tenant has lately asked about. They only read.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rutter_core::{Head, Session, SessionId};
use rutter_runtime::Replay;
use rutter_store::{Store, StoreError};

const MAX_SESSIONS: usize = 256;
/// Of their events. The latest is kept whatever its size.
const MAX_BYTES: usize = 128 << 20;

/// The most recently used is last.
#[derive(Default)]
pub(crate) struct Replays(Mutex<VecDeque<Cached>>);

struct Cached {
    id: SessionId,
    fold: Arc<tokio::sync::Mutex<Fold>>,
    bytes: usize,
}

#[derive(Default)]
struct Fold {
    replay: Replay,
    bytes: usize,
}

impl Replays {
    /// Looks at the session as of its last commit.
    pub(crate) async fn read<T>(
        &self,
        store: &dyn Store,
        id: &SessionId,
        look: impl FnOnce(&Session) -> T,
    ) -> Result<T, StoreError> {
        let head = store.head(id).await?;
        let shared = self.fold_of(id);
        let mut kept = shared.lock().await;
        // Taken out, so that a failure leaves nothing half applied.
        let fold = match std::mem::take(&mut *kept).reach(store, id, head).await {
            // The id may have passed to another history since.
            Err(StoreError::Damaged(_)) => Fold::default().reach(store, id, head).await?,
            reached => reached?,
        };
        *kept = fold;
        self.weigh(id, kept.bytes);
        Ok(look(&kept.replay.session))
    }

    pub(super) fn forget(&self, id: &SessionId) {
        self.0.lock().retain(|cached| cached.id != *id);
    }

    fn fold_of(&self, id: &SessionId) -> Arc<tokio::sync::Mutex<Fold>> {
        let mut all = self.0.lock();
        let known = all.iter().position(|cached| cached.id == *id).and_then(|index| all.remove(index));
        let cached = known.unwrap_or_else(|| Cached { id: id.clone(), fold: Arc::default(), bytes: 0 });
        let fold = cached.fold.clone();
        all.push_back(cached);
        if all.len() > MAX_SESSIONS {
            all.pop_front();
        }
        fold
    }

    fn weigh(&self, id: &SessionId, bytes: usize) {
        let mut all = self.0.lock();
        all.iter_mut().filter(|cached| cached.id == *id).for_each(|cached| cached.bytes = bytes);
        while all.len() > 1 && all.iter().map(|cached| cached.bytes).sum::<usize>() > MAX_BYTES {
            all.pop_front();
        }
    }
}

impl Fold {
    async fn reach(mut self, store: &dyn Store, id: &SessionId, mut head: Head) -> Result<Self, StoreError> {
        if self.replay.head.seq > head.seq {
            // Another request, with a later head, was first.
            head = store.head(id).await?;
        }
        let short = |at: Head| {
            StoreError::Damaged(format!("the log does not end as recorded, after event {}", at.seq))
        };
        while self.replay.head != head {
            let (Replay { session, head: at }, before) = (&mut self.replay, self.bytes);
            for record in store.read(id, at.seq).await?.iter().take_while(|record| record.seq <= head.seq) {
                let event = record.open_after(*at, store).await?;
                session.apply(&event).map_err(|violation| StoreError::Damaged(violation.to_string()))?;
                self.bytes += serde_json::to_vec(&event).map_or(1, |json| json.len());
                *at = record.head();
            }
            if self.bytes == before {
                return Err(short(*at));
            }
        }
        Ok(self)
    }
}
