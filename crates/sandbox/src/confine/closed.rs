//! A folder that cannot be listed may hide anything, so a search opens it for as long as it takes.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::policy::guards::{self, Kind, Survey};
use crate::{Policy, open_real};

/// Each round reaches the closed folders inside those of the last.
const MAX_ROUNDS: usize = 8;

/// Dropping it gives each path its mode back.
#[derive(Default)]
pub(super) struct Opened(Vec<(PathBuf, u32)>);

impl Opened {
    /// The guards, and the paths where commands can write that stay unsearched.
    pub fn survey(&mut self, policy: &Policy, roots: &[PathBuf], deep: bool) -> (Survey, Vec<PathBuf>) {
        let mut round = 0;
        loop {
            let mut survey = guards::survey(roots, deep, policy.git());
            let closed =
                survey.guards.extract_if(.., |guard| guard.kind == Kind::Closed).map(|guard| guard.path);
            let closed: Vec<_> = closed.filter(|path| policy.command_may_write(path, &[])).collect();
            round += 1;
            if round > MAX_ROUNDS || closed.iter().filter(|path| self.open(path, 0o500)).count() == 0 {
                return (survey, closed.into_iter().filter(|path| is_in_reach(path)).collect());
            }
        }
    }

    /// Says whether the owner lacked some of `rights`, and has them now.
    pub fn open(&mut self, path: &Path, rights: u32) -> bool {
        let Ok(mode) = path.symlink_metadata().map(|found| found.mode()) else { return false };
        let is_opened = mode & rights != rights && set_mode(path, mode | rights).is_ok();
        self.0.extend(is_opened.then(|| (path.into(), mode)));
        is_opened
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        for (path, mode) in self.0.iter().rev() {
            let _ = set_mode(path, *mode);
        }
    }
}

/// Another user's private folder, such as a database's, is closed to commands too.
fn is_in_reach(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
        || path.join(".").metadata().is_ok()
}

/// Through no symlink, since a job may be running.
fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let mode = Permissions::from_mode(mode & 0o7777);
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;
        let place = open_real(path, OFlags::PATH)?;
        std::fs::set_permissions(format!("/proc/self/fd/{}", place.as_raw_fd()), mode)
    }
    #[cfg(target_os = "macos")]
    {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let (folder, mode) =
            (open_real(parent, OFlags::RDONLY)?, rustix::fs::Mode::from_raw_mode(mode.mode() as _));
        Ok(rustix::fs::chmodat(folder, name, mode, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
