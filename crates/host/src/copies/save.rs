//! Turns a copy into a task's result: its snapshot, corrected where two snapshots tell less than what happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rutter_core::{Assignment, Digest, Seq, Session, Span};
use rutter_protocol::SavedTask;
use rutter_snapshot::{Entry, Reason, Snapshots, quoted};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::links::Links;
use super::written::{Deleted, Outset, Written};
use super::{Failure, ORIGINAL, TREE, WORKSPACE, as_path, section};
use crate::host::Host;

/// What each path held, and holds.
type Corrections = BTreeMap<Vec<u8>, (Option<Entry>, Option<Entry>)>;

pub(super) struct Saver<'a> {
    snapshots: &'a Snapshots,
    copy: PathBuf,
    base: Digest,
    pub(super) tree: Digest,
    corrections: Corrections,
    cancel: &'a CancellationToken,
}

/// A file that a file tool wrote, with the snapshot from before the first such call.
pub(super) type Edit = (PathBuf, Digest);

impl Host {
    pub(crate) async fn save_copy(&self, task: &Assignment) -> Result<SavedTask, String> {
        let place = self.holder(&task.child).join(TREE);
        self.save(task)
            .await
            .map_err(|error| format!("its files stay in {}, unsaved: {error}", place.display()))
    }

    async fn save(&self, task: &Assignment) -> Result<SavedTask, Failure> {
        let holder = self.holder(&task.child);
        let (copy, original) =
            (fs::read_link(holder.join(WORKSPACE))?, fs::read_link(holder.join(ORIGINAL))?);
        let (base, links) = (task.base.ok_or("the copy was never finished")?, Links::of(&holder)?);
        let saver = Saver::new(self, &copy, base).await?;

        let (deleted, place) = (saver.deleted().await?, copy.clone());
        let (seq, written) = spawn_blocking(move || {
            let outset = Outset::read(&holder)?;
            outset
                .written_since(&holder, &holder.join(TREE), &place, &deleted)
                .map(|written| (outset.seq, written))
        })
        .await??;
        // A child that never began has none. If its log is damaged, an apply names the edits that it cannot merge.
        let slot = self.slot(&task.child);
        let desk = slot.open().await;
        let mut edits =
            desk.map(|desk| desk.journal.read(|it| edits_after(it, seq, &copy))).unwrap_or_default();
        // The task made the others, in an ignored folder.
        edits.retain(|(file, _)| original.join(file).symlink_metadata().is_ok());
        saver.finish(&written, &links, edits).await
    }
}

pub(super) fn spans_after(child: &Session, seq: Seq) -> impl Iterator<Item = &Span> {
    child.past.turns.iter().flat_map(|turn| &turn.spans).filter(move |span| span.from > seq)
}

pub(super) fn edits_after(child: &Session, seq: Seq, copy: &Path) -> Vec<Edit> {
    let edits = spans_after(child, seq)
        .filter_map(|span| Some((Path::new(span.only.as_ref()?).strip_prefix(copy).ok()?, span.before?)));
    let mut seen = BTreeSet::new();
    edits.filter(|(file, _)| seen.insert(*file)).map(|(file, before)| (file.into(), before)).collect()
}

pub(super) fn is_kept(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::File { .. } | Entry::Symlink { .. }))
}

pub(super) fn is_ignored(entry: &Option<Entry>) -> bool {
    *entry == Some(Entry::NotKept(Reason::Ignored))
}

impl<'a> Saver<'a> {
    pub(super) async fn new(host: &'a Host, copy: &Path, base: Digest) -> Result<Self, Failure> {
        let (snapshots, cancel) = (&*host.snapshots, &host.closing);
        let tree = snapshots.take(copy, None, cancel).await?.tree;
        Ok(Self { snapshots, copy: copy.into(), base, tree, corrections: Corrections::new(), cancel })
    }

    /// Has the result hold a file even if it is ignored.
    pub(super) async fn keep(&mut self, file: &Path) -> Result<(), Failure> {
        self.tree = self.snapshots.take(&self.copy, Some(file), self.cancel).await?.tree;
        Ok(())
    }

    /// The task never had this path, so its absence is no deletion.
    pub(super) fn disregard(&mut self, path: Vec<u8>) {
        self.corrections.insert(path, (None, None));
    }

