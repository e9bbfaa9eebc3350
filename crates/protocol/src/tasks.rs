//! What the worker of a Graph supervisor asks of the workers of its tasks. Each may be asked again.

use std::path::PathBuf;

use rutter_core::{Digest, InputId, Mode, Seq, SessionId, TurnOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::methods;

methods! {
    /// Starts the child on its message, unless it has had that.
    Local "task/start": StartTask {
        pub session: SessionId,
        pub brief: TaskBrief,
        pub copy: TaskCopy,
        /// What its workspace is to be.
        pub image: Digest,
    } -> ();

    /// Holds the child to its supervisor's terms.
    Local "task/tend": TendTask { pub session: SessionId, pub terms: TaskTerms } -> ();

    /// The tokens of its family are spent: it pauses at its next step.
    Local "task/pause": PauseTask { pub session: SessionId } -> ();

    /// Snapshots its workspace, which began as `base`.
    Local "task/save": SaveTask { pub session: SessionId, pub copy: TaskCopy, pub base: Digest } -> SavedTask;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskBrief {
    pub supervisor: SessionId,
    /// It starts from the supervisor's history up to this event.
    pub fork_at: Option<Seq>,
    pub input: InputId,
    pub message: String,
    pub options: TurnOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskCopy {
    /// The supervisor's workspace.
    pub original: PathBuf,
    /// The message that it was made for. A later one goes on in it, if its work could not be saved.
    pub made_for: InputId,
    /// What the child is told of it, such as conflicts.
    pub notes: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskTerms {
    /// The most that the child may have.
    pub mode: Mode,
    pub ask: bool,
    /// Whether an interrupted turn is to be resumed.
    pub goes_on: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SavedTask {
    pub tree: Digest,
    /// What must follow the task's result, such as files that were too large.
    pub notes: String,
}
