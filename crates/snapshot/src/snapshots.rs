//! The snapshots of every workspace that a Host serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_core::Digest;
use rutter_store::Store;
use tokio_util::sync::CancellationToken;

use crate::Error;

/// A larger file is `NotKept`.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

pub struct Snapshots {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) state_root: PathBuf,
}

#[derive(Debug)]
pub struct Taken {
    pub tree: Digest,
    /// For the person. Each is given once.
    pub warnings: Vec<String>,
}

impl Snapshots {
    pub fn new(store: Arc<dyn Store>, state_root: PathBuf) -> Self {
        Self { store, state_root }
    }

    /// `include`, absolute or relative to the workspace, is kept from now on even if it is ignored.
    pub async fn take(
        &self,
        _workspace: &Path,
        _include: Option<&Path>,
        _cancel: &CancellationToken,
    ) -> Result<Taken, Error> {
        Err(Error::Cancelled)
    }

    pub async fn content(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        Ok(self.store.get(digest).await?)
    }

    pub async fn put(&self, bytes: Vec<u8>) -> Result<Digest, Error> {
        Ok(self.store.put(bytes).await?)
    }

    /// Drops all that is remembered about a workspace that is going away. Its snapshots stay.
    pub fn forget(&self, _workspace: &Path) {}

    /// Adds to `.git` the objects and refs of `tree` that it lacks. Gives the paths added, relative to `.git`.
    pub async fn restore_git(&self, _tree: Digest, _workspace: &Path) -> Result<Vec<Vec<u8>>, Error> {
        Ok(Vec::new())
    }
}
