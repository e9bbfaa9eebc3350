//! A task's copy on a fleet: the child's own workspace, which starts as an image of its supervisor's.
//!
//! The child may change workers, and inodes and times do not go with it. Then what it did is told from images alone.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_core::{Assignment, Digest, Span, Work};
use rutter_protocol::{Code, RpcError, SavedTask, TaskCopy};
use rutter_runtime::Journal;
use rutter_snapshot::{Difference, Entry, Error};
use tokio::task::spawn_blocking;

use super::links::Links;
use super::save::{Saver, edits_after, is_ignored, is_kept, spans_after};
use super::written::{Deleted, Outset, Written};
use super::{Failure, LEFT_OUT, NOTES, as_path, files, not_copied, section, whereabouts};
use crate::children::Furnished;
use crate::errors::{blocking, storage};
use crate::host::Host;
use crate::lease::Lease;

impl Host {
    /// At the supervisor: a snapshot of `workspace` merged with `task.builds_on`, and what the child must be told.
    pub(crate) async fn make_image(
        &self,
        workspace: &Path,
        task: &Assignment,
    ) -> Result<(Digest, String), String> {
        let taken = self.snapshots.take(workspace, None, &self.closing).await;
        let present = taken.map_err(|error| not_copied(error.into()))?.tree;
        if task.builds_on.is_empty() {
            return Ok((present, String::new()));
        }
        // A worker writes plans only in the folder that holds the workspace.
        let copy = workspace.with_file_name(format!("copy for {}", task.input));
        let merged = self.merge_in(&copy, present, &task.builds_on).await;
        self.remove_tracked(copy.clone(), Some(copy)).await;
        merged.map_err(not_copied)
    }

    async fn merge_in(
        &self,
        copy: &Path,
        present: Digest,
        works: &[Work],
    ) -> Result<(Digest, String), Failure> {
        let left_out = self.snapshots.unpack(self.image_named_by(present).await?, copy).await?;
        let (_, conflicts) = self.lay_over(copy, works).await?;
        let tree = self.snapshots.take(copy, None, &self.closing).await?.tree;
        Ok((tree, section(LEFT_OUT, left_out) + &conflicts))
    }

    async fn image_named_by(&self, tree: Digest) -> Result<Digest, Failure> {
        Ok(self.snapshots.image_of(tree).await?.ok_or("a snapshot names no image")?)
    }

    /// At the child: its workspace becomes `image`.
    pub(crate) async fn move_into(
        self: &Arc<Self>,
        lease: &Lease,
        image: Digest,
        copy: &TaskCopy,
    ) -> Result<Furnished, RpcError> {
        lease.workspace.replace(copy.original.file_name().unwrap_or_default(), image).await?;
        let workspace = self.leased_workspace(None).await?;
        let (links, tree) = (Links::between(&copy.original, &workspace), workspace.clone());
        let holder = holder_beside(&workspace, copy);
        blocking(move || {
            let mut found = files::below(&tree).filter(|(_, found)| found.is_symlink());
            let led = found.try_for_each(|(link, _)| links.lead_into_copy(&link));
            let note = || {
                fs::create_dir(&holder)?;
                Outset::note(&holder, &tree, &tree, 0)?;
                fs::write(holder.join(NOTES), "")
            };
            led.and_then(|()| note()).map_err(|error| Code::INTERNAL.because(not_copied(error.into())))
        })
        .await?;
        Ok(Furnished { workspace, notes: copy.notes.clone() + &whereabouts(&copy.original) })
    }

    /// At the child: the result of its work in `workspace`, which began as `base`.
    pub(crate) async fn save_workspace(
        &self,
        child: &Journal,
        workspace: &Path,
        copy: &TaskCopy,
        base: Digest,
    ) -> Result<SavedTask, RpcError> {
        self.save_by_images(child, workspace, copy, base).await.map_err(|error| match error.downcast() {
            Ok(error) => refusal(*error),
            Err(error) => Code::INTERNAL.because(error),
        })
    }

