//! Turns, and what taking them back does to files.

use rutter_core::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnEntry {
    /// From 1, among the turns that are not undone.
    pub number: u64,
    /// The start of its first message.
    pub prompt: String,
    /// Only a turn that has ended can be forked.
    pub ended: bool,
    /// Once those after it are undone.
    pub can_undo: bool,
}

/// Its text comes from files and their names, so it is not yet fit for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<FileChange>,
    /// How many more files there are than are listed.
    pub more_files: usize,
    /// A line for each file that stands in the way. With any, nothing is restored.
    pub conflicts: Vec<String>,
    /// A line for each thing that is left as it is, as it cannot be restored.
    pub not_restored: Vec<String>,
    /// What the turns did, from before to after, in either direction.
    pub diff: String,
    /// How many files the diff had no room for.
    pub diff_left_out: usize,
    /// It finished an undo or redo that had been cut off, and began no other.
    #[serde(default)]
    pub resumed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// From the workspace, and quoted as git would if it is odd.
    pub path: String,
    pub action: FileAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileAction {
    Create,
    Change,
    Delete,
}

impl FileChange {
    pub fn line(&self) -> String {
        let verb = match self.action {
            FileAction::Create => "create",
            FileAction::Change => "change",
            FileAction::Delete => "delete",
        };
        format!("{verb} {}", printable(&self.path))
    }
}
