//! What a turn runs with, and how it ends.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::keywords;
use crate::{Digest, Effort, GraphUse, Price};

keywords! {
    /// How far a turn's tools may reach.
    Mode {
        ReadOnly = "read-only",
        Workspace = "workspace",
        Full = "full",
    }
}

keywords! {
    /// What keeps commands from the machine, lightest first.
    #[derive(Default)]
    Substrate {
        #[default]
        Process = "process",
        Container = "container",
        Microvm = "microvm",
    }
}

/// What the sender of a message asks of the turn that it starts. The session keeps what is not given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnOptions {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// On a fleet, what a new session's workspace is made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The lightest substrate that may run a command. The config's minimum holds too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub substrate: Option<Substrate>,
    /// `provider/model`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Whether a person can be asked. If not, whatever needs approval is denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<bool>,
    /// Whether jobs outlive the turn, and start another when they end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_jobs: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphUse>,
    #[serde(flatten)]
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Source {
    /// A folder of this name, whose image has been uploaded.
    Folder { name: String, image: Digest },
    /// It is cloned in the sandbox. The URL is logged, so it holds no credentials.
    Git {
        url: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        branch: Option<String>,
    },
}

/// These hold for one turn, across its runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

/// What a run works with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub workspace: PathBuf,
    /// Tells the workspace from another folder that later takes its path.
    pub workspace_id: String,
    pub mode: Mode,
    /// The session's minimum, if that is more than a process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub substrate: Option<Substrate>,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(flatten)]
    pub limits: Limits,
    pub ask: bool,
    pub keep_jobs: bool,
    pub graph: GraphUse,
    pub context_window: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// The user's calendar date.
    pub date: String,
}

keywords! {
    Outcome {
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

keywords! {
    /// Why a run stopped short of its turn's end.
    Interruption {
        Crash = "crash",
        Shutdown = "shutdown",
        /// It spent its token budget with nobody watching.
        Budget = "budget",
        /// All that is left of its batch waits for a person.
        Waiting = "waiting",
        /// Its mode was changed, and the next run has the new one.
        Reconfigured = "reconfigured",
    }
}

keywords! {
    #[derive(Default)]
    Status {
        #[default]
        Idle = "idle",
        Running = "running",
        Waiting = "waiting",
        Interrupted = "interrupted",
        Parked = "parked",
    }
}

impl TurnOptions {
    /// These options, with `fallback`'s wherever they are silent.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            workspace: self.workspace.or(fallback.workspace),
            source: self.source.or(fallback.source),
            mode: self.mode.or(fallback.mode),
            substrate: self.substrate.or(fallback.substrate),
            model: self.model.or(fallback.model),
            effort: self.effort.or(fallback.effort),
            ask: self.ask.or(fallback.ask),
            keep_jobs: self.keep_jobs.or(fallback.keep_jobs),
            graph: self.graph.or(fallback.graph),
            limits: Limits {
                max_steps: self.limits.max_steps.or(fallback.limits.max_steps),
                timeout_ms: self.limits.timeout_ms.or(fallback.limits.timeout_ms),
            },
        }
    }
}

impl From<Settings> for TurnOptions {
    fn from(
        Settings { workspace, mode, substrate, model, effort, limits, ask, keep_jobs, graph, .. }: Settings,
    ) -> Self {
        Self {
            workspace: Some(workspace),
            source: None,
            mode: Some(mode),
            substrate,
            model: Some(model),
            effort,
            limits,
            ask: Some(ask),
            keep_jobs: Some(keep_jobs),
            graph: Some(graph),
        }
    }
}
