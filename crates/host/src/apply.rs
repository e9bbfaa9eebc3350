//! `graph_apply`: brings tasks' work into their supervisor's workspace, all or nothing.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Digest, Mode, Output, Permission, Recovery, Seq, TaskId, TaskState, ToolSpec, text};
use rutter_sandbox::Verdict;
use rutter_snapshot::{Combined, Conflict, Difference, Entry, Error, Plan, Snapshots, quoted};
use rutter_tools::{
    Call, Context, Dispatched, Done, Needs, Reach, Tool, ToolError, parse_arguments, spec_of, task_id,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::copies::listed;

const CONFLICT_BYTES: usize = 4000;

pub(crate) fn apply_tool(snapshots: Arc<Snapshots>) -> Arc<dyn Tool> {
    let about = "Merge the file changes of ended tasks, and of those they built on, into the workspace. All or nothing.";
    Arc::new(ApplyTool { spec: spec_of::<Arguments>("graph_apply", about), snapshots })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    tasks: Vec<String>,
}

struct ApplyTool {
    spec: ToolSpec,
    snapshots: Arc<Snapshots>,
}

impl Tool for ApplyTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { tasks } = parse_arguments(arguments)?;
        if context.policy.mode() == Mode::ReadOnly {
            return Err(refused("this session is read-only"));
        }
        if tasks.is_empty() {
            return Err(refused("name at least one task"));
        }
        let tasks = tasks.into_iter().map(task_id).collect::<Result<_, _>>()?;
        Ok(Box::new(Apply { snapshots: self.snapshots.clone(), tasks, ready: None }))
    }
}

struct Apply {
    snapshots: Arc<Snapshots>,
    tasks: Vec<TaskId>,
    ready: Option<Ready>,
}

struct Ready {
    plan: Digest,
    /// Stored beforehand, as it is wanted when the disk is full.
    way_back: Digest,
    report: String,
}

fn refused(why: impl std::fmt::Display) -> ToolError {
    ToolError::Failed(format!("nothing was applied: {why}"))
}

impl Apply {
    async fn combine(&self, context: &Context) -> Result<(Combined, Vec<Seq>), ToolError> {
        let graph = context.session.graph();
        for id in &self.tasks {
            let state = graph.get(id).ok_or_else(|| refused(format!("there is no task {id}")))?.state;
            if matches!(state, TaskState::Pending | TaskState::Running | TaskState::Blocked) {
                return Err(refused(format!("task {id} is {state}; see graph_wait")));
            }
        }
        let works = context.session.unapplied_work(&self.tasks);
        let combined =
            self.snapshots.combine(&context.workspace, &works, &context.cancel).await.map_err(refused)?;
        let describe = |Conflict { path, detail, .. }: &Conflict| {
            let is_shown = context.policy.can_read(&combined.plan.full_path(path));
            format!(
                "{}: {}",
                quoted(path),
                text::clip(if is_shown { detail } else { "hidden" }, CONFLICT_BYTES)
            )
        };
        if !combined.conflicts.is_empty() {
            return Err(refused(format!(
                "there are conflicts. Submit a write task `after` these tasks, or follow one up: it will be given \
                 them to resolve. Then apply it.\n{}",
                listed(combined.conflicts.iter().map(describe))
            )));
        }
        Ok((combined, works.iter().map(|work| work.claim).collect()))
    }
}

/// What a person would have to allow. What nobody can allow is an error.
async fn lacking(plan: &Plan, context: &Context) -> Result<Option<Needs>, ToolError> {
    let (plan, policy) = (plan.clone(), context.policy.clone());
    let judge = move || {
        let (mut permissions, mut lines) = (Vec::new(), Vec::new());
        for (path, ..) in &plan.steps {
            let wanted = Permission::Write(plan.full_path(path));
            match policy.judge(&wanted) {
                Verdict::Allow => {}
                Verdict::Ask(why) => {
                    permissions.push(wanted);
                    lines.push(format!("{}: {why}.", quoted(path)));
                }
                Verdict::Deny(why) => return Err(refused(format!("{}: {why}", quoted(path)))),
            }
        }
        Ok((!permissions.is_empty()).then(|| Needs { permissions, detail: lines.join("\n") }))
    };
    tokio::task::spawn_blocking(judge).await.map_err(refused)?
}

fn report(Combined { plan, skipped, .. }: &Combined) -> String {
    let line = |(path, was, is): &Difference| match (was, is) {
        (Some(Entry::Folder { .. }), None) | (None, Some(Entry::Folder { .. })) => None,
        (None, _) => Some(format!("added {}", quoted(path))),
        (_, None) => Some(format!("deleted {}", quoted(path))),
        _ => Some(format!("changed {}", quoted(path))),
    };
    let skipped = skipped.iter().map(|path| {
        format!("left as it is, since snapshots do not keep it or what it became: {}", quoted(path))
    });
    let head = if plan.steps.is_empty() { "Nothing to apply." } else { "Applied." };
    format!("{head}\n{}", listed(skipped.chain(plan.steps.iter().filter_map(line))))
}

#[async_trait]
impl Call for Apply {
    fn reach(&self) -> Reach {
        Reach::WritesTree
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        // Calls before it in its batch may yet end a task or a conflict, so it is `prepare` that refuses.
        let Ok((combined, _)) = self.combine(context).await else { return Ok(None) };
        lacking(&combined.plan, context).await
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        let (combined, claims) = self.combine(context).await?;
        if let Some(needs) = lacking(&combined.plan, context).await? {
            return Err(refused(format!("call it again, to ask for approval of:\n{}", needs.detail)));
        }
        let obstacles = combined.plan.conflicts().await.map_err(refused)?;
        if !obstacles.is_empty() {
            return Err(refused(listed(obstacles)));
        }
        let mut reversed = combined.plan.clone();
        reversed.steps.iter_mut().for_each(|(_, was, is)| std::mem::swap(was, is));
        let plan = self.snapshots.keep_plan(&combined.plan).await.map_err(refused)?;
        let way_back = self.snapshots.keep_plan(&reversed).await.map_err(refused)?;
        self.ready = Some(Ready { plan, way_back, report: report(&combined) });
        Ok(Recovery::Plan { plan, claims })
    }

    async fn run(self: Box<Self>, _: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let Ready { plan, way_back, mut report } =
            self.ready.ok_or_else(|| refused("it was not prepared"))?;
        if let Err(error) = self.snapshots.carry_out(plan).await {
            let in_part = |also: Error| {
                ToolError::Failed(format!(
                    "applied in part: {error}; not taken back: {also}. Clear the cause and repeat"
                ))
            };
            self.snapshots.carry_out(way_back).await.map_err(in_part)?;
            return Err(refused(error));
        }
        for path in self.snapshots.saved_by(plan).await.unwrap_or_default() {
            report += &format!("\nan edit made meanwhile is kept as {}", quoted(&path));
        }
        Ok(Output::ok(report.trim_end()).into())
    }
}
