//! Lays tasks' work over a workspace, one attempt after another, three ways.
//!
//! A task's copy is made in the same way as its work is later applied. So a conflict that the task was handed
//! arises again before its own change, which then resolves it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rutter_core::{Digest, Seq, Work};
use tokio_util::sync::CancellationToken;

use crate::plan::{ancestors, is_folder};
use crate::tree::Root;
use crate::{Difference, Entry, Error, Merged, Plan, Reason, Snapshots, merge, quoted};

const OPENS: &[u8] = b"<<<<<<< ours";
const CLOSES: &[u8] = b">>>>>>> theirs";

pub struct Combined {
    /// It also writes the conflicts, for a task to resolve.
    pub plan: Plan,
    pub conflicts: Vec<Conflict>,
    /// Changes that cannot be merged, as snapshots lack what they started from or led to.
    pub skipped: Vec<Vec<u8>>,
}

pub struct Conflict {
    pub path: Vec<u8>,
    /// Where the plan puts the other version. `None`: the file has conflict markers.
    pub beside: Option<Vec<u8>>,
    /// The marked lines, or else the cause.
    pub detail: String,
}

struct Combiner<'a> {
    snapshots: &'a Snapshots,
    present: Digest,
    /// What any of the tasks began with, and deleted.
    deleted: BTreeSet<Vec<u8>>,
    /// What each path that was looked at holds in the workspace, and what it is to hold.
    paths: BTreeMap<Vec<u8>, (Option<Entry>, Option<Entry>)>,
    /// The files that were given markers, each with the number that it had of its own.
    marked: BTreeMap<Vec<u8>, usize>,
    combined: Combined,
}

impl Snapshots {
    /// The result of a task, with changes that replace those which its two snapshots show for the same paths.
    /// They do not show what an ignored file was, for one. A change to `NotKept` is named, and not made.
    pub async fn correct(&self, result: Digest, corrections: Vec<Difference>) -> Result<Digest, Error> {
        let (root, image) = self.root(result).await?;
        self.put_root(&Root { corrections, ..root }, image).await
    }

    /// Nothing is written in `workspace`. Its snapshots keep the ignored files of `works` from now on, so that
    /// these can be merged, and undone.
    pub async fn combine(
        &self,
        workspace: &Path,
        works: &[Work],
        cancel: &CancellationToken,
    ) -> Result<Combined, Error> {
        let plan = Plan { workspace: workspace.into(), steps: Vec::new() };
        let mut combined = Combined { plan, conflicts: Vec::new(), skipped: Vec::new() };
        let mut changes = Vec::new();
        for work in works {
            let differences = self.diff(work.base, work.result).await?.into_iter();
            let mut sides: BTreeMap<_, _> = differences.map(|(path, was, is)| (path, (was, is))).collect();
            for (path, was, is) in self.object::<Root>(work.result).await?.corrections {
                if is_unknown(&is) {
                    combined.skipped.push(path.clone());
                } else {
                    self.take(workspace, Some(Path::new(OsStr::from_bytes(&path))), cancel).await?;
                }
                sides.insert(path, (was, is));
            }
            changes.extend(sides.into_iter().map(|(path, (was, is))| (work, (path, was, is))));
        }
        let present = self.take(workspace, None, cancel).await?.tree;
        let deletions = changes.iter().filter(|(_, (_, was, is))| was.is_some() && is.is_none());
        let deleted = deletions.map(|(_, (path, ..))| path.clone()).collect();
        let (paths, marked) = Default::default();
        let mut combiner = Combiner { snapshots: self, present, deleted, paths, marked, combined };
        for (work, difference) in changes {
            combiner.lay(work, difference).await?;
        }
        combiner.finish().await
    }
}

