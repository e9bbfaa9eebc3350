//! The files that git tracks. No `.gitignore` applies to them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rutter_core::git_index;

use crate::index::Stamp;
use crate::objects::open_file;

#[derive(Default)]
pub(crate) struct Tracked {
    /// Git's index, or where it would be.
    index: PathBuf,
    stamp: Option<Stamp>,
    /// From the workspace.
    files: BTreeSet<Vec<u8>>,
}

fn stamp(file: &Path) -> Option<Stamp> {
    fs::metadata(file).ok().map(|meta| Stamp::of(&meta))
}

fn read(folder: &Path, name: &[u8]) -> Option<Vec<u8>> {
    let (file, mut bytes) = (open_file(folder, name).ok()?, Vec::new());
    file.take(git_index::MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The folder that a file such as a worktree's `.git` points to.
fn pointed_to(folder: &Path, name: &[u8], prefix: &[u8]) -> Option<PathBuf> {
    folder.join(OsStr::from_bytes(read(folder, name)?.strip_prefix(prefix)?.trim_ascii())).canonicalize().ok()
}

fn hash_bytes(git: &Path) -> usize {
    let common = pointed_to(git, b"commondir", b"").unwrap_or_else(|| git.to_owned());
    let config = String::from_utf8_lossy(&read(&common, b"config").unwrap_or_default()).to_lowercase();
    if config.lines().any(|line| line.contains("objectformat") && line.contains("sha256")) { 32 } else { 20 }
}

impl Tracked {
    pub(crate) fn is_current(&self) -> bool {
        self.stamp == stamp(&self.index)
    }

    /// Gives the files that were not tracked before. An index that cannot be read tracks nothing.
    pub(crate) fn reload(&mut self, workspace: &Path) -> Vec<Vec<u8>> {
        let top = workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
        let git = pointed_to(top, b".git", b"gitdir:").unwrap_or_else(|| top.join(".git"));
        self.index = git.join("index");
        let now = stamp(&self.index);
        if std::mem::replace(&mut self.stamp, now) == now {
            return Vec::new();
        }
        let below = workspace.strip_prefix(top).unwrap_or(workspace).join("");
        let (hash_bytes, mut files) = (hash_bytes(&git), Vec::new());
        let names = fs::read_dir(&git).into_iter().flatten().flatten().map(|entry| entry.file_name());
        for name in names.filter(|name| name == "index" || name.as_bytes().starts_with(b"sharedindex.")) {
            git_index::visit(&read(&git, name.as_bytes()).unwrap_or_default(), hash_bytes, |_, path| {
                files.extend(path.strip_prefix(below.as_os_str().as_bytes()).map(<[u8]>::to_vec));
            });
        }
        // These paths are looked at, so none may lead out of the workspace.
        files.retain(|file| !file.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"." | b"..")));
        let before = std::mem::replace(&mut self.files, files.into_iter().collect());
        self.files.difference(&before).cloned().collect()
    }

    /// Whether `path` is a tracked file, or a folder with one.
    pub(crate) fn holds(&self, path: &[u8]) -> bool {
        // `0` follows `/`.
        self.files.contains(path)
            || self.files.range([path, b"/"].concat()..[path, b"0"].concat()).next().is_some()
    }
}
