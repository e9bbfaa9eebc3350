//! Taking turns back, putting them back, and forking from them.

mod unreported;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rutter_core::{Digest, Direction, Millis, PastTurn, Refusal, Restore, Session, SessionId};
use rutter_protocol::{
    CancelTurn, Changes, Code, FileAction, FileChange, Fork, GetChanges, RestoreTurn, RpcError, TurnEntry,
    new_input_id,
};
use rutter_runtime::Journal;
use rutter_snapshot::{Difference, Entry, Error, Plan, TurnChanges, quoted};
use rutter_store::StoreError;
use rutter_tools::{Access, FileId, Lease, Resource};
use tokio::task::block_in_place;

use self::unreported::Unreported;
use crate::aftermath::Leftovers;
use crate::errors::About;
use crate::host::Host;
use crate::prepare::kept;

/// Of files, of conflicts and of what is not restored, each.
const MAX_LISTED: usize = 1000;
const LEASE_PATIENCE: Duration = Duration::from_secs(10);
/// How many turns `restore-git` looks back.
const GIT_TURNS: usize = 10;

fn failed(error: impl std::fmt::Display) -> RpcError {
    Code::STORAGE.because(error)
}

/// For an error from before anything is written.
fn unreadable(id: &SessionId) -> impl Fn(Error) -> RpcError {
    move |error| match error {
        Error::Store(StoreError::Damaged(damage)) => {
            tracing::warn!("session {id}: {damage}");
            failed(format!(
                "the turn's snapshots are gone, as `rutter gc` removes those of old turns. No file was changed. To go back in the conversation alone, use `rutter fork {id} --turn N`"
            ))
        }
        other => failed(other),
    }
}

impl Host {
    pub(crate) async fn list_turns(&self, id: &SessionId) -> Result<Vec<TurnEntry>, RpcError> {
        let entry = |(turn, number): (&PastTurn, u64)| TurnEntry {
            number,
            prompt: turn.prompt.clone(),
            ended: turn.ended.is_some(),
            can_undo: turn.can_restore(),
        };
        self.read_session(id, |session| session.past.turns.iter().zip(1..).map(entry).collect()).await
    }

    pub(crate) async fn changes(&self, request: GetChanges) -> Result<Changes, RpcError> {
        let GetChanges { session: id, direction, turns } = request;
        let slot = self.slot(&id);
        let journal = slot.open().await?.journal.clone();
        // The undo that follows a preview does what the preview shows.
        Unreported::take(&slot.folder);
        let turns = journal
            .read_spans(|session| oldest_first(session, direction, turns))
            .await
            .about(&id)?
            .about(&id)?;
        let (plan, made) = self.plan_for(&id, &turns, direction).await?;
        let patch =
            self.snapshots.patch(&made.differences(Direction::Redo)).await.map_err(unreadable(&id))?;
        Ok(Changes { diff: patch.text, diff_left_out: patch.left_out, ..assess(&plan, &made).await? })
    }

    /// When the turn's first call that could change files was dispatched.
    async fn began(&self, id: &SessionId, turn: &PastTurn) -> Result<Millis, RpcError> {
        let Some(span) = turn.spans.first() else { return Ok(0) };
        let page = self.store.read(id, span.from.saturating_sub(1)).await.about(id)?;
        let Some(record) = page.first() else { return Ok(0) };
        Ok(record.open(&*self.store).await.about(id)?.at)
    }

    async fn plan_for(
        &self,
        id: &SessionId,
        turns: &[PastTurn],
        direction: Direction,
    ) -> Result<(Plan, TurnChanges), RpcError> {
        let mut turns = turns.to_vec();
        if let Some(lease) = self.lease() {
            let folder = lease.workspace.unpacked().await?;
            turns.iter_mut().for_each(|turn| relocate(turn, &folder));
        }
        let workspace = turns.last().map(|turn| turn.workspace.clone()).unwrap_or_default();
        let mut made = TurnChanges::default();
        for turn in &turns {
            if turn.workspace != workspace {
                return Err(Code::INVALID_PARAMS
                    .because("these turns ran in different folders; take them one at a time"));
            }
            made.extend(
                self.snapshots.changes(turn, self.began(id, turn).await?).await.map_err(unreadable(id))?,
            );
        }
        Ok((Plan { workspace, steps: made.differences(direction) }, made))
    }

