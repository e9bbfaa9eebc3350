//! What a turn's calls did to the workspace, told apart from what happened between them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rutter_core::{Digest, Direction, Millis, PastTurn, Seq, Span};
use tokio::task::spawn_blocking;

use crate::moves::{Moves, below};
use crate::plan::{ancestors, content_of, is_folder};
use crate::scan::in_any_git;
use crate::tree::{Compared, Root, split};
use crate::{Difference, Entry, Error, Merged, Reason, Snapshots, merge, quoted};

pub(crate) type Sides = (Option<Entry>, Option<Entry>);

#[derive(Debug, Default)]
pub struct TurnChanges {
    /// Each path without the calls' changes, and with them.
    sides: BTreeMap<Vec<u8>, Sides>,
    /// A line for each path whose changes cannot be told from someone else's.
    pub conflicts: BTreeSet<String>,
    /// A line for each path that snapshots do not cover.
    pub not_kept: BTreeSet<String>,
}

/// From the first snapshot of some spans to their last.
#[derive(Clone, Copy)]
struct Window {
    before: (Seq, Digest),
    after: (Seq, Digest),
}

impl Window {
    fn with(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            before: self.before.min(other.before),
            after: self.after.max(other.after),
        })
    }
}

/// Spans that overlap.
#[derive(Default)]
struct Group {
    ends: Seq,
    /// Of those that could change any file.
    wide: Option<Window>,
    narrow: BTreeMap<Vec<u8>, Window>,
}

impl TurnChanges {
    /// Sorted. For a redo, what was there before the calls comes first; for an undo, last.
    pub fn differences(&self, direction: Direction) -> Vec<Difference> {
        let changed = self.sides.clone().into_iter().filter(|(_, (was, is))| was != is);
        let order =
            |(path, (was, is))| if direction == Direction::Redo { (path, was, is) } else { (path, is, was) };
        changed.map(order).collect()
    }

    /// Adds the next turn. Whatever changed in between would stop the second of two undos.
    pub fn extend(&mut self, later: Self) {
        for (path, was, is) in later.differences(Direction::Redo) {
            let sides = self.sides.entry(path.clone()).or_insert_with(|| (was.clone(), was.clone()));
            if sides.0 == sides.1 {
                sides.0 = was;
            } else if sides.1 != was {
                self.conflicts.insert(format!("{} was changed between two of the turns", quoted(&path)));
            }
            sides.1 = is;
        }
        self.conflicts.extend(later.conflicts);
        self.not_kept.extend(later.not_kept);
    }

    /// If something unread was moved to `path`, it is what a later call `found` there.
    fn identify(&mut self, path: &[u8], found: &Option<Entry>) {
        if let Some((_, moved @ Some(Entry::Moved(_)))) = self.sides.get(path).cloned()
            && moved != *found
            && matches!(found, Some(Entry::File { .. } | Entry::Moved(_)))
        {
            let entries = self.sides.values_mut().flat_map(|(was, is)| [was, is]);
            entries.filter(|entry| **entry == moved).for_each(|entry| entry.clone_from(found));
        }
    }

    fn groups(&mut self, workspace: &Path, spans: &[Span]) -> Result<Vec<Group>, Error> {
        let mut groups = Vec::<Group>::new();
        for span in spans {
            let Some(to) = span.to else { continue };
            let only =
                span.only.as_ref().map(|path| Path::new(path).strip_prefix(workspace).map_err(|_| path));
            if let Some(Err(outside)) = only {
                self.not_kept.insert(format!("{} is outside the workspace", quoted(outside.as_bytes())));
                continue;
            }
            let (before, after) =
                span.before.zip(span.after).ok_or_else(|| Error::NoSnapshot(span.call.clone()))?;
            let window = Window { before: (span.from, before), after: (to, after) };
            let mut group = groups.pop_if(|group| group.ends > span.from).unwrap_or_default();
            group.ends = group.ends.max(to);
            if let Some(Ok(path)) = only {
                let known = group.narrow.entry(path.as_os_str().as_bytes().to_vec()).or_insert(window);
                *known = window.with(Some(*known));
            } else {
                group.wide = Some(window.with(group.wide));
            }
            groups.push(group);
        }
        Ok(groups)
    }
}

pub(crate) fn not_kept(entry: &Option<Entry>) -> Option<&'static str> {
    let Some(Entry::NotKept(reason)) = entry else { return None };
    Some(match reason {
        Reason::TooLarge => "is too large for a snapshot",
        Reason::Unreadable => "could not be read",
        Reason::Special => "is not a regular file",
        Reason::Ignored => "is ignored by snapshots",
    })
}