    async fn save_by_images(
        &self,
        child: &Journal,
        workspace: &Path,
        copy: &TaskCopy,
        base: Digest,
    ) -> Result<SavedTask, Failure> {
        let mut saver = Saver::new(self, workspace, base).await?;
        let (first, last) = (self.image_named_by(base).await?, self.image_named_by(saver.tree).await?);
        let changes = self.snapshots.diff(first, last).await?;
        if changes.is_empty() {
            return Ok(SavedTask { tree: base, notes: String::new() });
        }
        // Which ignored files are kept was known only to the workers that had the workspace before.
        for (path, was, is) in self.snapshots.diff(base, saver.tree).await? {
            if is_kept(&was) && is_ignored(&is) {
                saver.keep(as_path(&path)).await?;
            } else if is.is_none() && !is_there(&self.snapshots.entry(first, &path).await?) {
                saver.disregard(path);
            }
        }
        let made = child.read(|it| it.inputs.get(&copy.made_for).copied()).unwrap_or_default();
        let mut shared = Vec::new();
        for edit in child.read(|it| edits_after(it, made, workspace)) {
            saver.keep(&edit.0).await?;
            shared.extend(
                is_there(&self.snapshots.entry(first, edit.0.as_os_str().as_bytes()).await?).then_some(edit),
            );
        }
        let (deleted, root, holder) =
            (saver.deleted().await?, workspace.to_owned(), holder_beside(workspace, copy));
        let mut written;
        if holder.join(NOTES).exists() {
            let by_inodes = move || Outset::read(&holder)?.written_since(&holder, &root, &root, &deleted);
            written = spawn_blocking(by_inodes).await??;
            // A cache does not last on a fleet, so what was moved into one does not live on there.
            for file in written.iter_mut().filter(|file| file.origin.is_some()) {
                if let Some(path) = &file.path
                    && !is_there(&self.snapshots.entry(last, path).await?)
                {
                    file.path = None;
                }
            }
        } else {
            let gone = deleted.paths.clone();
            written = spawn_blocking(move || by_content(&root, &changes, &deleted)).await??;
            let commands = child
                .read(|it| Vec::from_iter(spans_after(it, made).filter(|span| span.only.is_none()).cloned()));
            for Span { before, after, .. } in commands {
                let doubtful =
                    self.perhaps_moved(before.unwrap_or(base), after.unwrap_or(saver.tree), &gone).await?;
                written.extend(doubtful.into_iter().map(|path| Written {
                    path: None,
                    is_ignored: true,
                    origin: Some(path),
                }));
            }
        }
        saver.finish(&written, &Links::between(&copy.original, workspace), shared).await
    }

    /// Those of `gone` that one command removed, if it wrote ignored files or had a cache to move them into.
    async fn perhaps_moved(
        &self,
        before: Digest,
        after: Digest,
        gone: &HashSet<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let removed = self.snapshots.diff(before, after).await?.into_iter();
        let removed = Vec::from_iter(
            removed.filter_map(|(path, _, is)| (is.is_none() && gone.contains(&path)).then_some(path)),
        );
        if removed.is_empty() {
            return Ok(removed);
        }
        let (first, last) = (self.image_named_by(before).await?, self.image_named_by(after).await?);
        for (path, ..) in self.snapshots.diff(first, last).await?.into_iter().filter(is_written) {
            if !is_kept(&self.snapshots.entry(after, &path).await?) {
                return Ok(removed);
            }
        }
        Ok(if self.snapshots.lacks_caches(last).await? { removed } else { Vec::new() })
    }
}

/// For the copy's `Outset`. It is removed with the workspace, whose inodes it names.
fn holder_beside(workspace: &Path, copy: &TaskCopy) -> PathBuf {
    workspace.with_file_name(format!("outset of {}", copy.made_for))
}

fn is_written((path, _, is): &Difference) -> bool {
    !matches!(is, None | Some(Entry::Folder { .. })) && as_path(path).iter().all(|name| name != ".git")
}

fn is_there(entry: &Option<Entry>) -> bool {
    !matches!(entry, None | Some(Entry::NotKept(_)))
}

fn content_of(entry: &Option<Entry>) -> Option<Digest> {
    if let Some(Entry::File { content, .. }) = entry { Some(*content) } else { None }
}

fn by_content(workspace: &Path, changes: &[Difference], deleted: &Deleted) -> std::io::Result<Vec<Written>> {
    let not_ignored: HashSet<_> = files::sort(workspace, |_| true)?.kept.into_iter().collect();
    // An image names a large file otherwise than a snapshot does. Empty files are all alike.
    let lost = changes.iter().filter(|(path, ..)| deleted.paths.contains(path));
    let mut origins: HashMap<_, _> =
        lost.filter_map(|(path, was, _)| Some((content_of(was)?, path))).collect();
    origins.remove(&Digest::of(b""));
    let judge = |(path, _, is): &Difference| {
        let copied = content_of(is).and_then(|content| origins.get(&content).copied());
        let origin = deleted.packed_as(as_path(path)).or(copied).cloned();
        Written {
            is_ignored: !not_ignored.contains(&workspace.join(as_path(path))),
            path: Some(path.clone()),
            origin,
        }
    };
    Ok(changes.iter().filter(|change| is_written(change)).map(judge).collect())
}

/// Only a failure of storage is worth another try.
pub(crate) fn refusal(error: Error) -> RpcError {
    match error {
        Error::Store(error) => storage(error),
        error => Code::INTERNAL.because(error),
    }
}
