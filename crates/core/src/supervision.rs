//! Graph's decisions: which plans are taken, which tasks start, and when the supervisor hears of them.

use std::collections::BTreeSet;

use crate::{
    Digest, Fact, InputId, Millis, Mode, OpenCall, Output, Progress, Recovery, Seq, Session, SessionId, Task,
    TaskChange, TaskId, TaskSpec, TaskState, Work, tagged, text,
};

const MAX_TASKS: usize = 1000;
const MAX_RUNNING: usize = 8;
/// The longest chain of tasks that come after one another.
const MAX_DEPTH: usize = 128;
const MAX_PROMPT_BYTES: usize = 100_000;
/// Of a report, and of the results that a task is handed.
const RESULTS_BYTES: usize = 40_000;

/// What a supervisor asks of its graph. Repeating one is harmless.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Submit(Vec<TaskSpec>),
    Retry(TaskId),
    FollowUp(TaskId, String),
    Stop(TaskId),
}

/// All that is needed to carry out, or to pick up, one attempt of a task.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub spec: TaskSpec,
    pub child: SessionId,
    /// Derived from the claim, so that sending the message again starts nothing.
    pub input: InputId,
    pub message: String,
    /// What its copy of the workspace must hold besides the supervisor's files.
    pub builds_on: Vec<Work>,
    pub base: Option<Digest>,
}

impl Assignment {
    /// A task that only reads needs no copy, unless it is to see work that is not in the workspace.
    pub fn needs_copy(&self) -> bool {
        self.spec.writes || self.base.is_some() || !self.builds_on.is_empty()
    }
}

fn claim_id(parent: &SessionId, claim: Seq) -> InputId {
    let digest = Digest::of(format!("{parent}/{claim}").as_bytes());
    u128::from_le_bytes(std::array::from_fn(|index| digest.0[index])).into()
}

impl Session {
    /// The facts that carry the order out, or why it is refused whole.
    pub fn judge_order(&self, order: Order) -> Result<Vec<Fact>, String> {
        if self.summary().parent.is_some() {
            return Err("a task cannot have tasks of its own".into());
        }
        let known = |id: &TaskId| self.graph.get(id).ok_or_else(|| format!("there is no task {id}"));
        let reopen = |task: &Task, message| match task.state {
            TaskState::Pending | TaskState::Running => {
                Err(format!("task {} is {}", task.spec.id, task.state))
            }
            _ => self.check_mode(&task.spec).map(|()| vec![task.change(TaskChange::Reopened { message })]),
        };
        match order {
            Order::Submit(specs) => self.judge_plan(specs),
            Order::Retry(id) => {
                let stale = [known(&id)?].into_iter().chain(self.graph.built_on(&id));
                Ok(stale.map(|task| reopen(task, None)).collect::<Result<Vec<_>, _>>()?.concat())
            }
            Order::FollowUp(id, _) if known(&id)?.child.is_none() => {
                Err(format!("task {id} never started; retry it"))
            }
            Order::FollowUp(id, message) => {
                check_prompt(&id, &message).and_then(|()| reopen(known(&id)?, Some(message)))
            }
            Order::Stop(id) => Ok(stop(known(&id)?).into_iter().collect()),
        }
    }

    fn check_mode(&self, spec: &TaskSpec) -> Result<(), String> {
        if spec.writes && self.settings.as_ref().is_none_or(|settings| settings.mode == Mode::ReadOnly) {
            return Err(format!("task {} cannot write, as this session is read-only", spec.id));
        }
        Ok(())
    }

