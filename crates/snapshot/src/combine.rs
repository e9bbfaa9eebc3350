//! Lays tasks' work over a workspace, one attempt after another, three ways.
//!
//! A task's copy is made in the same way as its work is later applied. So a conflict that the task was handed
//! arises again before its own change, which then resolves it.

use std::collections::BTreeMap;
use std::path::Path;

use rutter_core::{Digest, Seq, Work};

use crate::plan::{ancestors, is_folder};
use crate::{Difference, Entry, Error, Merged, Plan, Reason, Snapshots, merge, quoted};

const OPENS: &[u8] = b"<<<<<<< ours";
const CLOSES: &[u8] = b">>>>>>> theirs";

pub struct Combined {
    /// It also writes the conflicts, for a task to resolve.
    pub plan: Plan,
    pub conflicts: Vec<Conflict>,
    /// Changes that cannot be merged, as no snapshot holds what they started from.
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
    works: &'a [Work],
    /// What each path that was looked at holds in the workspace, and what it is to hold.
    paths: BTreeMap<Vec<u8>, (Option<Entry>, Option<Entry>)>,
    /// The files that were given markers, each with the number that it had of its own.
    marked: BTreeMap<Vec<u8>, usize>,
    combined: Combined,
}

impl Snapshots {
    /// `present` is a snapshot of `workspace`. Nothing is written there.
    pub async fn combine(
        &self,
        workspace: &Path,
        present: Digest,
        works: &[Work],
    ) -> Result<Combined, Error> {
        let plan = Plan { workspace: workspace.into(), steps: Vec::new() };
        let combined = Combined { plan, conflicts: Vec::new(), skipped: Vec::new() };
        let (paths, marked) = Default::default();
        let mut combiner = Combiner { snapshots: self, present, works, paths, marked, combined };
        for work in works {
            for difference in self.diff(work.base, work.result).await? {
                combiner.lay(work, difference).await?;
            }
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
        let is_unknown = |entry: &Option<Entry>| matches!(entry, Some(Entry::NotKept(_)));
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
        let own_markers = hunks(&base).len();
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

    /// Notes a conflict that markers cannot show. A task that began with the other version has settled it.
    async fn set_beside(
        &mut self,
        path: Vec<u8>,
        beside: Vec<u8>,
        other: Option<Entry>,
        detail: String,
    ) -> Result<(), Error> {
        for work in self.works {
            if !matches!(self.snapshots.entry(work.base, &beside).await?, None | Some(Entry::NotKept(_))) {
                return Ok(());
            }
        }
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
        for (path, own_markers) in std::mem::take(&mut self.marked) {
            let entry = self.get(&path).await?;
            let hunks = hunks(&self.file(&entry).await?.unwrap_or_default().1);
            if hunks.len() > own_markers {
                self.combined.conflicts.push(Conflict { path, beside: None, detail: hunks.concat() });
            }
        }
        let changed = self.paths.into_iter().filter(|(_, (was, is))| was != is);
        self.combined.plan.steps = changed.map(|(path, (was, is))| (path, was, is)).collect();
        Ok(self.combined)
    }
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