    /// `edits` are those of files that the original has too.
    pub(super) async fn finish(
        mut self,
        written: &[Written],
        links: &Links,
        edits: Vec<Edit>,
    ) -> Result<SavedTask, Failure> {
        let moved = written.iter().filter(|file| file.is_ignored && file.origin.is_some());
        for path in moved.filter_map(|file| file.path.as_deref()) {
            self.keep(as_path(path)).await?;
        }
        self.correct_ignored_and_links(written, links).await?;
        self.correct_edits(edits).await?;
        self.withhold_deletions(written).await?;

        let notes = section(
            "It also wrote these, which were not kept and cannot be applied",
            self.lost(written).await?,
        );
        let corrections = self.corrections.into_iter().map(|(path, (was, is))| (path, was, is));
        Ok(SavedTask { tree: self.snapshots.correct(self.tree, corrections.collect()).await?, notes })
    }

    pub(super) async fn deleted(&self) -> Result<Deleted, Failure> {
        let mut deleted = Deleted::default();
        let differences = self.snapshots.diff(self.base, self.tree).await?.into_iter();
        let differences = differences.filter(|(path, ..)| !self.corrections.contains_key(path));
        for (path, was, _) in differences.filter(|(_, was, is)| is_kept(was) && is.is_none()) {
            if let Some(Entry::File { content, .. }) = was
                && let size @ 1.. = self.snapshots.content(content).await?.len() as u64
            {
                deleted.contents.entry(size).or_default().insert(content, path.clone());
            }
            deleted.paths.insert(path);
        }
        Ok(deleted)
    }

    /// Every ignored file that comes back gets a correction, which has the workspace's snapshots keep it too.
    async fn correct_ignored_and_links(&mut self, written: &[Written], links: &Links) -> Result<(), Failure> {
        let ignored = written.iter().filter(|file| file.is_ignored);
        let ignored: BTreeMap<_, _> = ignored.filter_map(|file| Some((file.path.as_ref()?, file))).collect();
        for (path, was, is) in self.snapshots.diff(self.base, self.tree).await? {
            let file = ignored.get(&path).filter(|_| is_kept(&is));
            let mut sides = (links.as_in_original(&was), links.as_in_original(&is));
            // It counts as new, so that a file in its way is a conflict, and not a reason to skip it.
            if is_ignored(&was) && file.is_some_and(|file| file.origin.is_some()) {
                sides.0 = None;
            }
            if file.is_some() || sides != (was, is) {
                self.corrections.insert(path, sides);
            }
        }
        Ok(())
    }

    /// An ignored file is first kept in the snapshot before a file tool's call, so that is its merge base.
    async fn correct_edits(&mut self, edits: Vec<Edit>) -> Result<(), Failure> {
        for (file, before) in edits {
            let path = file.as_os_str().as_bytes();
            if is_ignored(&self.snapshots.entry(self.base, path).await?) {
                let sides =
                    (self.snapshots.entry(before, path).await?, self.snapshots.entry(self.tree, path).await?);
                self.corrections.insert(path.into(), sides);
            }
        }
        Ok(())
    }

    /// A file that was moved to where no snapshot keeps it must not be applied as deleted.
    async fn withhold_deletions(&mut self, written: &[Written]) -> Result<(), Failure> {
        let mut lives_on = BTreeMap::<_, bool>::new();
        for file in written {
            let Some(origin) = &file.origin else { continue };
            let entry = match &file.path {
                Some(path) => self.snapshots.entry(self.tree, path).await?,
                None => None,
            };
            *lives_on.entry(origin).or_default() |= is_kept(&entry);
        }
        for (origin, _) in lives_on.into_iter().filter(|(_, lives_on)| !lives_on) {
            self.corrections.insert(origin.clone(), (None, Some(Entry::NotKept(Reason::Ignored))));
        }
        Ok(())
    }

    /// A line for each path that was written and not kept. An ignored folder stands for all that is in it.
    async fn lost(&self, written: &[Written]) -> Result<Vec<String>, Failure> {
        let (mut lines, mut named) = (Vec::new(), None);
        for path in written.iter().filter_map(|file| file.path.as_deref()).map(as_path) {
            if named.is_some_and(|named| path.starts_with(named)) {
                continue;
            }
            let mut reason = None;
            for outer in path.ancestors() {
                let entry = self.snapshots.entry(self.tree, outer.as_os_str().as_bytes()).await?;
                let Some(Entry::NotKept(why)) = entry else { break };
                (named, reason) = (Some(outer), Some(why));
            }
            let why = match reason {
                Some(Reason::Ignored) => "ignored",
                Some(Reason::TooLarge) => "too large",
                Some(Reason::Unreadable) => "unreadable",
                Some(Reason::Special) | None => continue,
            };
            lines.extend(named.map(|path| format!("{} ({why})", quoted(path.as_os_str().as_bytes()))));
        }
        Ok(lines)
    }
}
