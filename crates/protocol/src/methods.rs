//! Every request with its reply, and every notification.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use rutter_core::ContextShare;
use rutter_core::{
    CallId, Decision, Delta, Digest, Direction, Env, Event, Grant, Graph, Head, Image, InputId, Job, Message,
    ParkedCall, Prompt, Seq, SessionId, Settings, Spending, Summary, TurnOptions, Unsent,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::methods;
use crate::{Binary, Changes, ClientServer, TurnEntry};

/// Changes only when an older peer could misunderstand. `host/status` and `host/stop` never change.
pub const PROTOCOL_VERSION: u32 = 1;

methods! {
    Watch "host/status": GetStatus {} -> HostStatus;

    /// Replies whether the Host is stopping. Running turns are interrupted, and can be resumed.
    Local "host/stop": StopHost {
        /// Only if no turn runs and no other client is connected.
        #[serde(default)]
        pub if_idle: bool,
    } -> bool;

    /// Removes what no log needs, and the snapshots of old turns. It is refused while a turn runs.
    Control "host/gc": Collect { pub dry_run: bool, pub keep_days: u32 } -> DiskReport;

    /// Starts a turn, or is refused while one runs. It subscribes the caller from the turn's start.
    Control "turn/start": StartTurn {
        /// `None` opens a new session.
        pub session: Option<SessionId>,
        pub id: InputId,
        pub message: Message,
        pub caller: Caller,
    } -> Started;

    /// Continues an interrupted turn. It subscribes the caller from the new run's start.
    Control "turn/resume": ResumeTurn {
        pub session: SessionId,
        #[serde(default)]
        pub options: TurnOptions,
        pub caller: Caller,
    } -> Started;

    /// Replies once every call has settled.
    Control "turn/cancel": CancelTurn {
        pub session: SessionId,
        pub id: InputId,
        /// The last event that the caller has seen. A turn that started later is spared.
        pub seen: Option<Seq>,
    } -> ();

    /// The Host decides what becomes of the message. It is on disk before the reply.
    Control "message/submit": Submit {
        pub session: Option<SessionId>,
        pub id: InputId,
        pub message: Message,
        pub caller: Caller,
    } -> Submitted;

    /// Takes back a message, named by the `seq` of its event, that the model has not been sent.
    Control "message/withdraw": Withdraw { pub session: SessionId, pub id: InputId, pub message: Seq } -> ();

    /// Records a person's decision on a parked call.
    Control "call/resolve": Resolve {
        pub session: SessionId,
        pub id: InputId,
        pub call: CallId,
        pub decision: Decision,
    } -> ();

    /// Where the session stands now. It loads and recovers the session.
    Watch "session/state": GetState { pub session: SessionId } -> State;

    /// The turn then goes on, with `caller`'s environment if its own is gone.
    Control "prompt/approve": Approve {
        pub session: SessionId,
        pub id: InputId,
        pub approval: Seq,
        pub grant: Grant,
        /// Told to the model with a denial.
        pub note: Option<String>,
        pub caller: Caller,
    } -> ();

    Control "prompt/answer": Answer {
        pub session: SessionId,
        pub id: InputId,
        pub call: CallId,
        pub text: String,
        pub caller: Caller,
    } -> ();

    Watch "job/list": ListJobs { pub session: SessionId } -> Vec<Job>;

    Control "job/stop": StopJob { pub session: SessionId, pub job: CallId } -> ();

    /// Most recently used first.
    #[derive(Default)]
    Watch "session/list": ListSessions {
        pub workspace: Option<PathBuf>,
        pub limit: Option<u32>,
        /// Only sessions whose text holds all of these words, in any letter case.
        pub search: Option<String>,
        /// Archived sessions too.
        #[serde(default)]
        pub archived: bool,
        /// Not the tasks of a graph.
        #[serde(default)]
        pub hide_tasks: bool,
    } -> Vec<Listed>;

    Control "session/rename": Rename { pub session: SessionId, pub id: InputId, pub title: String } -> ();

    /// Takes the mode, from the next step on, and the model, from the next turn. Check them with `turn/preview`.
    Control "session/configure": Configure { pub session: SessionId, pub id: InputId, pub options: TurnOptions } -> ();

    Control "session/archive": Archive { pub session: SessionId, pub id: InputId, pub archived: bool } -> ();

    /// For good. It is refused while a turn runs.
    Control "session/delete": Delete { pub session: SessionId } -> ();

    /// The turns that are not undone, oldest first.
    Watch "session/turns": ListTurns { pub session: SessionId } -> Vec<TurnEntry>;

    /// What undoing or redoing this many turns, one after another, would do. It changes nothing.
    Watch "session/changes": GetChanges { pub session: SessionId, pub direction: Direction, pub turns: u64 } -> Changes;

    /// Undoes or redoes one turn, files and conversation. With a conflict it is refused, and changes nothing.
    /// The reply has no diff.
    Control "session/restore": RestoreTurn { pub session: SessionId, pub direction: Direction } -> Changes;

    /// A new session that shares the history through `turn`, by default the last that has ended.
    Control "session/fork": Fork { pub session: SessionId, pub turn: Option<u64> } -> SessionId;

    /// Puts back the objects and refs that the session's turns deleted from `.git`. Replies with what it put back.
    Control "session/restore_git": RestoreGit { pub session: SessionId } -> Vec<String>;

    /// The end of the log, at once however long it is.
    Watch "session/head": GetHead { pub session: SessionId } -> Head;

    /// Where the tokens of the next request would go.
    Watch "session/context": GetContext { pub session: SessionId } -> Vec<ContextShare>;

    /// What a turn with these options would run with, or why it could not start. It changes nothing.
    Control "turn/preview": Preview {
        pub session: Option<SessionId>,
        #[serde(default)]
        pub options: TurnOptions,
        pub caller: Caller,
    } -> Settings;

    /// The skills and MCP prompts that a message may start with, as `/name`.
    Control "command/list": ListCommands { pub workspace: PathBuf, pub caller: Caller } -> Vec<SlashCommand>;

    /// The message that `/name arguments` stands for. `None`: the text names no such command.
    Control "command/expand": ExpandCommand { pub workspace: PathBuf, pub text: String, pub caller: Caller } -> Option<String>;

    /// Asks each usable provider, which can take ten seconds.
    Control "model/list": ListModels { pub provider: Option<String>, pub caller: Caller } -> Models;

    /// Notifies the caller of every event after `after`, once each and in order, and of deltas.
    Watch "session/subscribe": Subscribe { pub session: SessionId, pub after: Seq } -> ();

    Watch "session/unsubscribe": Unsubscribe { pub session: SessionId } -> ();

    /// The next page of events. It reads a damaged log too.
    Watch "session/events": ReadEvents { pub session: SessionId, pub after: Seq } -> Page;

    /// Checks the digest chain, causality and blobs.
    Watch "session/verify": Verify { pub session: SessionId } -> Head;

    /// The exact body of a model request, counted from 1.
    Watch "session/request": RebuildRequest { pub session: SessionId, pub number: u64 } -> String;

    /// The next page of events as they are stored. An empty page is the last.
    Watch "session/records": ReadRecords { pub session: SessionId, pub after: Seq } -> Vec<StoredRecord>;

    /// Stores a whole log, all or nothing. Its blobs must have been put.
    Control "session/import": Import { pub session: SessionId, pub records: Vec<StoredRecord> } -> ();

    Watch "blob/get": GetBlob { pub digest: Digest } -> Binary;

    Control "blob/put": PutBlob { pub bytes: Binary } -> Digest;

    /// Shrinks and stores a picture for a message.
    Control "image/put": PutImage { pub bytes: Binary } -> Image;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "params")]
