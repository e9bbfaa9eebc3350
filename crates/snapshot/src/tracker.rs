//! Follows one workspace from snapshot to snapshot.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rutter_core::{Digest, text};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::image::{Hidden, KEPT_MODE};
use crate::index::{Index, Item, Stamp};
use crate::objects::{Batch, store_files};
use crate::plan::ancestors;
use crate::rules::{CACHE_TAG, CACHES};
use crate::scan::{MAX_PACK_BYTES, Scan, in_any_git, in_git};
use crate::tracked::Tracked;
use crate::tree::split;
use crate::watch::Watcher;
use crate::{Entry, Error, MAX_FILE_BYTES, Reason, Taken};

const RETRY_HUGE_AFTER: Duration = Duration::from_mins(10);
/// The index is stored again once a new Host would have about this much to read.
const UNSAVED_BYTES: u64 = 16 << 20;
/// What opening a file costs, in bytes read.
const BYTES_PER_FILE: u64 = 32 << 10;
const NAMES_SHOWN: usize = 20;
/// A ref that was read while git was at work may name an object that came after the scan, so an image looks again.
const GIT_LOOKS: u32 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// For undo.
    #[default]
    Snapshot,
    Image,
    /// An image that leaves a person's machine, and so holds no credentials.
    Export,
}

#[derive(Default)]
pub(crate) struct Tracker {
    pub(crate) kind: Kind,
    pub(crate) hidden: Option<Hidden>,
    pub(crate) workspace: PathBuf,
    pub(crate) state_root: PathBuf,
    pub(crate) index: Index,
    pub(crate) watcher: Option<Watcher>,
    pub(crate) out_of_watches: bool,
    /// Files with several names, which may change with no word from the watcher.
    pub(crate) linked: BTreeSet<Vec<u8>>,
    /// The snapshot that the index stands for, and the device and inode of its top folder.
    latest: Option<(Digest, (u64, u64))>,
    loaded: bool,
    memo: Memo,
    memo_changed: bool,
    /// What file tools have changed, with the folders on the way.
    included: BTreeSet<Vec<u8>>,
    pub(crate) tracked: Tracked,
    pub(crate) unsaved_bytes: u64,
    left_out: BTreeSet<Vec<u8>>,
    /// Those of `left_out` that no warning has named.
    unnamed: Vec<Vec<u8>>,
}

/// What outlives the Host. Losing it costs time, or leaves an ignored file out until its next edit.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// A blob, so that it cannot outlast the blobs that it names: not in a power cut, nor in a collection.
    index: Option<Digest>,
    kept_although_ignored: BTreeSet<Vec<u8>>,
    /// Why it was given up on, when, and with which `.gitignore`.
    huge: Option<(String, SystemTime, Option<Stamp>)>,
}

pub(crate) enum Next {
    Unchanged(Digest),
    /// These paths, or everything.
    Look(Option<BTreeSet<Vec<u8>>>),
}

pub(crate) fn memo_path(state_root: &Path, workspace: &Path) -> PathBuf {
    state_root.join("workspaces").join(format!("{:.32}", Digest::of(workspace.as_os_str().as_bytes())))
}

impl Tracker {
    pub(crate) fn new(workspace: PathBuf, state_root: PathBuf, kind: Kind) -> Self {
        // Only the snapshots of a workspace have a memo.
        Self { workspace, state_root, kind, loaded: kind != Kind::Snapshot, ..Self::default() }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.kind != Kind::Snapshot
    }

    /// Starts anew from what is known to be on the disk and in the store.
    pub(crate) fn seed(&mut self, index: Index) {
        let (workspace, state_root) = (self.workspace.clone(), self.state_root.clone());
        *self = Self { index, loaded: true, ..Self::new(workspace, state_root, self.kind) };
    }

    fn identity(&self) -> Result<(u64, u64), Error> {
        fs::metadata(&self.workspace).map(|meta| (meta.dev(), meta.ino())).map_err(Error::at(&self.workspace))
    }

