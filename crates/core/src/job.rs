//! A command that runs on after its call has returned.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CallId;
use crate::text::one_line;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// The call that started it.
    pub id: CallId,
    /// The start of the command, on one line.
    pub command: String,
    pub running: bool,
    /// It can be typed into.
    pub terminal: bool,
    /// How it ended, in words: `exit code 0`, `stopped`.
    pub exit: Option<String>,
    /// Where the user's browser reaches its servers.
    pub urls: Vec<String>,
}

impl Job {
    pub fn started(id: CallId, command: &str) -> Self {
        let command = one_line(command, 120);
        Self { id, command, running: true, terminal: false, exit: None, urls: Vec::new() }
    }

    pub fn status(&self) -> String {
        match &self.exit {
            Some(exit) => format!("has ended: {exit}"),
            None if self.urls.is_empty() => "is running".into(),
            None => format!("is running; the user can open {}", self.urls.join(" ")),
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job {} (`{}`) {}", self.id, self.command, self.status())
    }
}