    pub(crate) async fn restore(
        self: &std::sync::Arc<Self>,
        request: RestoreTurn,
    ) -> Result<Changes, RpcError> {
        let RestoreTurn { session: id, direction } = request;
        let slot = self.slot(&id);
        let mut desk = slot.open().await?;
        let half_done = |why| {
            failed(format!(
                "the files are only partly written: {why}. Mend that, then run `rutter {direction} {id}` to finish"
            ))
        };
        let mut finished = None;
        if let Some(begun) = desk.journal.read(|session| session.past.restoring) {
            let plan = self.snapshots.plan(begun.plan).await.map_err(failed)?;
            let _leases = self.lease_files(&plan).await?;
            desk.journal.finish_restore(&Leftovers::of(&slot)).await.about(&id)?.map_err(half_done)?;
            finished = Some(begun);
        }
        let unreported =
            Unreported::take(&slot.folder).and_then(|it| desk.journal.read(|session| it.if_latest(session)));
        if let Some(begun) = finished.or(unreported).filter(|begun| begun.direction == direction) {
            let plan = self.snapshots.plan(begun.plan).await.map_err(unreadable(&id))?;
            return self.name_saved(begun.plan, Changes { resumed: true, ..listing(&plan.steps) }).await;
        }
        let unfinished = desk.journal.read(|session| {
            session.check_idle()?;
            session.turn_to(direction).map(|_| session.turn.as_ref().map(|turn| turn.started))
        });
        if let Some(started) = unfinished.about(&id)? {
            desk.await_old_processes().await?;
            drop(desk);
            self.cancel(CancelTurn { session: id.clone(), id: new_input_id(), seen: Some(started) }).await?;
            desk = slot.open().await?;
            desk.journal.read(Session::check_idle).about(&id)?;
        }
        desk.run_over.cancelled().await;
        let turn = desk.journal.read_spans(|session| oldest_first(session, direction, 1)).await;
        let turn = turn.about(&id)?.about(&id)?;
        let (plan, made) = self.plan_for(&id, &turn, direction).await?;
        let _leases = self.lease_files(&plan).await?;
        let mut changes = refuse_conflicts(assess(&plan, &made).await?, direction)?;
        // Jobs and services outlive an undo that is refused, but may write as they end.
        if slot.sandbox.stop_services().await || !slot.sandbox.jobs().is_empty() {
            slot.sandbox.shutdown().await;
            changes = refuse_conflicts(assess(&plan, &made).await?, direction)?;
        }
        let plan = self.snapshots.keep_plan(&plan).await.map_err(unreadable(&id))?;
        let restore = Restore { direction, plan };
        let unreported = desk.journal.read(|session| Unreported::new(restore, session));
        block_in_place(|| unreported.save(&slot.folder)).map_err(failed)?;
        desk.journal.restore(restore, &Leftovers::of(&slot)).await.about(&id)?.map_err(half_done)?;
        let changes = self.name_saved(plan, changes).await;
        Unreported::take(&slot.folder);
        changes
    }

    async fn name_saved(&self, plan: Digest, mut changes: Changes) -> Result<Changes, RpcError> {
        let saved = self.snapshots.saved_by(plan).await.map_err(failed)?;
        let line = |path: &Vec<u8>| format!("{} holds an edit that was saved meanwhile", quoted(path));
        changes.not_restored.extend(bounded(saved.iter().map(line)));
        Ok(changes)
    }

