//! Brings the index up to date with the disk. It reads no content, so a huge folder is found out early.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::image::{MAX_IMAGE_ENTRIES, Size};
use crate::index::{GIT, Item, Stamp};
use crate::objects::{CHUNK_BYTES, names_in, unread};
use crate::rules::{Rules, is_tagged_as_cache};
use crate::tracker::Tracker;
use crate::tree::{join, split};
use crate::{Entry, Error, Identity, MAX_FILE_BYTES, Reason};

const MAX_ENTRIES: usize = 250_000;
const MAX_BYTES: u64 = 1 << 30;
pub(crate) const MAX_PACK_BYTES: u64 = 512 << 20;
const MAX_TIME: Duration = Duration::from_secs(15);
pub(crate) const MAX_DEPTH: usize = 128;
const KEPT_OF_GIT: [&[u8]; 6] = [b"HEAD", b"objects", b"packed-refs", b"refs", b"reftable", b"shallow"];

pub(crate) fn in_git(path: &[u8]) -> bool {
    path.starts_with(b".git/")
}

/// In the workspace's repository, or in one inside it.
pub(crate) fn in_any_git(path: &[u8]) -> bool {
    split(path).0.split(|byte| *byte == b'/').any(|name| name == GIT)
}

/// Git is at work on it. Anywhere else, it would only be in the way.
fn is_passing(path: &[u8]) -> bool {
    let (folder, name) = split(path);
    let in_objects = || folder.split(|byte| *byte == b'/').rev().take(2).any(|name| name == b"objects");
    name.ends_with(b".lock") || name.starts_with(b"tmp_") && in_objects()
}

pub(crate) struct Scan<'a> {
    tracker: &'a mut Tracker,
    cancel: &'a CancellationToken,
    started: Instant,
    entries: usize,
    bytes: u64,
    pack_bytes: u64,
    /// Folders that need no second look.
    listed: HashSet<Vec<u8>>,
    /// The inodes of files that have gained a name.
    linked: HashSet<u64>,
    /// The files whose content must be read.
    stale: BTreeSet<Vec<u8>>,
}

impl<'a> Scan<'a> {
    /// Looks at `paths`, or at everything. Gives the files whose content must be read.
    pub(crate) fn run(
        tracker: &'a mut Tracker,
        paths: Option<BTreeSet<Vec<u8>>>,
        cancel: &'a CancellationToken,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (started, listed, linked, stale) =
            (Instant::now(), HashSet::new(), HashSet::new(), BTreeSet::new());
        let mut scan =
            Self { tracker, cancel, started, entries: 0, bytes: 0, pack_bytes: 0, listed, linked, stale };
        if let Some(paths) = paths {
            for path in paths {
                if !scan.listed.contains(split(&path).0) {
                    scan.visit(&path)?;
                }
            }
            scan.visit_other_names()?;
        } else if scan.tracker.is_whole() {
            scan.list(b"", Rules::caches(&scan.tracker.workspace))?;
        } else {
            scan.list(b"", Rules::around(&scan.tracker.workspace))?;
        }
        scan.check_limits().map(|()| Vec::from_iter(scan.stale))
    }

    /// The watcher reports a write under the name that was used, and under no other.
    fn visit_other_names(&mut self) -> Result<(), Error> {
        let mut names = Vec::new();
        for (path, folder) in self.tracker.index.0.iter().take_while(|_| !self.linked.is_empty()) {
            let is_linked = |item: &Item| item.stamp.is_some_and(|stamp| self.linked.contains(&stamp.inode));
            names.extend(
                folder
                    .items
                    .iter()
                    .filter(|(_, item)| is_linked(item))
                    .map(|((_, name), _)| join(path, name)),
            );
        }
        names.iter().try_for_each(|path| self.visit(path))
    }

