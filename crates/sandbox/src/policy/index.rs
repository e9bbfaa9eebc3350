//! The gitlinks in git's index. `git status` enters each of them, and obeys the config that it finds there.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rutter_core::git_index;

use crate::paths::open_resolved;

const GITLINK: u32 = 0o16;

/// The paths in an index that may be gitlinks. A split index can make one of any entry in its shared part.
pub(super) fn gitlinks(index: &Path, hash_bytes: usize) -> io::Result<Vec<PathBuf>> {
    let mut bytes = Vec::new();
    open_resolved(index)?.take(git_index::MAX_BYTES).read_to_end(&mut bytes)?;
    let (is_shared, mut links) = (!index.ends_with("index"), Vec::new());
    let read = git_index::visit(&bytes, hash_bytes, |mode, path| {
        if is_shared || mode >> 12 & 0o17 == GITLINK {
            links.push(OsStr::from_bytes(path).into());
        }
    });
    read.map(|()| links).ok_or(io::ErrorKind::InvalidData.into())
}
