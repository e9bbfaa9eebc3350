//! Removes what no log needs, and says what takes up the State Root.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rutter_protocol::{Code, Collect, DiskReport, RpcError};
use rutter_store::SqliteStore;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::errors::{blocking, storage};
use crate::host::{Host, now};
use crate::role::Role;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const REQUEST_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Collector {
    store: Arc<SqliteStore>,
    requests: RwLock<()>,
}

impl Collector {
    pub(crate) fn new(store: Arc<SqliteStore>) -> Self {
        Self { store, requests: RwLock::default() }
    }
}

fn busy() -> RpcError {
    Code::BUSY.because(
        "a session is at work, so nothing was removed; try again when `rutter sessions` shows none running",
    )
}

impl Host {
    /// A request may store a blob some time before the event that names it, so none overlaps a collection.
    pub(crate) async fn admit_request(&self, method: Option<&str>) -> Option<RwLockReadGuard<'_, ()>> {
        let Role::Alone(collector) = &self.role else { return None };
        if method?.starts_with("host/") { None } else { Some(collector.requests.read().await) }
    }

    pub(crate) async fn collect(
        &self,
        Collect { dry_run, keep_days }: Collect,
    ) -> Result<DiskReport, RpcError> {
        let Role::Alone(Collector { store, requests }) = &self.role else {
            return Err(Code::FORBIDDEN.because("on a fleet, its operator does this with `rutter fleet gc`"));
        };
        let alone = async {
            let alone = requests.write().await;
            // A turn that has just answered may still be closing its sandbox.
            // Closing only lets `wait` return: turns can still start.
            self.turns.close();
            self.turns.wait().await;
            alone
        };
        let _alone = if dry_run {
            None
        } else {
            Some(tokio::time::timeout(REQUEST_PATIENCE, alone).await.map_err(|_| busy())?)
        };
        // A turn that starts with no request, as when a job ends, stores something, and the sweep then refuses.
        let moment = store.moment();

        let cutoff = now().saturating_sub(u64::from(keep_days) * DAY_MS);
        let reached =
            self.snapshots.reached(store, cutoff).await.map_err(|error| Code::STORAGE.because(error))?;
        let (mut report, mut unused) = (DiskReport::default(), Vec::new());
        for (blob, size) in store.all_blobs().await.map_err(storage)? {
            if reached.conversations.contains(&blob) {
                report.conversation_bytes += size;
            } else if reached.snapshots.contains(&blob) {
                report.snapshot_bytes += size;
            } else {
                report.unused_bytes += size;
                unused.push(blob);
            }
        }
        report.unused_blobs = unused.len();
        if !dry_run {
            self.remove_orphaned_copies().await?;
            self.snapshots.drop_caches().await;
            if !store.sweep(unused, moment).await.map_err(storage)? {
                return Err(busy());
            }
        }
        let root = self.real_root.clone();
        Ok(DiskReport { on_disk: blocking(move || Ok(usage(&root))).await?, ..report })
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

fn usage(root: &Path) -> BTreeMap<String, u64> {
    entries(root)
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), size(entry.path())))
        .collect()
}

fn size(path: PathBuf) -> u64 {
    let (mut bytes, mut paths) = (0, vec![path]);
    while let Some(path) = paths.pop() {
        let Ok(meta) = path.symlink_metadata() else { continue };
        bytes += meta.blocks() * 512;
        if meta.is_dir() {
            paths.extend(entries(&path).map(|entry| entry.path()));
        }
    }
    bytes
}
