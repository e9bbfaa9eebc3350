//! Watching a job, and typing into it.

use rutter_core::{CallId, InputId, SessionId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::methods;

methods! {
    /// What a job has printed after byte `from`: the latest 256 KiB at most. The model's reading is not moved.
    Watch "job/output": ReadJob { pub session: SessionId, pub job: CallId, pub from: u64 } -> JobOutput;

    /// Types up to 4 KiB into a job's terminal, once the keys are in the log as a notice to the model.
    /// An `id` that was logged before types nothing.
    Control "job/input": TypeIntoJob { pub session: SessionId, pub id: InputId, pub job: CallId, pub text: String } -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobOutput {
    /// Without escape sequences. A carriage return starts its line again.
    pub text: String,
    /// How many bytes are left out before `text`.
    pub skipped: u64,
    /// The `from` of the next request.
    pub next: u64,
}
