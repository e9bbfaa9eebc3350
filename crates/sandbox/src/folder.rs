//! A session's folder: the spooled output of its commands, its temp folder, and the lock that its processes hold.
//! The workspaces' caches lie beside these folders.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Mode, OFlags};
use rutter_core::text::{printable, tail};
use rutter_core::{CallId, Digest};

const LOCK: &str = "processes.lock";
pub(crate) const SPOOL_EXTENSION: &str = "log";
const EVIDENCE_BYTES: usize = 2048;
const MAX_SPOOLED_BYTES: u64 = 256_000_000;
const MAX_SPOOL_AGE: Duration = Duration::from_hours(7 * 24);
const TEMP: &str = "temp";
const MAX_TEMP_BYTES: u64 = 2_000_000_000;
const CACHES: &str = "caches";
const CACHE: &str = "files";
const MAX_CACHED_BYTES: u64 = 10_000_000_000;
const MAX_CACHE_AGE: Duration = Duration::from_hours(30 * 24);

#[derive(Debug, thiserror::Error)]
pub enum Survivors {
    #[error(
        "processes of this session's earlier commands are still running; \
         find them by running `lsof` or `fuser -v` on {0}, and end them"
    )]
    Running(PathBuf),
    #[error("cannot tell whether this session's earlier commands have ended: cannot lock {0}: {1}")]
    Unknown(PathBuf, io::Error),
}

pub(crate) fn spool_path(dir: &Path, call: &CallId) -> PathBuf {
    dir.join(call.as_str()).with_extension(SPOOL_EXTENSION)
}

pub(crate) fn lock(dir: &Path) -> PathBuf {
    dir.join(LOCK)
}

/// It lasts from turn to turn, until it is pruned.
pub(crate) fn temp(dir: &Path) -> PathBuf {
    dir.join(TEMP)
}

/// The folder above it holds the lock of the guests that use it.
pub(crate) fn cache(dir: &Path, workspace: Digest) -> PathBuf {
    dir.with_file_name(CACHES).join(format!("{workspace:.16}")).join(CACHE)
}

/// A shared lock, which lasts until the last process that inherited it is dead. It gives no right to write.
pub(crate) fn occupy(dir: &Path) -> io::Result<File> {
    let attempt = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let lock = File::from(rustix::fs::open(dir.join(LOCK), flags, Mode::RUSR | Mode::WUSR)?);
        lock.lock_shared()?;
        if lock.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(lock) }
    };
    // A `prune` may take the lock file and then the folder from under an attempt.
    attempt().or_else(|_: io::Error| attempt()).or_else(|_| attempt())
}

/// The exclusive lock, or `None` if there is no lock file.
fn claim(dir: &Path) -> Result<Option<File>, TryLockError> {
    match File::open(dir.join(LOCK)) {
        Ok(lock) => lock.try_lock().map(|()| Some(lock)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(TryLockError::Error(error)),
    }
}

/// Waits until every guest that used `dir` is dead, and every command that it started.
pub async fn await_vacant(dir: &Path, patience: Duration) -> Result<(), Survivors> {
    let began = Instant::now();
    loop {
        match claim(dir) {
            Ok(_) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(Survivors::Unknown(dir.join(LOCK), error)),
            Err(_) if began.elapsed() >= patience => return Err(Survivors::Running(dir.join(LOCK))),
            Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
}

/// The end of what a command had printed when its Host died.
pub fn output_so_far(dir: &Path, call: &CallId) -> Option<String> {
    let mut file = File::open(spool_path(dir, call)).ok()?;
    // More is read than is kept, so that a character that the seek cuts falls away.
    let window = 2 * EVIDENCE_BYTES as u64;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(window))).ok()?;
    let mut bytes = Vec::new();
    file.take(window).read_to_end(&mut bytes).ok()?;
    Some(printable(tail(&String::from_utf8_lossy(&bytes), EVIDENCE_BYTES)))
        .filter(|text| !text.trim().is_empty())
}

/// Keeps the newest 256 MB of spooled output, none of it older than 7 days, and removes the folders that
/// are then unused. So too for temp folders (2 GB, 7 days) and caches (10 GB, 30 days) that no guest is using.
/// It blocks, and leaves whatever it cannot remove for the next time.
pub fn prune(parent_of_dirs: &Path) {
    let dirs: Vec<_> =
        entries(parent_of_dirs).filter(|dir| dir.symlink_metadata().is_ok_and(|it| it.is_dir())).collect();
    let mut spools: Vec<_> = dirs
        .iter()
        .flat_map(|dir| entries(dir))
        .filter(|path| path.extension().is_some_and(|extension| extension == SPOOL_EXTENSION))
        .filter_map(|path| {
            let metadata = path.symlink_metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), path))
        })
        .collect();
    spools.sort_by_key(|(modified, ..)| Reverse(*modified));

    let (now, mut total) = (SystemTime::now(), 0_u64);
    for (modified, bytes, path) in spools {
        total = total.saturating_add(bytes);
        if total > MAX_SPOOLED_BYTES || now.duration_since(modified).is_ok_and(|age| age > MAX_SPOOL_AGE) {
            let _ = fs::remove_file(path);
        }
    }
    let caches: Vec<_> = entries(&parent_of_dirs.join(CACHES)).collect();
    prune_trees(&dirs, TEMP, MAX_TEMP_BYTES, MAX_SPOOL_AGE);
    prune_trees(&caches, CACHE, MAX_CACHED_BYTES, MAX_CACHE_AGE);
    for dir in caches.iter().chain(&dirs).filter(|dir| entries(dir).all(|path| path.ends_with(LOCK))) {
        let Ok(lock) = claim(dir) else { continue };
        if lock.is_some() {
            let _ = fs::remove_file(dir.join(LOCK));
        }
        let _ = fs::remove_dir(dir);
    }
}

/// A tree goes whole or not at all: half a cache is worse than none. Each guest's start dates it.
fn prune_trees(dirs: &[PathBuf], name: &str, max_bytes: u64, max_age: Duration) {
    let used = |dir: &PathBuf| dir.join(name).symlink_metadata().ok()?.modified().ok();
    let mut trees: Vec<_> = dirs.iter().filter_map(|dir| Some((used(dir)?, dir))).collect();
    trees.sort_by_key(|(used, _)| Reverse(*used));
    let mut total = 0_u64;
    for (used, dir) in trees {
        // Measuring takes long, and a guest that starts meanwhile must not wait for it.
        if claim(dir).is_err() {
            continue;
        }
        let tree = dir.join(name);
        let bytes = measure(&tree);
        if total.saturating_add(bytes) <= max_bytes && !used.elapsed().is_ok_and(|age| age > max_age) {
            total += bytes;
        } else if let Ok(_unused) = claim(dir) {
            let _ = fs::remove_dir_all(tree);
        }
    }
}

/// The bytes on disk. It also opens closed folders, such as Go's, so that they can be removed.
fn measure(tree: &Path) -> u64 {
    let (mut bytes, mut unseen) = (0_u64, vec![tree.to_owned()]);
    while let Some(path) = unseen.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        bytes = bytes.saturating_add(found.blocks().saturating_mul(512));
        if found.is_dir() {
            if found.mode() & 0o700 != 0o700 {
                let _ =
                    crate::open_real(&path, OFlags::RDONLY).and_then(|it| rustix::fs::fchmod(it, Mode::RWXU));
            }
            unseen.extend(entries(&path));
        }
    }
    bytes
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