    fn real(&self, path: &[u8]) -> PathBuf {
        let workspace = &self.tracker.workspace;
        if path.is_empty() { workspace.clone() } else { workspace.join(OsStr::from_bytes(path)) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        if self.cancel.is_cancelled() {
            Err(Error::Cancelled)
        } else if self.tracker.is_whole() {
            Size { entries: self.entries, bytes: self.bytes, ..Size::default() }.check()
        } else if self.entries > MAX_ENTRIES {
            Err(Error::Huge(format!("{MAX_ENTRIES} files and folders")))
        } else if self.bytes > MAX_BYTES {
            Err(Error::Huge(format!("{} GiB", MAX_BYTES >> 30)))
        } else if self.started.elapsed() > MAX_TIME {
            Err(Error::Huge(format!("what can be listed in {} s", MAX_TIME.as_secs())))
        } else {
            Ok(())
        }
    }

    fn watch(&mut self, path: &[u8]) {
        let real = self.real(path);
        if self.tracker.watcher.as_mut().is_some_and(|watcher| !watcher.add(&real, path)) {
            (self.tracker.watcher, self.tracker.out_of_watches) = (None, true);
        }
    }

    fn list(&mut self, path: &[u8], mut rules: Rules) -> Result<(), Error> {
        let real = self.real(path);
        // Watched first, so that no change falls between the listing and the watch.
        self.watch(path);
        let most = if self.tracker.is_whole() { MAX_IMAGE_ENTRIES } else { MAX_ENTRIES };
        let names = names_in(&self.tracker.workspace, path, most + 1).map_err(Error::at(&real))?;
        self.entries += names.len();
        if !rules.all && !self.tracker.is_whole() && names.contains(b".gitignore".as_slice()) {
            rules.read(&real, b".gitignore");
        }
        let index = &mut self.tracker.index;
        let folder = index.0.entry(path.to_vec()).or_default();
        folder.rules = rules;
        let gone = folder.items.keys().filter(|(_, name)| !names.contains(name));
        for gone in Vec::from_iter(gone.map(|(_, name)| join(path, name))) {
            index.remove_folder(&gone);
            index.set(&gone, None);
        }
        self.listed.insert(path.to_vec());
        names.iter().try_for_each(|name| self.visit(&join(path, name)))
    }

    fn visit(&mut self, path: &[u8]) -> Result<(), Error> {
        self.check_limits()?;
        let (parent, name) = split(path);
        let unwanted = if self.tracker.is_whole() {
            in_any_git(path) && is_passing(path)
        } else {
            parent == GIT && !KEPT_OF_GIT.contains(&name) || in_git(path) && is_passing(path)
        };
        let was_linked = self.tracker.linked.remove(path);
        let Some(rules) = self.tracker.index.0.get(parent).filter(|_| !unwanted).map(|it| it.rules.clone())
        else {
            return Ok(());
        };
        let real = self.real(path);
        let meta = fs::symlink_metadata(&real);
        let identity = meta.as_ref().ok().and_then(|meta| Identity::of(&real, meta));
        let looked =
            meta.map_err(Error::at(&real)).and_then(|meta| self.look(path, &meta, rules, was_linked));
        let mut item = match looked {
            Ok(item) => item,
            Err(error @ Error::Io { .. }) => {
                self.listed.remove(path);
                unread(error, self.tracker.kind)?
            }
            Err(error) => return Err(error),
        };
        item.iter_mut().for_each(|item| item.child.identity = identity);
        if !self.listed.contains(path) {
            self.tracker.index.remove_folder(path);
        }
        if !self.stale.contains(path) {
            self.tracker.note(path, item);
        }
        Ok(())
    }

    /// `None`: it is a file that must be read.
    fn look(
        &mut self,
        path: &[u8],
        meta: &Metadata,
        mut rules: Rules,
        was_linked: bool,
    ) -> Result<Option<Item>, Error> {
        let real = self.real(path);
        let ignored = Entry::NotKept(Reason::Ignored);
        let (is_whole, is_git) = (self.tracker.is_whole(), split(path).1 == GIT);
        if !is_whole && path == GIT && meta.is_dir() && !self.tracker.is_a_copy() {
            self.list(path, Rules::default())?;
        }
        let is_hidden = self.tracker.hidden.as_ref().is_some_and(|hides| hides(&real));
        if is_git && !is_whole || real == self.tracker.state_root || is_hidden {
            return Ok(Some(ignored.into()));
        }
        if is_git {
            rules = Rules::default();
        } else if rules.ignore(&real, meta.is_dir()) || is_whole && meta.is_dir() && self.is_tagged(path) {
            if !self.tracker.keeps_although_ignored(path) {
                return Ok(Some(ignored.into()));
            }
            rules.all = true;
        }
        let entry = if meta.is_file() {
            return Ok(self.look_at_file(path, meta, was_linked));
        } else if meta.is_symlink() {
            Entry::Symlink {
                target: fs::read_link(&real).map_err(Error::at(&real))?.into_os_string().into_vec(),
            }
        } else if !meta.is_dir() {
            Entry::NotKept(Reason::Special)
        } else if path.split(|byte| *byte == b'/').count() > MAX_DEPTH {
            if is_whole {
                return Err(Error::HugeImage(format!("{MAX_DEPTH} levels of folders")));
            }
            Entry::NotKept(Reason::TooLarge)
        } else {
            self.list(path, rules)?;
            Entry::Folder { mode: meta.mode() & 0o7777 }
        };
        Ok(Some(entry.into()))
    }

    /// A cache is watched too, as its tag may go.
    fn is_tagged(&mut self, folder: &[u8]) -> bool {
        self.watch(folder);
        !in_any_git(folder) && is_tagged_as_cache(&self.tracker.workspace, folder)
    }

    fn look_at_file(&mut self, path: &[u8], meta: &Metadata, was_linked: bool) -> Option<Item> {
        let is_whole = self.tracker.is_whole();
        let is_pack = !is_whole && in_git(path) && meta.len() > CHUNK_BYTES;
        if !is_whole && meta.len() > if is_pack { MAX_PACK_BYTES - self.pack_bytes } else { MAX_FILE_BYTES } {
            return Some(Entry::NotKept(Reason::TooLarge).into());
        }
        let total = if is_pack { &mut self.pack_bytes } else { &mut self.bytes };
        *total = total.saturating_add(meta.len());
        if meta.nlink() > 1 && !in_git(path) {
            self.tracker.linked.insert(path.to_vec());
            self.linked.extend((!was_linked).then(|| meta.ino()));
        }
        match self.tracker.index.item(path) {
            Some(item) if item.settled && item.stamp == Some(Stamp::of(meta)) => Some(item.clone()),
            _ => {
                self.stale.insert(path.to_vec());
                None
            }
        }
    }
}