    /// Keeps every session's file tools away. All take them in one order, so two cannot wait for each other.
    pub(crate) async fn lease_files(&self, plan: &Plan) -> Result<Vec<Lease>, RpcError> {
        let paths: BTreeSet<_> = plan.steps.iter().map(|(path, ..)| plan.full_path(path)).collect();
        let linked: BTreeSet<_> = block_in_place(|| {
            let files = paths.iter().filter_map(|path| path.symlink_metadata().ok());
            files
                .filter(|file| file.is_file() && file.nlink() > 1)
                .map(|file| (file.dev(), file.ino()))
                .collect()
        });
        let linked = linked.into_iter().map(|(device, inode)| FileId::Inode { device, inode });
        let take = async {
            let mut leases = Vec::new();
            for file in paths.into_iter().map(FileId::Path).chain(linked) {
                let lease = self.authorities.enqueue(Resource::File(file), Access::Exclusive);
                lease.granted().await;
                leases.push(lease);
            }
            leases
        };
        let busy = |_| Code::BUSY.because("another session is using one of the files; try again");
        tokio::time::timeout(LEASE_PATIENCE, take).await.map_err(busy)
    }

    pub(crate) async fn fork(&self, Fork { session: id, turn }: Fork) -> Result<SessionId, RpcError> {
        let journal = self.slot(&id).open().await?.journal.clone();
        let ends: Vec<_> =
            journal.read(|session| session.past.turns.iter().filter_map(|turn| turn.ended).collect());
        journal.commit().await.about(&id)?;
        let last = ends.len();
        if last == 0 {
            return Err(Code::NO_TURN.because(format!("session {id} has no finished turn to fork from")));
        }
        let end = turn.unwrap_or(last as u64).checked_sub(1).and_then(|index| ends.get(index as usize));
        let end = end.ok_or_else(|| {
            Code::INVALID_PARAMS.because(format!("session {id} can be forked at turns 1 to {last}"))
        })?;
        let fork = SessionId::opened_by(&new_input_id());
        Journal::create(&*self.store, &fork, Some((&id, *end))).await.about(&id)?;
        // The settings of a turn that ran on another Host grant nothing here.
        let own = journal.read(|session| (*end < session.arrived).then(|| kept(session)));
        let forked = self.slot(&fork).open().await?.journal;
        match own {
            Some(options) => forked.branch_with(options).await.about(&fork)?,
            None => forked.branch(None).await.about(&fork)?,
        }
        Ok(fork)
    }

    /// The newest snapshot goes first, so that a ref comes back as it last was.
    pub(crate) async fn restore_git(&self, id: &SessionId) -> Result<Vec<String>, RpcError> {
        let slot = self.slot(id);
        let desk = slot.open().await?;
        if desk.journal.read(Session::is_running) {
            return Err(Refusal::Busy).about(id);
        }
        let trees = desk.journal.read_spans(|session| {
            let turns = session.past.undone.iter().chain(session.past.turns.iter().rev());
            let commands = turns.take(GIT_TURNS).flat_map(|turn| {
                let spans = turn.spans.iter().rev().filter(|span| span.only.is_none());
                spans.filter_map(|span| Some((span.before?, turn.workspace.clone())))
            });
            commands.collect::<Vec<_>>()
        });
        let mut trees = trees.await.about(id)?;
        trees.dedup();
        if trees.is_empty() {
            return Err(Code::NO_TURN.because(format!(
                "session {id} has no snapshot from before a command in its last {GIT_TURNS} turns"
            )));
        }
        if let Some(lease) = self.lease() {
            // A job could swap a folder for a link while this writes by path.
            desk.run_over.cancelled().await;
            slot.sandbox.shutdown().await;
            let folder = lease.workspace.unpacked().await?;
            let git = folder.join(".git");
            // A file or a link there would lead the writes elsewhere.
            if git.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                return Err(Code::CONFLICT.because("on a fleet, .git must be a folder of the workspace"));
            }
            trees.iter_mut().for_each(|(_, workspace)| workspace.clone_from(&folder));
        }
        let mut added = Vec::new();
        for (tree, workspace) in &trees {
            added.extend(self.snapshots.restore_git(*tree, workspace).await.map_err(failed)?);
        }
        if self.lease().is_some() && !added.is_empty() {
            // Only a commit makes a worker's files last.
            desk.journal.notify("The user has put back what was deleted from .git, which stopped all jobs.");
            desk.journal.commit().await.about(id)?;
        }
        added.sort_by_key(|path| path.starts_with(b"objects"));
        Ok(bounded(added.iter().map(|path| quoted(path))))
    }
}

