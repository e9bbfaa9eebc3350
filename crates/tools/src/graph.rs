//! The tools by which a supervisor plans tasks, waits for them and directs them.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Order, Output, Recovery, TaskId, TaskSpec, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};

pub fn graph_tools() -> Vec<Arc<dyn Tool>> {
    let submit = "Delegate to subagents: add tasks that run in parallel, each once those in `after` have completed. A task \
        sees only its prompt and their answers. A write task edits a private copy of the workspace that has their changes.";
    let wait = "Wait, at no cost, until the tasks (default: all) have settled or one has failed. Gives each state and answer.";
    let direct = "Retry a task afresh (with those after it), stop it, or send a follow-up message to its finished subagent.";
    let tool = |spec, bind| Arc::new(GraphTool { spec, bind }) as Arc<dyn Tool>;
    vec![
        tool(spec_of::<Plan>("graph_submit", submit), bind_submit as Bind),
        tool(spec_of::<Wait>("graph_wait", wait), bind_wait),
        tool(spec_of::<Direction>("graph_task", direct), bind_direction),
    ]
}

type Bind = fn(Value, &Context) -> Result<GraphCall, ToolError>;

struct GraphTool {
    spec: ToolSpec,
    bind: Bind,
}

impl Tool for GraphTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        Ok(Box::new((self.bind)(arguments, context)?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plan {
    tasks: Vec<PlannedTask>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PlannedTask {
    id: String,
    prompt: String,
    after: Option<Vec<String>>,
    #[serde(default)]
    access: TaskAccess,
    /// provider/model
    model: Option<String>,
    /// Also give it this conversation
    fork: Option<bool>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TaskAccess {
    #[default]
    Read,
    Write,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wait {
    tasks: Option<Vec<String>>,
    timeout_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Direction {
    task: String,
    action: Action,
    message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Retry,
    Stop,
    FollowUp,
}

pub fn task_id(id: String) -> Result<TaskId, ToolError> {
    id.try_into().map_err(|error: rutter_core::BadId| ToolError::Failed(error.to_string()))
}

fn task_ids(ids: Option<Vec<String>>) -> Result<Vec<TaskId>, ToolError> {
    ids.into_iter().flatten().map(task_id).collect()
}

fn bind_submit(arguments: Value, _: &Context) -> Result<GraphCall, ToolError> {
    let spec = |PlannedTask { id, prompt, after, access, model, fork }| {
        // The session fills in where its history stands.
        let (writes, fork_at) = (access == TaskAccess::Write, (fork == Some(true)).then_some(0));
        let model = model.filter(|name| !name.trim().is_empty());
        Ok(TaskSpec { id: task_id(id)?, prompt, after: task_ids(after)?, writes, model, fork_at })
    };
    let Plan { tasks } = parse_arguments(arguments)?;
    Ok(GraphCall::Order(Order::Submit(tasks.into_iter().map(spec).collect::<Result<_, ToolError>>()?)))
}

fn bind_wait(arguments: Value, _: &Context) -> Result<GraphCall, ToolError> {
    let Wait { tasks, timeout_ms } = parse_arguments(arguments)?;
    Ok(GraphCall::Wait { tasks: task_ids(tasks)?, timeout_ms: timeout_ms.filter(|ms| *ms > 0) })
}

fn bind_direction(arguments: Value, _: &Context) -> Result<GraphCall, ToolError> {
    let Direction { task, action, message } = parse_arguments(arguments)?;
    let task = task_id(task)?;
    Ok(GraphCall::Order(match action {
        Action::Retry => Order::Retry(task),
        Action::Stop => Order::Stop(task),
        Action::FollowUp => Order::FollowUp(task, message.unwrap_or_default()),
    }))
}

enum GraphCall {
    Order(Order),
    Wait { tasks: Vec<TaskId>, timeout_ms: Option<u64> },
}

#[async_trait]
impl Call for GraphCall {
    /// So that tasks start from the edits before them, and a wait follows the plan before it.
    fn reach(&self) -> Reach {
        Reach::WritesTree
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        let Self::Wait { tasks, timeout_ms } = self else { return Ok(Recovery::Repeatable) };
        let graph = context.session.graph();
        match tasks.iter().find(|id| graph.get(id).is_none()) {
            Some(unknown) => Err(ToolError::Failed(format!("there is no task {unknown}"))),
            None => Ok(Recovery::Tasks { tasks: tasks.clone(), timeout_ms: *timeout_ms }),
        }
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let Self::Order(order) = *self else { return Err(ToolError::Pending) };
        let said = if matches!(order, Order::Stop(_)) {
            "Stopping."
        } else {
            "Scheduled. Use graph_wait for the results."
        };
        context.session.direct(order)?;
        Ok(Output::ok(said).into())
    }
}