    /// Three system calls, if nothing has changed. Unless that is so, `refresh` must follow.
    pub(crate) fn next(&mut self, include: Option<&[u8]>) -> Next {
        let mut touched = self.drain();

        if let Some(file) = include.filter(|file| !file.is_empty()) {
            self.included.extend(ancestors(file).chain([file]).map(<[u8]>::to_vec));
            touched.iter_mut().for_each(|touched| touched.extend(self.way_to(file)));
        }
        match (self.latest.filter(|(_, top)| self.identity().ok() == Some(*top)), touched) {
            (Some((tree, _)), Some(touched))
                if touched.is_empty() && self.linked.is_empty() && self.tracked.is_current() =>
            {
                Next::Unchanged(tree)
            }
            (Some(_), Some(touched)) => Next::Look(Some(&touched | &self.linked)),
            _ => Next::Look(None),
        }
    }

    /// The paths touched since the last look. `None`: only a scan can tell.
    fn drain(&mut self) -> Option<BTreeSet<Vec<u8>>> {
        let mut touched = self.watcher.as_mut()?.drain()?;
        for path in &touched {
            // One long write can outlast the stamp that it began with.
            self.index.item(path).into_iter().for_each(|item| item.settled = false);
        }
        if self.is_whole() {
            if touched.contains(CACHES) || touched.contains(split(CACHES).0) {
                return None;
            }
            let tags = touched.iter().map(|path| split(path));
            let tagged = tags.filter(|(folder, name)| *name == CACHE_TAG && !folder.is_empty());
            touched.extend(Vec::from_iter(tagged.map(|(folder, _)| folder.to_vec())));
        }
        Some(touched)
    }

    /// What must be looked at to reach `file`.
    fn way_to(&self, file: &[u8]) -> Vec<Vec<u8>> {
        let way = ancestors(file).chain([file]);
        way.filter(|path| !self.index.0.contains_key(*path)).map(<[u8]>::to_vec).collect()
    }

    /// It blocks.
    pub(crate) fn refresh(
        &mut self,
        paths: Option<BTreeSet<Vec<u8>>>,
        mut batch: Batch,
        cancel: &CancellationToken,
    ) -> Result<Taken, Error> {
        self.latest = None;
        if !std::mem::replace(&mut self.loaded, true) {
            self.load(&batch);
        }
        let rules = || fs::metadata(self.workspace.join(".gitignore")).ok().map(|meta| Stamp::of(&meta));
        if let Some((why, when, stamp)) = &self.memo.huge
            && when.elapsed().is_ok_and(|since| since < RETRY_HUGE_AFTER)
            && *stamp == rules()
        {
            return Err(Error::Huge(why.clone()));
        }
        let (top, rules) = (self.identity()?, rules());
        if paths.is_none() {
            // The old one goes first, to free its watches.
            self.watcher = None;
            self.watcher = if self.out_of_watches { None } else { Watcher::new(&self.workspace) };
            self.linked.clear();
        }
        let tree = self.update(paths, &mut batch, cancel);
        match &tree {
            Ok(tree) => self.latest = Some((*tree, top)),
            Err(Error::Cancelled) => {}
            // The index may name blobs that were never stored.
            Err(error) => {
                (self.index, self.watcher) = (Index::default(), None);
                if let Error::Huge(why) = error {
                    (self.memo.huge, self.memo_changed) =
                        (Some((why.clone(), SystemTime::now(), rules)), true);
                }
            }
        }
        self.save(&mut batch);
        Ok(Taken { tree: tree?, warnings: self.warning().into_iter().collect() })
    }

