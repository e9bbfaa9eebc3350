//! The snapshots of every workspace that a Host serves.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rutter_core::Digest;
use rutter_store::Blobs;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::image::Imaged;
use crate::objects::Batch;
use crate::tracker::{Kind, Next, Tracker, memo_path};

/// A larger file is `NotKept`.
pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// A tracker that has not been used for this long leaves memory, and frees its watches.
const IDLE: Duration = Duration::from_mins(10);

/// A workspace, and what is made of it.
type Key = (PathBuf, Kind);
/// Each with its last use.
type Trackers = Mutex<HashMap<Key, (Arc<tokio::sync::Mutex<Tracker>>, Instant)>>;

pub struct Snapshots {
    pub(crate) store: Arc<dyn Blobs>,
    pub(crate) state_root: PathBuf,
    trackers: Arc<Trackers>,
    /// Set if snapshots name images. It holds the latest root that does, which need not be stored again.
    pub(crate) imaged: Option<Mutex<Option<Imaged>>>,
    /// The folder outside of which no plan may write.
    pub(crate) fence: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Taken {
    pub tree: Digest,
    /// For the person. Each is given once.
    pub warnings: Vec<String>,
}

impl Snapshots {
    pub fn new(store: Arc<dyn Blobs>, state_root: PathBuf) -> Self {
        let state_root = state_root.canonicalize().unwrap_or(state_root);
        Self { store, state_root, trackers: Arc::default(), imaged: None, fence: None }
    }

    /// For a store whose plans may be crafted. `folder` is a real path.
    pub fn confined_to(mut self, folder: PathBuf) -> Self {
        self.fence = Some(folder);
        self
    }

    /// `include`, absolute or relative to the workspace, is kept from now on even if it is ignored.
    pub async fn take(
        &self,
        workspace: &Path,
        include: Option<&Path>,
        cancel: &CancellationToken,
    ) -> Result<Taken, Error> {
        let taken = self.follow(workspace, Kind::Snapshot, include, cancel).await?;
        Ok(Taken { tree: self.name_image(taken.tree, workspace, cancel).await?, ..taken })
    }

    pub(crate) async fn follow(
        &self,
        workspace: &Path,
        kind: Kind,
        include: Option<&Path>,
        cancel: &CancellationToken,
    ) -> Result<Taken, Error> {
        let tracker = cancel.run_until_cancelled(self.tracker(workspace, kind).lock_owned()).await;
        let mut tracker = tracker.ok_or(Error::Cancelled)?;
        match tracker.next(include.and_then(|file| inside(workspace, file))) {
            Next::Unchanged(tree) => Ok(Taken { tree, warnings: Vec::new() }),
            Next::Look(paths) => {
                let (batch, stop) = (Batch::new(self.store.clone()), cancel.clone());
                let refresh = tokio::task::spawn_blocking(move || tracker.refresh(paths, batch, &stop));
                // A read from a dead disk must not hold up a cancel.
                cancel.run_until_cancelled(refresh).await.ok_or(Error::Cancelled)??
            }
        }
    }

    pub(crate) fn tracker(&self, workspace: &Path, kind: Kind) -> Arc<tokio::sync::Mutex<Tracker>> {
        let mut trackers = self.trackers.lock();
        let (tracker, used) = trackers.entry((workspace.to_owned(), kind)).or_insert_with(|| {
            tokio::spawn(drop_when_idle(Arc::downgrade(&self.trackers), (workspace.to_owned(), kind)));
            let real = workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned());
            (Arc::new(Tracker::new(real, self.state_root.clone(), kind).into()), Instant::now())
        });
        *used = Instant::now();
        tracker.clone()
    }

    pub async fn content(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        Ok(self.store.get(digest).await?)
    }

    pub async fn put(&self, bytes: Vec<u8>) -> Result<Digest, Error> {
        Ok(self.store.put(bytes).await?)
    }

    /// Drops all that is remembered about a workspace that is going away. Its snapshots stay.
    pub fn forget(&self, workspace: &Path) {
        let _freed_outside_the_lock = [Kind::Snapshot, Kind::Image]
            .map(|kind| self.trackers.lock().remove(&(workspace.to_owned(), kind)));
        std::fs::remove_file(memo_path(&self.state_root, workspace)).ok();
    }

    /// Call it before blobs are removed: trackers take for granted that what they stored is there.
    pub async fn drop_caches(&self) {
        let trackers = std::mem::take(&mut *self.trackers.lock());
        for (tracker, _) in trackers.into_values() {
            // A cancelled snapshot may still be winding down.
            drop(tracker.lock().await);
        }
    }
}

/// The path of `file`, which is absolute or relative, if it lies in the workspace.
pub(crate) fn inside<'a>(workspace: &Path, file: &'a Path) -> Option<&'a [u8]> {
    let file = file.strip_prefix(workspace).unwrap_or(file);
    file.components().all(|part| matches!(part, Component::Normal(_))).then(|| file.as_os_str().as_bytes())
}

async fn drop_when_idle(trackers: Weak<Trackers>, key: Key) -> Option<()> {
    loop {
        tokio::time::sleep(IDLE / 2).await;
        let trackers = trackers.upgrade()?;
        let mut trackers = trackers.lock();
        let (tracker, used) = trackers.get(&key)?;
        // An image is followed until `forget`, as its index is stored nowhere.
        if key.1 == Kind::Snapshot && used.elapsed() > IDLE && Arc::strong_count(tracker) == 1 {
            let idle = trackers.remove(&key);
            tokio::task::spawn_blocking(|| drop(idle));
            return None;
        }
    }
}

#[cfg(test)]
mod tests;
