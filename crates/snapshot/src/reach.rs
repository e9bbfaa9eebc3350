//! Which blobs the logs still need.

use std::collections::HashSet;

use rutter_core::{Digest, Fact, Input, Millis, Recovery, TaskChange};
use rutter_store::{Position, Record, SqliteStore};

use crate::tree::unless_gone;
use crate::{Error, Snapshots};

#[derive(Default)]
pub struct Reached {
    /// Large fields, images, and files as they were before an edit.
    pub conversations: HashSet<Digest>,
    pub snapshots: HashSet<Digest>,
}

#[derive(PartialEq, Eq, Hash)]
enum Start {
    Tree(Digest),
    Plan(Digest),
}

impl Snapshots {
    /// Leaves out the snapshots of turns and undos that ended before `cutoff`. A task's work is never left out.
    pub async fn reached(&self, store: &SqliteStore, cutoff: Millis) -> Result<Reached, Error> {
        let mut reached = Reached::default();
        for input in store.all_inputs().await? {
            if let Input::Message(message) = input {
                reached.conversations.extend(message.images.iter().map(|image| image.blob));
            }
        }
        let (mut starts, mut of_this_log, mut last) = (HashSet::new(), Vec::new(), Position::default());
        while let page @ [_, ..] = store.all_records(last).await?.as_slice() {
            for (position, record) in page {
                if !std::mem::replace(&mut last, *position).same_log(*position) {
                    starts.extend(of_this_log.drain(..));
                }
                let Some(event) = unless_gone(record.open(store).await.map_err(Error::from))? else {
                    reached.conversations.extend(digests_in(record));
                    continue;
                };
                reached.conversations.extend(record.spilled()?.into_values().chain(event.fact.blobs()));
                match event.fact {
                    Fact::TurnEnded { .. } | Fact::RestoreFinished if event.at < cutoff => {
                        of_this_log.clear()
                    }
                    Fact::ToolDispatch { recovery: Recovery::Plan { plan, .. }, snapshot, .. } => {
                        of_this_log.extend(snapshot.map(Start::Tree).into_iter().chain([Start::Plan(plan)]));
                    }
                    Fact::ToolDispatch { snapshot, .. }
                    | Fact::FunctionResponse { snapshot, .. }
                    | Fact::SnapshotRecovered { snapshot } => of_this_log.extend(snapshot.map(Start::Tree)),
                    Fact::RestoreStarted(restore) => of_this_log.push(Start::Plan(restore.plan)),
                    Fact::TaskChanged {
                        change:
                            TaskChange::Prepared { base: tree } | TaskChange::Ended { tree: Some(tree), .. },
                        ..
                    } => _ = starts.insert(Start::Tree(tree)),
                    _ => {}
                }
            }
        }
        let mut walked = HashSet::new();
        for start in starts.into_iter().chain(of_this_log) {
            match start {
                Start::Tree(tree) => {
                    self.reachable_from_tree(tree, &mut reached.snapshots, &mut walked).await?
                }
                Start::Plan(plan) => {
                    reached
                        .snapshots
                        .extend(unless_gone(self.reachable_from_plan(plan).await)?.unwrap_or_default());
                }
            }
        }
        Ok(reached)
    }
}

/// Whatever a damaged event may name.
fn digests_in(record: &Record) -> Vec<Digest> {
    String::from_utf8_lossy(&record.bytes)
        .split('"')
        .filter_map(|text| text.to_owned().try_into().ok())
        .collect()
}