/// On a worker a turn is undone in the lease's workspace, whatever folder the log names: a fork's is its base's.
fn relocate(turn: &mut PastTurn, folder: &Path) {
    let old = std::mem::replace(&mut turn.workspace, folder.to_owned());
    for file in turn.spans.iter_mut().filter_map(|span| span.only.as_mut()) {
        if let Ok(inside) = Path::new(file).strip_prefix(&old) {
            *file = folder.join(inside).to_string_lossy().into_owned();
        }
    }
}

/// The next `count` turns to undo or redo.
fn oldest_first(session: &Session, direction: Direction, count: u64) -> Result<Vec<PastTurn>, Refusal> {
    let all = if direction == Direction::Undo { &session.past.turns } else { &session.past.undone };
    let next = all.iter().rev().take_while(|turn| turn.can_restore());
    let mut turns: Vec<_> = next.take(count as usize).cloned().collect();
    if count == 0 || (turns.len() as u64) < count {
        return Err(Refusal::NothingTo(direction));
    }
    if direction == Direction::Undo {
        turns.reverse();
    }
    Ok(turns)
}

async fn assess(plan: &Plan, made: &TurnChanges) -> Result<Changes, RpcError> {
    let on_disk = plan.conflicts().await.map_err(failed)?;
    Ok(Changes {
        conflicts: bounded(made.conflicts.iter().cloned().chain(on_disk)),
        not_restored: bounded(made.not_kept.iter().cloned()),
        ..listing(&plan.steps)
    })
}

fn refuse_conflicts(changes: Changes, direction: Direction) -> Result<Changes, RpcError> {
    if changes.conflicts.is_empty() {
        return Ok(changes);
    }
    let conflicts = changes.conflicts.join("\n  ");
    Err(Code::CONFLICT.because(format!(
        "cannot {direction}, so no file was changed:\n  {conflicts}\nPut these back as they were and try again, or use `rutter fork` to go back in the conversation alone"
    )))
}

/// A folder is listed only if nothing in it is.
fn listing(steps: &[Difference]) -> Changes {
    let parents: BTreeSet<_> = steps
        .iter()
        .filter_map(|(path, ..)| path.get(..path.iter().rposition(|byte| *byte == b'/')?))
        .collect();
    let mut files = steps.iter().filter_map(|(path, expected, target)| {
        let is_folder =
            [expected, target].into_iter().flatten().all(|entry| matches!(entry, Entry::Folder { .. }));
        let action = match (expected, target) {
            (None, _) => FileAction::Create,
            (_, None) => FileAction::Delete,
            _ => FileAction::Change,
        };
        let slash = if is_folder { "/" } else { "" };
        (!is_folder || !parents.contains(path.as_slice()))
            .then(|| FileChange { path: quoted(path) + slash, action })
    });
    Changes {
        files: files.by_ref().take(MAX_LISTED).collect(),
        more_files: files.count(),
        ..Changes::default()
    }
}

fn bounded(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut listed: Vec<_> = lines.by_ref().take(MAX_LISTED).collect();
    let more = lines.count();
    listed.extend((more > 0).then(|| format!("and {more} more")));
    listed
}
