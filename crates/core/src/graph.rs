//! A supervisor's plan: tasks, what each waits for, and what became of it. It schedules, and nothing else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::session::{Checked, require};
use crate::text::keywords;
use crate::{Digest, Event, Fact, Millis, Seq, SessionId, TaskId, Usage};

keywords! {
    /// How a session's model may use Graph.
    #[derive(Default)]
    GraphUse {
        #[default]
        Deferred = "deferred",
        Visible = "visible",
        /// It is a child.
        Denied = "denied",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskSpec {
    pub id: TaskId,
    pub prompt: String,
    pub after: Vec<TaskId>,
    pub writes: bool,
    pub model: Option<String>,
    /// It starts from the supervisor's history up to this event.
    pub fork_at: Option<Seq>,
}

keywords! {
    TaskState {
        Pending = "pending",
        /// A task that it comes after has failed or was stopped.
        Blocked = "blocked",
        Running = "running",
        Completed = "completed",
        Failed = "failed",
        Stopped = "stopped",
    }
}

/// What one attempt of a task changed in its private copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub task: TaskId,
    /// The event that began the attempt, which names it and orders it after what it built on.
    pub claim: Seq,
    pub base: Digest,
    pub result: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub spec: TaskSpec,
    pub state: TaskState,
    pub child: Option<SessionId>,
    /// The event that began its latest attempt.
    pub claim: Seq,
    /// For the same child, in place of the prompt.
    pub follow_up: Option<String>,
    /// The private copy as the attempt found it.
    pub base: Option<Digest>,
    pub work: Vec<Work>,
    pub result: String,
    /// Its child waits for a person, or is parked.
    pub needs_person: bool,
    pub stopping: bool,
    /// The supervisor has been told how it ended.
    pub reported: bool,
    pub usage: Usage,
    pub started_at: Millis,
    pub ended_at: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    /// Each after all that it depends on.
    pub tasks: Vec<Task>,
    /// Tokens not read from a cache, in this turn's tasks.
    pub spent: u64,
}

/// What happens to one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum TaskChange {
    Planned {
        spec: TaskSpec,
    },
    /// With no message, it starts afresh in a new child.
    Reopened {
        message: Option<String>,
    },
    /// The claim: on disk before the child exists.
    Started {
        child: SessionId,
    },
    Prepared {
        base: Digest,
    },
    NeedsPerson {
        waiting: bool,
    },
    /// `usage` is that of the child so far.
    Progressed {
        usage: Usage,
    },
    StopRequested,
    Ended {
        state: TaskState,
        result: String,
        tree: Option<Digest>,
        usage: Usage,
    },
    Reported,
}

impl Task {
    pub fn is_settled(&self) -> bool {
        !matches!(self.state, TaskState::Pending | TaskState::Running)
    }

    pub(crate) fn change(&self, change: TaskChange) -> Fact {
        Fact::TaskChanged { task: self.spec.id.clone(), change }
    }
}

impl Graph {
    pub fn get(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.iter().find(|task| task.spec.id == *id)
    }