impl Snapshots {
    /// `began`: the time of its first span. A call that is still running is left out.
    pub async fn changes(&self, turn: &PastTurn, began: Millis) -> Result<TurnChanges, Error> {
        let (mut changes, mut moves) = (TurnChanges::default(), Moves::new(turn.workspace.clone(), began));
        for group in changes.groups(&turn.workspace, &turn.spans)? {
            for (path, (mut was, is)) in self.within(&group, &mut moves).await? {
                if let Some(why) = not_kept(&was).or(not_kept(&is)) {
                    changes.not_kept.insert(format!("{} {why}", quoted(&path)));
                    if !moves.sources.contains(&path) {
                        changes.sides.remove(&path);
                    }
                    if is.is_none() {
                        changes.sides.range_mut(below(&path)).for_each(|(_, (_, is))| *is = None);
                    }
                    continue;
                }
                changes.identify(&path, &was);
                let earlier = changes.sides.remove(&path);
                if let Some((first, left)) = earlier {
                    was = self.carry_back(&first, &left, was).await?.unwrap_or_else(|| {
                        let path = quoted(&path);
                        changes.conflicts.insert(format!(
                            "{path} was edited between the turn's calls, where they changed it too"
                        ));
                        first
                    });
                }
                changes.sides.insert(path, (was, is));
            }
        }
        changes.conflicts.extend(moves.finish(&mut changes.sides));
        changes.not_kept.extend(moves.left);
        Ok(changes)
    }

    async fn within(&self, group: &Group, moves: &mut Moves) -> Result<BTreeMap<Vec<u8>, Sides>, Error> {
        let mut sides = BTreeMap::new();
        if let Some(Window { before, after }) = group.wide {
            let late = self.object::<Root>(after.1).await?.late;
            let compared = self.compare(before.1, after.1).await?;
            let brought = self.brought_in(before.1, after.1, &compared).await?;
            sides = moves.follow(compared, &late, &brought);
        }
        for (path, own) in &group.narrow {
            let Window { before, after } = own.with(group.wide);
            let mut was = self.entry(before.1, path).await?;
            // An ignored file is kept only from when a file tool turns to it.
            if not_kept(&was).is_some() {
                was = self.entry(own.before.1, path).await?;
            }
            let is = self.entry(after.1, path).await?;
            if was != is && self.object::<Root>(after.1).await?.late.contains(path) {
                moves.leave_late(path);
                continue;
            }
            // A file tool makes the folders that a new file needs.
            for folder in ancestors(path).rev().filter(|_| was.is_none()) {
                let made = self.entry(after.1, folder).await?;
                if !is_folder(&made) || self.entry(before.1, folder).await?.is_some() {
                    break;
                }
                sides.insert(folder.to_vec(), (None, made));
            }
            if was != is || not_kept(&is).is_some() {
                sides.insert(path.clone(), (was, is));
            }
        }
        Ok(sides)
    }

    /// The files that have the content or the name of one which vanished from an ignored folder meanwhile.
    /// Their age cannot tell that they were moved, as a worker has only just made them all. Images can.
    async fn brought_in(
        &self,
        before: Digest,
        after: Digest,
        compared: &Compared,
    ) -> Result<BTreeSet<Vec<u8>>, Error> {
        let (Some(first), Some(last)) = (self.image_of(before).await?, self.image_of(after).await?) else {
            return Ok(BTreeSet::new());
        };
        let changes = self.diff(first, last).await?;
        let (mut names, mut contents) = (HashSet::new(), HashSet::new());
        for (path, was, is) in &changes {
            if is.is_none()
                && !compared.contains_key(path)
                && !in_any_git(path)
                && let Some(content) = content_of(was)
            {
                names.insert(split(path).1);
                contents.insert(content);
            }
        }
        contents.remove(&Digest::of(b""));
        let is_brought = |(path, _, is): &&Difference| {
            content_of(is).is_some_and(|content| contents.contains(&content) || names.contains(split(path).1))
        };
        Ok(changes.iter().filter(is_brought).map(|(path, ..)| path.clone()).collect())
    }

    /// Calls turned `first` into `left`, and the next call `found` something. This is `first` with the edits
    /// made in between, if they can be merged.
    async fn carry_back(
        &self,
        first: &Option<Entry>,
        left: &Option<Entry>,
        found: Option<Entry>,
    ) -> Result<Option<Option<Entry>>, Error> {
        if *left == found || (is_folder(left) && is_folder(&found)) {
            return Ok(Some(first.clone()));
        }
        if first == left || *first == found {
            return Ok(Some(found));
        }
        let (
            Some(Entry::File { mode: first_mode, content: first }),
            Some(Entry::File { mode: left_mode, content: left }),
            Some(Entry::File { mode: found_mode, content: found }),
        ) = (first, left, &found)
        else {
            return Ok(None);
        };
        let mode = if left_mode == found_mode { *first_mode } else { *found_mode };
        let (left, first, found) =
            (self.content(*left).await?, self.content(*first).await?, self.content(*found).await?);
        let Merged::Clean(text) = spawn_blocking(move || merge(&left, &first, &found)).await? else {
            return Ok(None);
        };
        Ok(Some(Some(Entry::File { mode, content: self.put(text).await? })))
    }
}
