//! Which blobs the logs still need.

use std::collections::HashSet;

use rutter_core::{Digest, Fact, Input, Message, Millis, Recovery, Source, TaskChange};
use rutter_store::{Blobs, Position, Record, SqliteStore};

use crate::tree::unless_gone;
use crate::{Error, Snapshots};

/// Show it the logs, one after another, and then pass it to [`Snapshots::reach_from`].
#[derive(Default)]
pub struct Reached {
    /// Large fields, images, and files as they were before an edit.
    pub conversations: HashSet<Digest>,
    pub snapshots: HashSet<Digest>,
    starts: HashSet<Start>,
    /// Those that go if their turn turns out to have ended long ago.
    of_this_log: Vec<Start>,
}

#[derive(PartialEq, Eq, Hash)]
enum Start {
    Tree(Digest),
    Plan(Digest),
    Image(Digest),
}

impl Reached {
    pub fn note_image(&mut self, image: Digest) {
        self.starts.insert(Start::Image(image));
    }

    pub fn note_input(&mut self, input: &Input) {
        if let Input::Message(message) = input {
            self.note_message(message);
        }
    }

    fn note_message(&mut self, message: &Message) {
        self.conversations.extend(message.images.iter().map(|image| image.blob));
        if let Some(Source::Folder { image, .. }) = message.options.source {
            self.note_image(image);
        }
    }

    /// Leaves out the snapshots of turns and undos that ended before `cutoff`. A task's work is never left out,
    /// nor a workspace as it left a machine, as a pull merges against that.
    pub async fn note_record(
        &mut self,
        record: &Record,
        blobs: &dyn Blobs,
        cutoff: Millis,
    ) -> Result<(), Error> {
        let Some(event) = unless_gone(record.open(blobs).await.map_err(Error::from))? else {
            self.conversations.extend(digests_in(record));
            return Ok(());
        };
        self.conversations.extend(record.spilled()?.into_values().chain(event.fact.blobs()));
        match event.fact {
            Fact::TurnEnded { .. } | Fact::RestoreFinished if event.at < cutoff => self.of_this_log.clear(),
            Fact::ToolDispatch { recovery: Recovery::Plan { plan, .. }, snapshot, .. } => {
                self.of_this_log.extend(snapshot.map(Start::Tree).into_iter().chain([Start::Plan(plan)]));
            }
            Fact::ToolDispatch { snapshot, .. }
            | Fact::FunctionResponse { snapshot, .. }
            | Fact::SnapshotRecovered { snapshot } => self.of_this_log.extend(snapshot.map(Start::Tree)),
            Fact::RestoreStarted(restore) => self.of_this_log.push(Start::Plan(restore.plan)),
            Fact::TaskChanged {
                change: TaskChange::Prepared { base: tree } | TaskChange::Ended { tree: Some(tree), .. },
                ..
            } => _ = self.starts.insert(Start::Tree(tree)),
            Fact::SessionSent(departure) => self.note_image(departure.image),
            Fact::UserMessage(message) => self.note_message(&message),
            _ => {}
        }
        Ok(())
    }

    pub fn end_log(&mut self) {
        self.starts.extend(self.of_this_log.drain(..));
    }
}

impl Snapshots {
    /// What all the logs and inboxes of a State Root need.
    pub async fn reached(&self, store: &SqliteStore, cutoff: Millis) -> Result<Reached, Error> {
        let (mut reached, mut last) = (Reached::default(), Position::default());
        store.all_inputs().await?.iter().for_each(|input| reached.note_input(input));
        while let page @ [_, ..] = store.all_records(last).await?.as_slice() {
            for (position, record) in page {
                if !std::mem::replace(&mut last, *position).same_log(*position) {
                    reached.end_log();
                }
                reached.note_record(record, store, cutoff).await?;
            }
        }
        self.reach_from(reached).await
    }

    /// Adds every blob of the snapshots, plans and images that have been noted.
    pub async fn reach_from(&self, mut reached: Reached) -> Result<Reached, Error> {
        reached.end_log();
        let (blobs, mut walked) = (&mut reached.snapshots, HashSet::new());
        for start in std::mem::take(&mut reached.starts) {
            match start {
                Start::Tree(tree) => self.reachable_from_tree(tree, blobs, &mut walked).await?,
                Start::Image(image) => self.reachable_from_image(image, blobs, &mut walked).await?,
                Start::Plan(plan) => {
                    blobs.extend(unless_gone(self.reachable_from_plan(plan).await)?.unwrap_or_default());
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
