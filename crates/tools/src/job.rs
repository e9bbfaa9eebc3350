//! The Job tool.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{CallId, Output, Recovery, ToolSpec};
use rutter_sandbox::{Attention, JobError, Jobs, Reading, Sandbox};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bash::{bracketed, excerpt, output_room, time_limit, whereabouts};
use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};

const MAX_INPUT_BYTES: usize = 64 << 10;

const DESCRIPTION: &str = "Manage Bash jobs. read: output since the last read. wait: until it ends. input: type \
    into a tty job and get what follows. You are told when a job ends, so never poll. Jobs may be stopped when \
    your turn ends: wait for one whose result you need.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Action,
    /// As Bash gave it
    id: Option<String>,
    /// Keys for input. End a line with \n; \u0003 is Ctrl-C
    text: Option<String>,
    /// For wait. Default 120000
    timeout_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Read,
    Wait,
    Stop,
    Input,
}

pub fn job_tool(sandbox: Arc<Sandbox>) -> Arc<dyn Tool> {
    let spec = spec_of::<Arguments>("Job", DESCRIPTION);
    Arc::new(JobTool { spec, jobs: sandbox.job_table().clone(), open: Mutex::default() })
}

struct JobTool {
    spec: ToolSpec,
    jobs: Jobs,
    /// The calls that are not over, with their jobs. One job takes its calls in the model's order.
    open: Mutex<Vec<(Option<CallId>, CancellationToken)>>,
}

impl Tool for JobTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { action, id, text, timeout_ms } = parse_arguments(arguments)?;
        let refuse = |reason: &str| ToolError::Failed(reason.into());
        let id = match action {
            Action::List => None,
            _ => Some(
                id.and_then(|id| id.parse().ok()).ok_or_else(|| refuse("give the job's id, such as c3"))?,
            ),
        };
        let text = text.unwrap_or_default();
        if action == Action::Input && !(1..=MAX_INPUT_BYTES).contains(&text.len()) {
            return Err(refuse("input needs a text of 1 byte to 64 KiB"));
        }
        let (mut open, over) = (self.open.lock(), CancellationToken::new());
        open.retain(|(_, over)| !over.is_cancelled());
        let after = open.iter().filter(|(job, _)| *job == id).map(|(_, over)| over.clone()).collect();
        open.push((id.clone(), over.clone()));
        let (jobs, limit) = (self.jobs.clone(), time_limit(timeout_ms));
        let _attention = id.as_ref().and_then(|id| jobs.attend(id));
        Ok(Box::new(JobCall { jobs, action, id, text, limit, after, _over: over.drop_guard(), _attention }))
    }
}

struct JobCall {
    jobs: Jobs,
    action: Action,
    id: Option<CallId>,
    text: String,
    limit: Duration,
    after: Vec<CancellationToken>,
    _over: DropGuard,
    _attention: Option<Attention>,
}

#[async_trait]
impl Call for JobCall {
    /// Input comes after the batch's earlier writes. It takes no command's slot, since it waits for its turn.
    fn reach(&self) -> Reach {
        if self.action == Action::Input { Reach::ReadsTree } else { Reach::Nothing }
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        for earlier in &self.after {
            let turn = context.cancel.run_until_cancelled(earlier.cancelled()).await;
            turn.ok_or_else(|| ToolError::Failed("not run: it was cancelled".into()))?;
        }
        Ok(if self.action == Action::Input { Recovery::Unknown } else { Recovery::Repeatable })
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let (jobs, failed) = (&self.jobs, |error: JobError| ToolError::Failed(error.to_string()));
        let Some(id) = &self.id else {
            let lines: Vec<_> = jobs.list().iter().map(ToString::to_string).collect();
            return Ok(
                Output::ok(if lines.is_empty() { "(no jobs)".into() } else { lines.join("\n") }).into()
            );
        };
        match self.action {
            Action::List | Action::Read => {}
            Action::Wait => {
                context.cancel.run_until_cancelled(tokio::time::timeout(self.limit, jobs.ended(id))).await;
            }
            Action::Stop => drop(jobs.stop(id).await),
            Action::Input => {
                jobs.type_into(id, self.text.clone()).map_err(failed)?;
                context.cancel.run_until_cancelled(jobs.answered(id)).await;
            }
        }
        let Reading { job, printed, mut notes } = jobs.read(id, output_room(context.room)).map_err(failed)?;
        if context.is_nested() && printed.rest.is_some() {
            let cause = format!("the job printed more than one result holds. {}", whereabouts(&printed));
            return Err(ToolError::Failed(cause));
        }
        notes.insert(0, format!("Job {id} {}", job.status()));
        Ok(Output::ok(excerpt(&printed) + &bracketed(&notes)).into())
    }
}

#[cfg(test)]
mod tests;