    fn judge_plan(&self, mut specs: Vec<TaskSpec>) -> Result<Vec<Fact>, String> {
        if specs.is_empty() || self.graph.tasks.len() + specs.len() > MAX_TASKS {
            return Err(format!("a plan needs a task, and a session may have {MAX_TASKS} at most"));
        }
        let mut ids = BTreeSet::new();
        for spec in &mut specs {
            check_prompt(&spec.id, &spec.prompt).and_then(|()| self.check_mode(spec))?;
            if !ids.insert(spec.id.clone()) {
                return Err(format!("the id {} is used twice", spec.id));
            }
            spec.fork_at = spec.fork_at.and(self.turn.as_ref().map(|turn| turn.last_request));
        }
        // A plan that a crash cut off may be sent again.
        let is_repeat = |spec: &TaskSpec, task: &Task| {
            let fork_at = spec.fork_at.map(|seq| task.spec.fork_at.unwrap_or(seq));
            !task.reported && task.spec == TaskSpec { fork_at, ..spec.clone() }
        };
        specs.retain(|spec| !self.graph.get(&spec.id).is_some_and(|task| is_repeat(spec, task)));
        if let Some(taken) = specs.iter().find(|spec| self.graph.get(&spec.id).is_some()) {
            return Err(format!("there is a task {} already; choose another id, or retry it", taken.id));
        }

        let mut depths = std::collections::BTreeMap::new();
        let mut place = |spec: &TaskSpec| {
            let deepest =
                spec.after.iter().try_fold(0, |deepest: usize, id| Some(deepest.max(*depths.get(id)?)));
            deepest
                .filter(|depth| *depth < MAX_DEPTH)
                .map(|depth| depths.insert(spec.id.clone(), depth + 1))
                .is_some()
        };
        for task in &self.graph.tasks {
            place(&task.spec);
        }
        let mut ordered = Vec::new();
        while let Some(first) = specs.first().map(|spec| spec.id.clone()) {
            let placed = ordered.len();
            ordered.extend(specs.extract_if(.., |spec| place(spec)));
            if ordered.len() == placed {
                let is_unknown = |id: &&TaskId| !ids.contains(*id) && self.graph.get(id).is_none();
                return Err(match specs.iter().flat_map(|spec| &spec.after).find(is_unknown) {
                    Some(unknown) => format!("`after` names {unknown}, which is no task"),
                    None => {
                        format!("task {first} is in or behind a cycle, or a chain of over {MAX_DEPTH} tasks")
                    }
                });
            }
        }
        Ok(ordered
            .into_iter()
            .map(|spec| Fact::TaskChanged { task: spec.id.clone(), change: TaskChange::Planned { spec } })
            .collect())
    }

    /// The next claim, or stop, that is due. `budget` is what a turn's tasks may spend.
    pub fn next_claim(&self, id: &SessionId, budget: u64) -> Option<Fact> {
        let graph = &self.graph;
        self.turn.as_ref().filter(|turn| self.is_running() && !turn.cancel_requested && graph.is_active())?;
        let completed: BTreeSet<_> =
            graph.tasks.iter().filter(|it| it.state == TaskState::Completed).map(|it| &it.spec.id).collect();
        let is_ready = |task: &&Task| {
            task.state == TaskState::Pending && task.spec.after.iter().all(|id| completed.contains(id))
        };
        let ready = graph.tasks.iter().find(is_ready);
        if graph.spent > budget {
            let result =
                format!("the turn's tasks have spent their budget of {budget} tokens (graph_token_budget)");
            let failure = ready.map(|task| {
                task.change(TaskChange::Ended {
                    state: TaskState::Failed,
                    result,
                    tree: None,
                    usage: task.usage,
                })
            });
            return failure.or_else(|| graph.running().find_map(stop));
        }
        let task = ready.filter(|_| graph.running().count() < MAX_RUNNING)?;
        let child = task.child.clone().unwrap_or_else(|| SessionId::opened_by(&claim_id(id, self.seq + 1)));
        Some(task.change(TaskChange::Started { child }))
    }

    pub fn assignment(&self, id: &SessionId, task: &Task) -> Option<Assignment> {
        let spec = task.spec.clone();
        let message = task.follow_up.clone().unwrap_or_else(|| {
            let earlier: Vec<_> = spec.after.iter().filter_map(|id| self.graph.get(id)).collect();
            let results = if earlier.is_empty() {
                String::new()
            } else {
                format!("\nThe tasks before yours:\n{}", report(&earlier))
            };
            let role =
                "You are doing one task for a supervising agent, which is shown only your final answer.";
            format!("{}\n\n{}", spec.prompt, tagged(format_args!("{role}{results}")))
        });
        let builds_on = self.unapplied_work(std::slice::from_ref(&spec.id));
        Some(Assignment {
            child: task.child.clone()?,
            input: claim_id(id, task.claim),
            message,
            builds_on,
            base: task.base,
            spec,
        })
    }

    /// Asks every task that is not settled to stop.
    pub fn stop_tasks(&self) -> Vec<Fact> {
        self.graph.tasks.iter().rev().filter(|task| !task.is_settled()).filter_map(stop).collect()
    }