    fn update(
        &mut self,
        mut paths: Option<BTreeSet<Vec<u8>>>,
        batch: &mut Batch,
        cancel: &CancellationToken,
    ) -> Result<Digest, Error> {
        if paths.is_none() || !self.tracked.is_current() {
            let added = self.tracked.reload(&self.workspace);
            paths.iter_mut().for_each(|paths| paths.extend(added.iter().flat_map(|file| self.way_to(file))));
        }
        for looks_left in (0..GIT_LOOKS).rev() {
            let stale = Scan::run(self, paths, cancel)?;
            let saw_git = self.is_whole() && stale.iter().any(|path| in_any_git(path));
            for (path, item) in store_files(&self.workspace, stale, self.kind, batch, cancel)? {
                self.unsaved_bytes +=
                    item.as_ref().and_then(|item| item.stamp).map_or(0, |it| BYTES_PER_FILE + it.size);
                self.note(&path, item);
            }
            if !saw_git || looks_left == 0 {
                break;
            }
            paths = self.drain();
        }
        let tree =
            if self.is_whole() { self.index.encode_image(batch)? } else { self.index.encode(batch)? };
        batch.flush().map(|()| tree)
    }

    pub(crate) fn note(&mut self, path: &[u8], mut item: Option<Item>) {
        // Without identities, the copies of one workspace share their nodes.
        if let Some(item) = item.as_mut().filter(|_| in_git(path) || self.is_a_copy() || self.is_whole()) {
            item.child.identity = None;
            if let Entry::File { mode, .. } | Entry::Folder { mode } = &mut item.child.entry
                && self.is_whole()
            {
                *mode &= KEPT_MODE;
            }
        }
        let entry = item.as_ref().map(|item| &item.child.entry);
        if matches!(entry, Some(Entry::NotKept(Reason::TooLarge | Reason::Unreadable)))
            && self.left_out.insert(path.to_vec())
        {
            self.unnamed.push(path.to_vec());
        }
        self.index.set(path, item);
    }

    pub(crate) fn keeps_although_ignored(&mut self, path: &[u8]) -> bool {
        if self.is_whole() {
            return self.tracked.holds(path);
        }
        if self.included.contains(path) || self.tracked.holds(path) {
            self.memo_changed |= self.memo.kept_although_ignored.insert(path.to_vec());
        }
        self.memo.kept_although_ignored.contains(path)
    }

    fn warning(&mut self) -> Option<String> {
        let paths = Some(std::mem::take(&mut self.unnamed)).filter(|paths| !paths.is_empty())?;
        let shown =
            paths.iter().take(NAMES_SHOWN).map(|path| text::one_line(&String::from_utf8_lossy(path), 200));
        let more =
            paths.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0).map(|more| format!("{more} more"));
        Some(format!(
            "snapshots leave out what is unreadable or too large ({} MiB a file, {} MiB of git packs), so undo cannot restore: {}",
            MAX_FILE_BYTES >> 20,
            MAX_PACK_BYTES >> 20,
            Vec::from_iter(shown.chain(more)).join(", ")
        ))
    }

    fn load(&mut self, batch: &Batch) {
        let memo = fs::read(memo_path(&self.state_root, &self.workspace)).unwrap_or_default();
        self.memo = postcard::from_bytes(&memo).unwrap_or_default();
        let index = self.memo.index.and_then(|digest| batch.get(digest)).unwrap_or_default();
        self.index = postcard::from_bytes(&index).unwrap_or_default();
    }

    fn save(&mut self, batch: &mut Batch) {
        if self.latest.is_some()
            && self.unsaved_bytes > UNSAVED_BYTES
            && !self.is_a_copy()
            && !self.is_whole()
        {
            let index = postcard::to_stdvec(&self.index).ok().and_then(|index| batch.add(index).ok());
            self.memo.index = index.filter(|_| batch.flush().is_ok());
            (self.unsaved_bytes, self.memo_changed) = (0, true);
        }
        if std::mem::take(&mut self.memo_changed)
            && let Ok(memo) = postcard::to_stdvec(&self.memo)
        {
            let path = memo_path(&self.state_root, &self.workspace);
            path.parent().map(|folder| fs::DirBuilder::new().mode(0o700).create(folder));
            let draft = path.with_extension("new");
            fs::write(&draft, memo).and_then(|()| fs::rename(draft, path)).ok();
        }
    }

    /// A task's private copy is short-lived, and its commits are kept with the workspace that it was made from.
    pub(crate) fn is_a_copy(&self) -> bool {
        self.workspace.starts_with(&self.state_root)
    }
}
