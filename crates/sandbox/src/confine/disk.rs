//! How much disk a guest's commands may fill. No mount of the user's own folders can be given a size, so the
//! Host looks while they run.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use walkdir::WalkDir;

use crate::Policy;

const MIN_DEFAULT_BYTES: u64 = 64 << 20;
/// Counting reads every folder, so it waits until the disk has lost this much more.
const RECOUNT_BYTES: u64 = 1 << 20;

/// Each command that runs long enough to be checked has a copy of its own.
#[derive(Clone)]
pub(crate) struct DiskQuota {
    volumes: Vec<Volume>,
    /// In seconds, and one early: file systems date a change by a coarser clock.
    since: i64,
}

/// The writable folders on one file system.
#[derive(Clone)]
struct Volume {
    roots: Vec<PathBuf>,
    allowed: u64,
    free_at_start: u64,
    /// The free space and the commands' share, when the files were last counted.
    counted: Option<(u64, u64)>,
}

impl DiskQuota {
    pub fn new(policy: &Policy) -> Self {
        let mut by_device = BTreeMap::<u64, Vec<PathBuf>>::new();
        for root in policy.writable_roots().into_iter().chain(policy.own_folders()) {
            if let Ok(found) = root.metadata() {
                by_device.entry(found.dev()).or_default().push(root);
            }
        }
        let volume = |roots: Vec<PathBuf>| {
            let free = free_bytes(roots.first()?)?;
            let allowed = policy.rules().quotas.disk_bytes.unwrap_or((free / 10 * 9).max(MIN_DEFAULT_BYTES));
            Some(Volume { roots, allowed, free_at_start: free, counted: None })
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { volumes: by_device.into_values().filter_map(volume).collect(), since: now.cast_signed() - 1 }
    }

    /// The quota, if the commands' files exceed it and still grow. So a command can always clean up.
    pub fn overrun(&mut self) -> Option<u64> {
        self.volumes.iter_mut().find_map(|volume| volume.overrun(self.since))
    }
}

impl Volume {
    /// Free space is cheap to ask for but shared with other programs, so the files have the last word.
    fn overrun(&mut self, since: i64) -> Option<u64> {
        let free = self.roots.iter().find_map(|root| free_bytes(root))?;
        let has_shrunk = self.counted.is_none_or(|(before, _)| before.saturating_sub(free) >= RECOUNT_BYTES);
        if self.free_at_start.saturating_sub(free) <= self.allowed || !has_shrunk {
            return None;
        }
        let used = changed_bytes(&self.roots, since);
        let (_, before) = self.counted.replace((free, used))?;
        (used > self.allowed.max(before)).then_some(self.allowed)
    }
}

fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn changed_bytes(roots: &[PathBuf], since: i64) -> u64 {
    let entries = roots.iter().flat_map(|root| WalkDir::new(root).same_file_system(true)).flatten();
    let mut counted = HashSet::new();
    let changed = entries.filter_map(|entry| entry.metadata().ok()).filter(|found| found.ctime() >= since);
    changed.filter(|found| counted.insert(found.ino())).map(|found| found.blocks() * 512).sum()
}