    /// What the supervisor has not heard of its tasks, as its turn is cut short.
    pub(crate) fn last_report(&self) -> Option<String> {
        let as_ended = |task: &Task| {
            let state = if task.is_settled() { task.state } else { TaskState::Stopped };
            Task { state, ..task.clone() }
        };
        let news: Vec<_> = self.graph.tasks.iter().filter(|task| !task.reported).map(as_ended).collect();
        let report = report(&news.iter().collect::<Vec<_>>());
        (!news.is_empty()).then(|| format!("The turn ended, and its tasks with it.\n{report}"))
    }

    /// Answers a wait for tasks that has no more reason to go on.
    pub(crate) fn end_wait(&self, now: Millis) -> Option<Vec<Fact>> {
        self.open_calls().iter().find_map(|open| {
            let Progress::Dispatched(Recovery::Tasks { tasks, .. }) = &open.progress else { return None };
            let is_news =
                |task: &Task| !task.reported && matches!(task.state, TaskState::Failed | TaskState::Stopped);
            let named = |task: &&Task| tasks.is_empty() || tasks.contains(&task.spec.id);
            let wanted: Vec<_> =
                self.graph.tasks.iter().filter(|task| named(task) || is_news(task)).collect();
            let why = match () {
                () if wanted.iter().all(|task| task.is_settled())
                    || wanted.iter().any(|task| is_news(task)) =>
                {
                    ""
                }
                () if self.is_steered() => "The wait ended early, for a new message.\n",
                () if open.deadline().is_some_and(|deadline| deadline <= now) => "The wait timed out.\n",
                () => return None,
            };
            let text = if wanted.is_empty() {
                "There are no tasks.".into()
            } else {
                format!("{why}{}", report(&wanted))
            };
            Some(reported(&wanted).chain([Fact::response(&open.call, Output::ok(text))]).collect())
        })
    }

    /// Wakes a supervisor that has stopped speaking, once a task has failed or all have settled.
    pub(crate) fn wake_supervisor(&self) -> Option<Vec<Fact>> {
        let news: Vec<_> =
            self.graph.tasks.iter().filter(|task| task.is_settled() && !task.reported).collect();
        let due = !self.graph.is_active() || news.iter().any(|task| task.state == TaskState::Failed);
        let ended = news.iter().any(|task| task.state != TaskState::Blocked);
        let wake = || Fact::Wake { text: tagged(format_args!("Tasks have ended.\n{}", report(&news))) };
        (due && ended).then(|| reported(&news).chain([wake()]).collect())
    }
}

impl OpenCall {
    pub(crate) fn deadline(&self) -> Option<Millis> {
        match &self.progress {
            Progress::Dispatched(Recovery::Tasks { timeout_ms, .. }) => {
                timeout_ms.map(|ms| self.dispatched_at.saturating_add(ms))
            }
            _ => None,
        }
    }
}

fn check_prompt(id: &TaskId, prompt: &str) -> Result<(), String> {
    let fits = !prompt.trim().is_empty() && prompt.len() <= MAX_PROMPT_BYTES;
    fits.then_some(())
        .ok_or_else(|| format!("what task {id} is told must have 1 to {MAX_PROMPT_BYTES} bytes"))
}

fn stop(task: &Task) -> Option<Fact> {
    let unstarted = || TaskChange::Ended {
        state: TaskState::Stopped,
        result: String::new(),
        tree: None,
        usage: task.usage,
    };
    match task.state {
        TaskState::Running if !task.stopping => Some(task.change(TaskChange::StopRequested)),
        TaskState::Pending | TaskState::Blocked => Some(task.change(unstarted())),
        _ => None,
    }
}

fn reported<'a>(tasks: &'a [&Task]) -> impl Iterator<Item = Fact> + 'a {
    let ended =
        tasks.iter().filter(|task| task.is_settled() && task.state != TaskState::Blocked && !task.reported);
    ended.map(|task| task.change(TaskChange::Reported))
}

fn report(tasks: &[&Task]) -> String {
    let share = RESULTS_BYTES / tasks.len().max(1);
    let line = |task: &&Task| {
        let changed = task.work.iter().any(|work| work.base != work.result);
        let note = if changed { ", with file changes in its own copy" } else { "" };
        let result = if share < 80 { "".into() } else { text::clip(&task.result, share - 60) };
        format!("{}: {}{note}\n{result}", task.spec.id, task.state).trim_end().to_owned()
    };
    tasks.iter().map(line).collect::<Vec<_>>().join("\n\n")
}
