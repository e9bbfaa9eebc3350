//! An undo or redo whose caller has not been told that it is done. Recovery may finish it in silence.

use std::path::Path;
use std::{fs, io};

use rutter_core::{Direction, Restore, Session};
use serde::{Deserialize, Serialize};

use crate::recorder::create_in;

/// In the session's folder.
const FILE: &str = "unreported-undo";

#[derive(Serialize, Deserialize)]
pub(super) struct Unreported {
    restore: Restore,
    /// How many turns stand and how many are undone, once it is finished.
    turns: (usize, usize),
}

fn turns(session: &Session) -> (usize, usize) {
    (session.past.turns.len(), session.past.undone.len())
}

impl Unreported {
    pub(super) fn new(restore: Restore, before: &Session) -> Self {
        let (standing, undone) = turns(before);
        let turns = match restore.direction {
            Direction::Undo => (standing.saturating_sub(1), undone + 1),
            Direction::Redo => (standing + 1, undone.saturating_sub(1)),
        };
        Self { restore, turns }
    }

    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        let file = create_in(folder, FILE)?;
        serde_json::to_writer(&file, self)?;
        file.sync_all()
    }

    pub(super) fn take(folder: &Path) -> Option<Self> {
        let bytes = fs::read(folder.join(FILE)).ok()?;
        fs::remove_file(folder.join(FILE)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// `None` if it never began, or if a turn has followed it.
    pub(super) fn if_latest(&self, session: &Session) -> Option<Restore> {
        (turns(session) == self.turns).then_some(self.restore)
    }
}
