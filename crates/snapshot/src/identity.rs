//! What tells one file from all others, under whatever name.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rutter_core::Millis;
use serde::{Deserialize, Serialize};

/// Some file systems' clocks tick this seldom.
const TICK: Duration = Duration::from_millis(2100);

/// The inode alone would not do: that of a deleted file goes to the next new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    born: Duration,
}

impl Identity {
    /// `None` on a file system that keeps no birth times.
    pub(crate) fn of(real: &Path, meta: &Metadata) -> Option<Self> {
        let born = meta.created().map_or_else(|_| birth(real), |time| time.duration_since(UNIX_EPOCH).ok());
        born.filter(|born| !born.is_zero()).map(|born| Self { inode: meta.ino(), born })
    }

    pub(crate) fn at(real: &Path) -> Option<Self> {
        Self::of(real, &real.symlink_metadata().ok()?)
    }

    /// Never on macOS, where a new copy can be given an old birth time.
    pub(crate) fn is_older_than(self, time: Millis) -> bool {
        cfg!(target_os = "linux") && self.born.saturating_add(TICK) < Duration::from_millis(time)
    }

    /// Its name in the top folder while a plan moves it.
    pub(crate) fn staging(self) -> String {
        format!(".rutter-moving-{:x}-{:x}", self.inode, self.born.as_nanos())
    }
}

/// With some C libraries, `std` does not ask for it.
#[cfg(target_os = "linux")]
fn birth(real: &Path) -> Option<Duration> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let found = statx(CWD, real, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
    let seconds = Duration::from_secs(found.stx_btime.tv_sec.try_into().ok()?);
    let born = seconds.saturating_add(Duration::from_nanos(found.stx_btime.tv_nsec.into()));
    (found.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(born)
}

#[cfg(not(target_os = "linux"))]
fn birth(_: &Path) -> Option<Duration> {
    None
}
