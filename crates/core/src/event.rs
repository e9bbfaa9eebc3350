//! The events of a session's log: the only truth.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::keywords;
use crate::{
    Approval, Block, CallId, Checkpoint, Digest, Digestion, Grant, GraphUse, Head, Image, InputId,
    Interruption, Millis, Mode, Outcome, Output, Prefix, Question, Restore, Seq, SessionId, Settings, Stop,
    TaskChange, TaskId, TurnOptions, Usage, Wakeup, WakeupChange, WakeupId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub seq: Seq,
    pub at: Millis,
    /// The outside input that this event takes in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<InputId>,
    #[serde(flatten)]
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Fact {
    SessionCreated {
        parent: Option<SessionId>,
    },
    /// The events so far are shared with another session. With a `parent`, this one is a task of its graph.
    SessionForked {
        parent: Option<SessionId>,
    },
    /// The events so far came from a file, so their workspace and mode grant nothing here.
    SessionImported,
    /// Another Host owns the session from here on. Only its return, or a fork, can follow.
    SessionSent(Departure),
    /// The events so far were made on another Host. As after an import, their workspace and mode grant nothing.
    SessionReceived {
        workspace: std::path::PathBuf,
    },
    /// What its first turn here will run with, in a session that was made ahead of that, or has moved.
    SessionPrepared(TurnOptions),
    SessionRenamed {
        title: String,
    },
    /// A mode holds from the next step, and a model from the next turn.
    SessionConfigured {
        mode: Option<Mode>,
        model: Option<String>,
        graph: Option<GraphUse>,
    },
    /// An archived session is left out of the list until it is used again.
    SessionArchived {
        archived: bool,
    },
    /// Accepted input. It reaches the model with the next request, or the next turn if it is queued.
    UserMessage(Message),
    /// Takes back a message, named by its `seq`, that the model has not been sent.
    MessageWithdrawn {
        message: Seq,
    },
    /// Rutter's own words to the model, sent with the next request.
    Notice {
        text: String,
    },
    /// A notice that gets a step of its own, or a turn, as a message does: a job has ended.
    Wake {
        text: String,
    },
    /// What the model must know throughout: instructions, skills, deferred tools. The first text of each topic
    /// goes into the system text, and a later one into a notice.
    Briefed {
        topic: String,
        text: String,
    },
    /// For the person alone.
    Warning {
        text: String,
    },
    /// Starts a turn and its first run. A run is named by the `seq` of the event that starts it.
    TurnStarted(Settings),
    RunInterrupted {
        cause: Interruption,
    },
    RunResumed {
        parent: Seq,
        from: Head,
        #[serde(flatten)]
        settings: Settings,
    },
    /// A resume found the world changed, and parked the session.
    ResumeBlocked {
        reason: String,
    },
    CancelRequested,
    TurnEnded {
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    Prefix(Prefix),
    /// One request, sent once this is on disk. Its body follows from the events before it.
    ModelRequest,
    /// The last request failed and will be made again.
    ModelRetry {
        error: String,
        wait_ms: u64,
    },
    /// The provider found a request of about this size too large, so its window is smaller than stated.
    ContextOverflowed {
        tokens: u64,
    },
    /// A request that permits no call, for a summary of earlier steps.
    SummaryRequest(Digestion),
    /// Unless there is a `problem`, the checkpoint follows in the same commit.
    SummaryResponse {
        usage: Usage,
        problem: Option<String>,
    },
    /// This and a repair are the only ways that the past is rewritten for the model.
    Compacted(Checkpoint),
    ContextRepaired(Repair),
    /// A `function_call` follows in the same commit for each of its call blocks.
    ModelResponse {
        blocks: Vec<Block>,
        stop: Stop,
        usage: Usage,
    },
    FunctionCall {
        call: CallId,
        name: String,
        parent: Option<CallId>,
        arguments: String,
    },
    ApprovalRequested(Approval),
    ApprovalAnswered {
        approval: Seq,
        grant: Grant,
    },
    /// T1: on disk before the tool starts.
    ToolDispatch {
        call: CallId,
        recovery: Recovery,
        /// The workspace before a call that may change it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        snapshot: Option<Digest>,
    },
    /// T2: on disk before the model sees the result.
    FunctionResponse {
        call: CallId,
        #[serde(flatten)]
        output: Output,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seen: Option<Seen>,
        /// The text before it was cut for the model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        whole: Option<String>,
        /// The workspace after a call that may have changed it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        snapshot: Option<Digest>,
    },
    /// A running call waits for a person's answer.
    QuestionAsked {
        call: CallId,
        #[serde(flatten)]
        question: Question,
    },
    QuestionAnswered {
        call: CallId,
        text: String,
    },
    /// Nobody knows what the call did, so a person must say. `evidence` is what may help them.
    CallParked {
        call: CallId,
        evidence: String,
    },
    /// The workspace as recovery found it, which stands for the end of every call that was cut off.
    SnapshotRecovered {
        snapshot: Option<Digest>,
    },
    /// On disk before an undo or a redo writes a file.
    RestoreStarted(Restore),
    /// Its files are written, and the conversation follows them.
    RestoreFinished,
    TaskChanged {
        task: TaskId,
        #[serde(flatten)]
        change: TaskChange,
    },
    /// A piece of versioned session state has its next value.
    StateChanged {
        key: String,
        #[serde(flatten)]
        state: Versioned,
    },
    WakeupSet(Wakeup),
    WakeupRemoved {
        wakeup: WakeupId,
    },
    WakeupPaused {
        wakeup: WakeupId,
    },
    WakeupResumed {
        wakeup: WakeupId,
        due: Option<Millis>,
    },
    /// Claims a firing. Its message is the next event, in the same commit, unless it is `skipped` because
    /// the last one still waits.
    WakeupFired {
        wakeup: WakeupId,
        next: Option<Millis>,
        skipped: bool,
    },
    /// The input no longer applied when its turn came.
    InputIgnored {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Departure {
    /// The new owner, as a person would name it.
    pub to: String,
    /// The whole workspace as it left.
    pub image: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Wait for the running turn to end, instead of steering it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    /// It asks for a compaction and is not sent. Its text is `/compact`, and perhaps what to dwell on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compact: bool,
    #[serde(default)]
    pub options: TurnOptions,
}

/// What recovery may conclude about a call that has a T1 and no T2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "policy", rename_all = "snake_case")]
pub enum Recovery {
    /// It is read-only or idempotent.
    Repeatable,
    /// It replaces one file's content, so the file tells.
    Probe(Probe),
    /// It does nothing but wait for a person's answer, and goes on waiting.
    Question(Question),
    /// It writes several files by this plan, which recovery carries through.
    Plan {
        plan: Digest,
        /// The tasks' work that it brings.
        claims: Vec<Seq>,
    },
    /// It does nothing but wait for these tasks, or for all, and goes on waiting.
    Tasks { tasks: Vec<TaskId>, timeout_ms: Option<u64> },
    /// It acts only through calls of its own, which are judged one by one. It is never run again.
    Cell,
    /// Only a person can tell.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probe {
    /// The file's real path.
    pub path: String,
    /// The old content, which is kept as a blob. `None`: there was no file.
    pub before: Option<Digest>,
    pub after: Digest,
    /// The model will know all of the new content.
    pub known: bool,
}

impl Probe {
    /// What the model knows of the file once the change is applied.
    pub fn seen_after(&self) -> Option<Seen> {
        self.known.then(|| Seen { path: self.path.clone(), content: self.after, lines: None })
    }
}

impl Recovery {
    /// Such a call cannot be nested.
    pub fn outlasts_a_cell(&self) -> bool {
        matches!(self, Self::Cell | Self::Question(_) | Self::Tasks { .. })
    }
}

/// How much of a file's content the model has been shown, or has written itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Seen {
    /// The file's real path.
    pub path: String,
    pub content: Digest,
    /// It knows this many lines from the top. `None`: it knows them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
}

/// The key of the task list in a session's state: an array of `{text, status}`.
pub const TASKS: &str = "tasks";

/// A value that changes only by compare-and-swap. Version 0 is the null that every key starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Versioned {
    pub version: u64,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "drop", rename_all = "snake_case")]
pub enum Repair {
    /// All reasoning so far.
    Reasoning,
    /// All images but the latest `keep`.
    Images { keep: usize },
    /// The middle of any text in a step that is longer than this.
    Excess { bytes: usize },
    /// The messages since the model last spoke, which it cannot take.
    Unanswered,
}

keywords! {
    /// A person's word on a parked call.
    Decision {
        Done = "done",
        NotDone = "not-done",
        Unknown = "unknown",
    }
}

/// What the outside may put in a session's inbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Input {
    Message(Message),
    Withdraw {
        message: Seq,
    },
    Configure {
        mode: Option<Mode>,
        model: Option<String>,
        graph: Option<GraphUse>,
    },
    Rename {
        title: String,
    },
    Archive {
        archived: bool,
    },
    /// Names the turn by the `seq` of its start, so that a late cancel spares the next one.
    Cancel {
        turn: Seq,
    },
    Resolve {
        call: CallId,
        decision: Decision,
    },
    Approve {
        approval: Seq,
        grant: Grant,
        note: Option<String>,
    },
    Answer {
        call: CallId,
        text: String,
    },
    Wake {
        text: String,
    },
    Notice {
        text: String,
    },
    Wakeup(WakeupChange),
}

impl Fact {
    /// A T2 that Rutter or a person gives in place of the tool.
    pub fn response(call: &CallId, output: Output) -> Self {
        Self::FunctionResponse { call: call.clone(), output, seen: None, whole: None, snapshot: None }
    }

    /// The blobs that this event refers to.
    pub fn blobs(&self) -> Vec<Digest> {
        match self {
            Self::UserMessage(Message { images, .. })
            | Self::FunctionResponse { output: Output { images, .. }, .. } => {
                images.iter().map(|image| image.blob).collect()
            }
            Self::ToolDispatch { recovery: Recovery::Probe(probe), .. } => probe.before.into_iter().collect(),
            _ => Vec::new(),
        }
    }
}