    pub fn running(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.state == TaskState::Running)
    }

    pub fn is_active(&self) -> bool {
        !self.tasks.iter().all(Task::is_settled)
    }

    /// The tasks that have begun on what this one did, directly or not.
    pub(crate) fn built_on(&self, id: &TaskId) -> Vec<&Task> {
        let mut behind = std::collections::BTreeSet::from([id]);
        let later = self.tasks.iter().filter(|task| {
            task.spec.after.iter().any(|id| behind.contains(id)) && behind.insert(&task.spec.id)
        });
        later.filter(|task| task.child.is_some()).collect()
    }

    /// The work of these tasks and of all that they built on, in order.
    pub fn work_behind(&self, ids: &[TaskId]) -> Vec<Work> {
        let (mut wanted, mut work) = (ids.iter().collect::<std::collections::BTreeSet<_>>(), Vec::new());
        for task in self.tasks.iter().rev() {
            if wanted.contains(&task.spec.id) {
                wanted.extend(&task.spec.after);
                work.extend(task.work.iter().cloned());
            }
        }
        work.sort_by_key(|it| it.claim);
        work
    }

    /// Clients fold this too, to show the graph.
    pub fn apply(&mut self, event: &Event) -> Result<(), &'static str> {
        match &event.fact {
            Fact::TaskChanged { task, change: TaskChange::Planned { spec } } => {
                require(*task == spec.id && self.get(task).is_none(), "plans a task again")?;
                require(spec.after.iter().all(|id| self.get(id).is_some()), "plans a task after none")?;
                self.tasks.push(Task::planned(spec.clone()));
            }
            Fact::TaskChanged { task, change } => {
                let task =
                    self.tasks.iter_mut().find(|known| known.spec.id == *task).ok_or("names no task")?;
                let before = task.usage.fresh();
                task.take(change, event)?;
                self.spent = self.spent.saturating_add(task.usage.fresh().saturating_sub(before));
            }
            Fact::TurnEnded { .. } => {
                require(self.running().next().is_none(), "ends a turn before its tasks' work is saved")?;
                for task in self.tasks.iter_mut().filter(|task| !task.is_settled()) {
                    (task.state, task.ended_at) = (TaskState::Stopped, event.at);
                }
                self.tasks.iter_mut().for_each(|task| task.reported = true);
                self.spent = 0;
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.spread_blocks();
        Ok(())
    }

    fn spread_blocks(&mut self) {
        let mut dead_ends = std::collections::BTreeSet::new();
        for task in &mut self.tasks {
            if matches!(task.state, TaskState::Pending | TaskState::Blocked) {
                let blocked = task.spec.after.iter().any(|id| dead_ends.contains(id));
                task.state = if blocked { TaskState::Blocked } else { TaskState::Pending };
            }
            if task.is_settled() && task.state != TaskState::Completed {
                dead_ends.insert(&task.spec.id);
            }
        }
    }
}

impl Task {
    fn planned(spec: TaskSpec) -> Self {
        Self {
            spec,
            state: TaskState::Pending,
            child: None,
            claim: 0,
            follow_up: None,
            base: None,
            work: Vec::new(),
            result: String::new(),
            needs_person: false,
            stopping: false,
            reported: false,
            usage: Usage::default(),
            started_at: 0,
            ended_at: 0,
        }
    }

    fn take(&mut self, change: &TaskChange, event: &Event) -> Checked {
        let running = self.state == TaskState::Running;
        match change {
            TaskChange::Reopened { message } if self.is_settled() => {
                let old = std::mem::replace(self, Self::planned(self.spec.clone()));
                if message.is_some() {
                    (self.child, self.work, self.usage, self.follow_up) =
                        (old.child, old.work, old.usage, message.clone());
                }
            }
            TaskChange::Started { child } if self.state == TaskState::Pending => {
                (self.state, self.child) = (TaskState::Running, Some(child.clone()));
                (self.claim, self.started_at) = (event.seq, event.at);
            }
            TaskChange::Prepared { base } if running => self.base = Some(*base),
            TaskChange::NeedsPerson { waiting } if running => self.needs_person = *waiting,
            TaskChange::Progressed { usage } if running => self.usage = *usage,
            TaskChange::StopRequested if running => self.stopping = true,
            TaskChange::Ended { state, result, tree, usage }
                if running || matches!(self.state, TaskState::Pending | TaskState::Blocked) =>
            {
                let (task, claim) = (self.spec.id.clone(), self.claim);
                self.work.extend(self.base.zip(*tree).map(|(base, result)| Work {
                    task,
                    claim,
                    base,
                    result,
                }));
                (self.state, self.result, self.usage) = (*state, result.clone(), *usage);
                (self.needs_person, self.ended_at) = (false, event.at);
            }
            TaskChange::Reported => self.reported = true,
            _ => return Err("does not fit the state of its task"),
        }
        Ok(())
    }
}
