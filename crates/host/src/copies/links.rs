//! An absolute symlink within the original leads into the copy while a task works, and back in its result.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rutter_snapshot::Entry;

use super::{ORIGINAL, TREE, WORKSPACE, as_path};

pub(super) struct Links {
    /// What was copied, and where to.
    top: PathBuf,
    tree: PathBuf,
}

impl Links {
    pub(super) fn between(original: &Path, copy: &Path) -> Self {
        Self { top: original.into(), tree: copy.into() }
    }

    pub(super) fn of(holder: &Path) -> io::Result<Self> {
        let (tree, mut top) = (holder.join(TREE), fs::read_link(holder.join(ORIGINAL))?);
        for _ in fs::read_link(holder.join(WORKSPACE))?.iter().skip(tree.iter().count()) {
            top.pop();
        }
        Ok(Self { top, tree })
    }

    /// Anything but such a link is left as it is.
    pub(super) fn lead_into_copy(&self, path: &Path) -> io::Result<()> {
        let target = fs::read_link(path).ok().filter(|target| !target.starts_with(&self.tree));
        match target.and_then(|target| rebase(target.as_os_str().as_bytes(), &self.top, &self.tree)) {
            Some(target) => fs::remove_file(path).and_then(|()| symlink(as_path(&target), path)),
            None => Ok(()),
        }
    }

    pub(super) fn as_in_original(&self, entry: &Option<Entry>) -> Option<Entry> {
        let Some(Entry::Symlink { target }) = entry else { return entry.clone() };
        Some(Entry::Symlink {
            target: rebase(target, &self.tree, &self.top).unwrap_or_else(|| target.clone()),
        })
    }
}

/// By bytes, so that there and back gives the very same target.
fn rebase(target: &[u8], from: &Path, to: &Path) -> Option<Vec<u8>> {
    let rest = target.strip_prefix(from.as_os_str().as_bytes())?;
    matches!(rest, [] | [b'/', ..]).then(|| [to.as_os_str().as_bytes(), rest].concat())
}
