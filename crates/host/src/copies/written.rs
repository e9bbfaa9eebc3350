//! Finds the files that a task wrote or moved in its copy, also those that snapshots leave out.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rutter_core::{Digest, Seq};
use serde::{Deserialize, Serialize};

use super::{NOTES, files};

const OUTSET: &str = "outset";

/// How things stood when the copy was made.
#[derive(Serialize, Deserialize)]
pub(super) struct Outset {
    /// The end of the child's log.
    pub(super) seq: Seq,
    /// The paths in the task's workspace that are not ignored, by inode.
    paths: HashMap<u64, Vec<u8>>,
}

/// The files that a task deleted, as far as its snapshots show.
#[derive(Default)]
pub(super) struct Deleted {
    pub(super) paths: HashSet<Vec<u8>>,
    /// The path of each content, by its size. Empty files are all alike, so they are left out.
    pub(super) contents: HashMap<u64, HashMap<Digest, Vec<u8>>>,
}

impl Deleted {
    /// The one that `gzip` would have given this name.
    pub(super) fn packed_as(&self, path: &Path) -> Option<&Vec<u8>> {
        self.paths.get(path.with_extension("").as_os_str().as_bytes())
    }
}

pub(super) struct Written {
    /// `None`: it is outside the task's workspace.
    pub(super) path: Option<Vec<u8>>,
    pub(super) is_ignored: bool,
    /// The deleted file that lives on in it.
    pub(super) origin: Option<Vec<u8>>,
}

fn relative(path: &Path, copy: &Path) -> Option<Vec<u8>> {
    Some(path.strip_prefix(copy).ok()?.as_os_str().as_bytes().to_vec())
}

fn with_metadata(paths: Vec<PathBuf>) -> impl Iterator<Item = (PathBuf, Metadata)> {
    paths.into_iter().filter_map(|path| path.symlink_metadata().ok().map(|found| (path, found)))
}

impl Outset {
    /// `holder` gets the note. `tree` is all that the task can write, and holds its workspace `copy`.
    pub(super) fn note(holder: &Path, tree: &Path, copy: &Path, seq: Seq) -> io::Result<()> {
        let kept = with_metadata(files::sort(tree, |_| true)?.kept);
        let paths = kept.filter_map(|(path, found)| Some((found.ino(), relative(&path, copy)?))).collect();
        fs::write(holder.join(OUTSET), serde_json::to_vec(&Self { seq, paths })?)
    }

    pub(super) fn read(holder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(holder.join(OUTSET))?)?)
    }

    /// What a folder holds comes in one stretch.
    pub(super) fn written_since(
        &self,
        holder: &Path,
        tree: &Path,
        copy: &Path,
        deleted: &Deleted,
    ) -> io::Result<Vec<Written>> {
        let marker = holder.join(NOTES).metadata()?;
        let made = marker.modified()?;
        let judge = |(full, found): (PathBuf, Metadata), is_ignored| {
            // `mv`, `cp -p` and `tar` keep the time of modification, but not that of change.
            let is_new = (found.ctime(), found.ctime_nsec()) > (marker.ctime(), marker.ctime_nsec())
                || found.modified().is_ok_and(|time| time >= made);
            // A new file may be given the inode of a deleted one.
            let is_old = !found.created().is_ok_and(|time| time > made);
            let moved = self.paths.get(&found.ino()).filter(|path| is_old && deleted.paths.contains(*path));
            if found.is_dir() || !(is_new || moved.is_some()) {
                return None;
            }
            let packed = || deleted.packed_as(full.strip_prefix(copy).ok()?);
            let copied = || {
                let alike = deleted.contents.get(&found.len()).filter(|_| found.is_file())?;
                alike.get(&Digest::of(&fs::read(&full).ok()?))
            };
            let origin = moved.or_else(packed).or_else(copied).cloned();
            Some(Written { path: relative(&full, copy), is_ignored, origin })
        };
        let files::Sorted { kept, ignored } = files::sort(tree, |_| true)?;
        let in_git =
            |path: &Path| path.strip_prefix(tree).is_ok_and(|it| it.iter().any(|name| name == ".git"));
        let ignored = ignored.iter().filter(|path| !in_git(path)).flat_map(|path| files::below(path));
        let ignored = ignored.filter(|(path, _)| !in_git(path)).filter_map(|file| judge(file, true));
        Ok(ignored.chain(with_metadata(kept).filter_map(|file| judge(file, false))).collect())
    }
}