impl Combiner<'_> {
    async fn get(&mut self, path: &[u8]) -> Result<Option<Entry>, Error> {
        if let Some((_, entry)) = self.paths.get(path) {
            return Ok(entry.clone());
        }
        // A snapshot does not know what an ignored folder lacks.
        let exists = |entry: &Entry| {
            *entry != Entry::NotKept(Reason::Ignored)
                || self.combined.plan.full_path(path).symlink_metadata().is_ok()
        };
        let entry = self.snapshots.entry(self.present, path).await?.filter(exists);
        self.paths.insert(path.into(), (entry.clone(), entry.clone()));
        Ok(entry)
    }

    fn set(&mut self, path: &[u8], entry: Option<Entry>) {
        self.paths.entry(path.into()).or_default().1 = entry;
    }

    async fn lay(&mut self, work: &Work, (path, was, is): Difference) -> Result<(), Error> {
        let same = |a: &Option<Entry>, b: &Option<Entry>| a == b || (is_folder(a) && is_folder(b));
        if is_unknown(&is) || same(&was, &is) {
            return Ok(());
        }
        let ours = self.get(&path).await?;
        if same(&ours, &is) || (is_unknown(&ours) && is_folder(&is)) {
            return Ok(());
        }
        if is_unknown(&was) && ours.is_some() {
            self.combined.skipped.push(path);
        } else if is_unknown(&was) || same(&ours, &was) {
            self.set(&path, is);
        } else if let Some(merged) = self.merge_files(&path, &was, &ours, &is).await? {
            self.set(&path, Some(merged));
        } else {
            let cause = match (&ours, &is) {
                (None, _) => "changed it, but it has been deleted",
                (_, None) => "deleted it, but it has been changed",
                _ => "changed it too, and it cannot be merged as text",
            };
            let beside = beside(&path, work.claim);
            self.set_beside(path, beside, is, format!("task {} {cause}", work.task)).await?;
        }
        Ok(())
    }

    async fn merge_files(
        &mut self,
        path: &[u8],
        was: &Option<Entry>,
        ours: &Option<Entry>,
        is: &Option<Entry>,
    ) -> Result<Option<Entry>, Error> {
        let (Some((our_mode, ours)), Some((mode, theirs))) = (self.file(ours).await?, self.file(is).await?)
        else {
            return Ok(None);
        };
        let (old_mode, base) = self.file(was).await?.unwrap_or((our_mode, Vec::new()));
        let own_markers = markers(&base).min(markers(&ours));
        let bytes = match tokio::task::spawn_blocking(move || merge(&base, &ours, &theirs)).await? {
            Merged::Clean(bytes) => bytes,
            Merged::Conflicted(bytes) => {
                self.marked.entry(path.into()).or_insert(own_markers);
                bytes
            }
            Merged::Unmergeable => return Ok(None),
        };
        let mode = if mode == old_mode { our_mode } else { mode };
        Ok(Some(Entry::File { mode, content: self.snapshots.put(bytes).await? }))
    }

    async fn file(&self, entry: &Option<Entry>) -> Result<Option<(u32, Vec<u8>)>, Error> {
        let Some(Entry::File { mode, content }) = entry else { return Ok(None) };
        Ok(Some((*mode, self.snapshots.content(*content).await?)))
    }

    /// Notes a conflict that markers cannot show.
    async fn set_beside(
        &mut self,
        path: Vec<u8>,
        beside: Vec<u8>,
        other: Option<Entry>,
        detail: String,
    ) -> Result<(), Error> {
        let empty = Entry::File { mode: 0o644, content: self.snapshots.put(Vec::new()).await? };
        self.set(&beside, other.or(Some(empty)));
        self.combined.conflicts.push(Conflict { path, beside: Some(beside), detail });
        Ok(())
    }

    async fn finish(mut self) -> Result<Combined, Error> {
        let written = self.paths.iter().filter(|(_, (was, is))| is.is_some() && was != is);
        for path in written.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            for folder in ancestors(&path) {
                if matches!(self.get(folder).await?, Some(Entry::File { .. } | Entry::Symlink { .. })) {
                    let moved = [&beside(folder, 0), path.get(folder.len()..).unwrap_or_default()].concat();
                    let (entry, detail) =
                        (self.get(&path).await?, format!("{} is no folder", quoted(folder)));
                    self.set(&path, None);
                    self.set_beside(path.clone(), moved, entry, detail).await?;
                    break;
                }
            }
        }
        // Only a task that was handed the other version, and deleted it, has settled such a conflict.
        for conflict in std::mem::take(&mut self.combined.conflicts) {
            match conflict.beside.as_ref().filter(|beside| self.deleted.contains(*beside)) {
                Some(beside) => self.set(beside, None),
                None => self.combined.conflicts.push(conflict),
            }
        }
        for (path, own_markers) in std::mem::take(&mut self.marked) {
            let entry = self.get(&path).await?;
            let text = self.file(&entry).await?.unwrap_or_default().1;
            if markers(&text) > own_markers {
                let detail = format!("conflict markers\n{}", hunks(&text).concat());
                self.combined.conflicts.push(Conflict { path, beside: None, detail });
            }
        }
        let changed = self.paths.into_iter().filter(|(_, (was, is))| was != is);
        self.combined.plan.steps = changed.map(|(path, (was, is))| (path, was, is)).collect();
        Ok(self.combined)
    }
}

fn is_unknown(entry: &Option<Entry>) -> bool {
    matches!(entry, Some(Entry::NotKept(_)))
}

fn markers(text: &[u8]) -> usize {
    text.split(|byte| *byte == b'\n')
        .filter(|line| line.starts_with(OPENS) || line.starts_with(CLOSES))
        .count()
}

fn beside(path: &[u8], claim: Seq) -> Vec<u8> {
    [path, format!(".conflict-{claim}").as_bytes()].concat()
}

/// Each stretch of marked lines, with its line number.
fn hunks(text: &[u8]) -> Vec<String> {
    let (mut hunks, mut depth) = (Vec::<String>::new(), 0_usize);
    for (index, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        if line.starts_with(OPENS) {
            hunks.extend((depth == 0).then(|| format!("at line {}:\n", index + 1)));
            depth += 1;
        }
        if let Some(hunk) = hunks.last_mut().filter(|_| depth > 0) {
            hunk.push_str(&String::from_utf8_lossy(line));
        }
        depth = depth.saturating_sub(line.starts_with(CLOSES).into());
    }
    hunks
}
