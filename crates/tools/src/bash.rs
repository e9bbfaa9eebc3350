//! The Bash tool.

mod invocation;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::{CallStatus, Output, Recovery, ToolSpec};
use rutter_sandbox::{Ending, Exit, Printed, Ran, Sandbox, Wait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_COMMAND_BYTES: usize = 1 << 20;

const DESCRIPTION: &str = "Run a bash command in the workspace. Each call is a new shell: cd and variables do not \
    carry over. No terminal, no stdin. Long output is cut in the middle and saved to a file. \
    Commands in one reply run at the same time; chain dependent ones with &&.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    command: String,
    /// Default 120000, at most 3600000
    timeout_ms: Option<u64>,
    /// For servers and watchers: return at once and keep it running, with no timeout
    background: Option<bool>,
}

pub fn bash_tool(sandbox: Arc<Sandbox>) -> Arc<dyn Tool> {
    Arc::new(Bash { spec: spec_of::<Arguments>("Bash", DESCRIPTION), sandbox })
}

struct Bash {
    spec: ToolSpec,
    sandbox: Arc<Sandbox>,
}

impl Tool for Bash {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { command, timeout_ms, background } = parse_arguments(arguments)?;
        let refuse = |reason: &str| Err(ToolError::Failed(reason.into()));
        if command.trim().is_empty() {
            return refuse("the command is empty");
        }
        if command.len() > MAX_COMMAND_BYTES {
            return refuse("the command is longer than 1 MiB; write it to a file and run that");
        }
        if command.contains('\0') {
            return refuse("the command holds a NUL character; to print one, use printf '\\0'");
        }
        // Some models fill in every optional number with 0.
        let timeout = timeout_ms.filter(|&ms| ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        let wait =
            if background == Some(true) { Wait::Briefly } else { Wait::Exit(timeout.min(MAX_TIMEOUT)) };
        Ok(Box::new(BashCall { sandbox: self.sandbox.clone(), script: command, wait }))
    }
}

struct BashCall {
    sandbox: Arc<Sandbox>,
    script: String,
    wait: Wait,
}

#[async_trait]
impl Call for BashCall {
    fn reach(&self) -> Reach {
        Reach::Unknown
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Unknown)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let command = invocation::command(self.script, &context.workspace, &context.env);
        let show = |text| context.session.show(&context.call, text);
        let ran = self.sandbox.run(&context.call, command, self.wait, &context.cancel, &show).await;
        describe(ran.map_err(|cause| ToolError::Failed(format!("the command did not run: {cause}")))?)
    }
}

fn describe(Ran { ending, printed, job }: Ran) -> Result<Done, ToolError> {
    let mut text = excerpt(&printed);
    let stopped = |survivors| {
        if survivors { "some of its processes could not be killed" } else { "its processes were stopped" }
    };
    let failure = |cause: String| Err(ToolError::Failed(format!("{cause}. Output so far:\n{text}")));
    let status = match &ending {
        Ending::Exited(Exit::Code(0)) | Ending::Running => CallStatus::Ok,
        Ending::Exited(exit) => {
            text += &format!("\n[{exit}]");
            CallStatus::Unsuccessful
        }
        Ending::TimedOut { after, survivors } => {
            let advice = if *after < MAX_TIMEOUT { "Raise timeout_ms or set" } else { "Set" };
            let (ms, stopped) = (after.as_millis(), stopped(*survivors));
            return failure(format!(
                "timed out after {ms} ms; {stopped}. {advice} background if it needs longer"
            ));
        }
        Ending::Cancelled { survivors } => return failure(format!("cancelled; {}", stopped(*survivors))),
        Ending::Lost => {
            return failure(
                "outcome unknown. The sandbox was lost with all its commands and jobs, so this one may have \
                 done none, some or all of its work. Check before you repeat it"
                    .into(),
            );
        }
    };
    if let Some(pid) = job {
        let what = if ending == Ending::Running { "Running with pid" } else { "Processes run on in group" };
        text += &format!("\n[{what} {pid}; to stop: kill -- -{pid}. {}]", whereabouts(&printed));
    }
    Ok(Output { status, text, images: Vec::new() }.into())
}

fn excerpt(printed: &Printed) -> String {
    let head = printed.head.trim_end_matches('\n');
    match &printed.rest {
        Some((left_out, tail)) => {
            let tail = tail.trim_end_matches('\n');
            format!("{head}\n[{left_out} bytes left out. {}]\n{tail}", whereabouts(printed))
        }
        None if head.trim().is_empty() => "(no output)".into(),
        None => head.into(),
    }
}

fn whereabouts(printed: &Printed) -> String {
    match &printed.spool {
        Some(Ok(path)) => format!("Read the output in {}", path.display()),
        Some(Err(error)) => format!("The output could not be saved: {error}"),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests;
