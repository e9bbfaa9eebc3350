//! What is kept of one try at one cell.

use rutter_core::{Millis, Usage};
use serde::{Deserialize, Serialize};

/// In an attempt's folder: what the subject did, as text for people, and what the verifier printed.
pub const LOG_FILE: &str = "log.txt";
pub const VERIFIER_FILE: &str = "verifier.txt";
/// The events of a Rutter subject's sessions.
pub const EVENTS_FILE: &str = "events.jsonl";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub task: String,
    pub subject: String,
    /// From 1.
    pub repetition: u32,
}

/// It is written once. A cell has at most one that is scored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub cell: Cell,
    /// From 1.
    pub number: u32,
    /// Relative to the experiment's folder.
    pub folder: String,
    pub started_at: Millis,
    /// The subject's time, without set-up and the verifier.
    pub seconds: f64,
    pub verdict: Verdict,
    /// Why it did not pass, or which budget ended it.
    pub reason: Option<String>,
    /// `None`: not known, as for a command.
    pub usage: Option<Usage>,
    pub dollars: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// Something other than the subject went wrong. It is tried again, and never scored.
    Infrastructure,
}