pub enum Notification {
    #[serde(rename = "session/event")]
    Event { session: SessionId, event: Arc<Event> },
    #[serde(rename = "session/delta")]
    Delta { session: SessionId, delta: Delta },
    /// The session cannot go on by itself, because of a full disk, say.
    #[serde(rename = "session/halted")]
    Halted { session: SessionId, reason: String },
}

/// Where a local client stands. It is held in memory for the turn, and never logged.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Caller {
    pub directory: PathBuf,
    pub env: Env,
    /// They join those of the configuration. Only the Unix socket takes them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp: Vec<ClientServer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostStatus {
    pub pid: u32,
    pub version: String,
    /// When its binary was written, in seconds since the epoch. It orders builds of one version.
    pub built: u64,
    pub protocol: u32,
    pub root: String,
    pub running_turns: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub session: SessionId,
    /// The `seq` of the event that started the run.
    pub run: Seq,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub session: SessionId,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Started,
    Steered,
    Queued,
    /// A message with this id was accepted before.
    Duplicate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub id: SessionId,
    #[serde(flatten)]
    pub summary: Summary,
    /// A line that a search found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    /// The last event that it takes in.
    pub seq: Seq,
    pub summary: Summary,
    pub settings: Option<Settings>,
    /// The approvals and questions that await a person.
    pub prompts: Vec<Prompt>,
    pub parked: Vec<ParkedCall>,
    /// Accepted, but not yet sent to the model.
    pub unsent: Vec<Unsent>,
    pub spending: Spending,
    /// A task that `needs_person` has prompts or parked calls in its child's state.
    pub graph: Graph,
    /// The task list: null, or an array of `{text, status}` with status `pending`, `in_progress` or `done`.
    pub tasks: serde_json::Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub events: Vec<Arc<Event>>,
    /// Why some events of this page are left out.
    pub unreadable: Vec<String>,
    /// Where the next page starts. `None` at the end.
    pub after: Option<Seq>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoredRecord {
    pub seq: Seq,
    pub digest: Digest,
    /// The event's stored bytes, which the digest covers.
    pub event: String,
    /// The blobs that it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Models {
    pub models: Vec<ModelEntry>,
    /// For each provider that should have answered and did not, why.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelEntry {
    /// `provider/model`.
    pub name: String,
    pub context_window: Option<u64>,
    /// A new session would use it.
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SlashCommand {
    /// With no slash.
    pub name: String,
    /// A hint, such as `<file> [style]`.
    pub arguments: String,
    pub summary: String,
}

/// The sizes of blobs are as compressed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskReport {
    pub conversation_bytes: u64,
    pub snapshot_bytes: u64,
    /// Removed, unless it was a dry run.
    pub unused_bytes: u64,
    pub unused_blobs: usize,
    /// The bytes of each file and folder in the State Root.
    pub on_disk: BTreeMap<String, u64>,
}
