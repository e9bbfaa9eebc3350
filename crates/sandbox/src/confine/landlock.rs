//! Landlock: a second wall behind the read-only mounts, and the only one before FIFOs and sockets.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::OFlags;

use super::Plan;
use super::linux::checked;
use crate::paths::open_real;
use crate::policy::Layer;

const WRITE_FILE: u64 = 1 << 1;
/// Removing and making entries of each kind, and moving them between folders (ABI 2).
const CHANGE_FOLDER: u64 = 0b11_1111_1111 << 4;
/// ABI 3.
const TRUNCATE: u64 = 1 << 14;
/// Connecting to a socket that was made outside (ABI 9).
const RESOLVE_UNIX: u64 = 1 << 16;

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: i32,
}

/// 0 if the kernel has no Landlock.
pub(super) fn abi() -> u32 {
    // SAFETY: with the version flag, the call reads no memory.
    u32::try_from(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) })
        .unwrap_or(0)
}

pub(super) fn guards_sockets(abi: u32) -> bool {
    abi >= 9
}

pub(super) fn restrict(plan: &Plan, abi: u32) -> io::Result<()> {
    // ABI 1 would forbid every rename between folders.
    if abi < 2 {
        return Ok(());
    }
    let write_file = WRITE_FILE | if abi >= 3 { TRUNCATE } else { 0 };
    let sockets = if guards_sockets(abi) { RESOLVE_UNIX } else { 0 };
    let handled = write_file | CHANGE_FOLDER | sockets;
    // SAFETY: the structure's first field is all that is passed, and the descriptor that comes back is ours.
    let ruleset = unsafe {
        let made = libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size_of_val(&handled), 0);
        OwnedFd::from_raw_fd(checked(made)? as i32)
    };
    // A rule reaches all that is mounted below it, and a temp folder may show the machine's own entries.
    let is_all_own =
        |temp: &Path| !plan.layers.iter().any(|(path, _)| path != temp && Path::new(path).starts_with(temp));
    let rules =
        plan.layers.iter().map(|(path, layer)| (Path::new(path), layer)).filter_map(|(path, layer)| {
            match layer {
                Layer::Temp(_) if is_all_own(path) => Some((path, handled)),
                Layer::Temp(_) | Layer::Write => Some((path, write_file | CHANGE_FOLDER)),
                _ => None,
            }
        });
    for (path, rights) in rules.chain([(Path::new("/dev"), write_file)]) {
        let Ok(place) = open_real(path, OFlags::PATH) else { continue };
        let allowed = if place.metadata()?.is_dir() { rights } else { write_file };
        let rule = PathBeneath { allowed, parent: place.as_raw_fd() };
        // SAFETY: the rule is of the type named, and outlives the call.
        checked(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), 1, &rule, 0) })?;
    }
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}
