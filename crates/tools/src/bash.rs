//! The Bash tool.

mod access;
mod invocation;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::{CallStatus, Job, Mode, Output, Recovery, Substrate, ToolSpec};
use rutter_sandbox::{Ending, Exit, Guest, NotStarted, Order, Policy, Printed, Ran, Sandbox, Wait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::access::Access;
pub(crate) use self::invocation::unattended;
use crate::exec::MAX_DATA_BYTES;
use crate::script::missing_for_unconfined;
use crate::tool::{Call, Context, Dispatched, Done, Needs, Reach, Tool, ToolError, parse_arguments, spec_of};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_COMMAND_BYTES: usize = 1 << 20;
/// The room of a script's command in the log. The script itself is given all the output.
const LOGGED_BYTES: usize = 2_000;

const DESCRIPTION: &str = "Run a bash command in the workspace. Each call is a new shell: cd and variables do not \
    carry over. No stdin. Long output is cut in the middle and saved to a file. \
    Commands in one reply run at the same time; chain dependent ones with &&.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    command: String,
    /// Default 120000, at most 3600000
    timeout_ms: Option<u64>,
    /// Return at once and keep it running as a job, with no timeout
    background: Option<bool>,
    /// Run it as a job on a terminal, to type into with Job
    tty: Option<bool>,
    /// Only if the sandbox is in the way, ask the user for read:PATH, write:PATH or unconfined
    access: Option<Vec<String>>,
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

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { command, timeout_ms, background, tty, access } = parse_arguments(arguments)?;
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
        let access = Access::parse(&access.unwrap_or_default(), context)?;
        let tty = tty == Some(true);
        let wait =
            if tty || background == Some(true) { Wait::Briefly } else { Wait::Exit(time_limit(timeout_ms)) };
        let sandbox = self.sandbox.clone();
        Ok(Box::new(BashCall { sandbox, script: command, wait, tty, access, unconfined: None, guest: None }))
    }
}

pub(crate) fn time_limit(timeout_ms: Option<u64>) -> Duration {
    // Some models fill in every optional number with 0.
    timeout_ms.filter(|&ms| ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis).min(MAX_TIMEOUT)
}

/// The part of a result's `room` that is left for output, beside the notes.
pub(crate) fn output_room(room: usize) -> usize {
    room - (room / 2).min(2_000)
}

struct BashCall {
    sandbox: Arc<Sandbox>,
    script: String,
    wait: Wait,
    tty: bool,
    access: Access,
    /// Set only once the command is known to be granted that.
    unconfined: Option<Policy>,
    /// Keeps the guest that `needs` has started.
    guest: Option<Guest>,
}

impl BashCall {
    fn needs_outside(&mut self, why: &str, policy: &Policy) -> Result<Option<Needs>, ToolError> {
        if policy.is_for_tenant() {
            return Err(ToolError::Failed(format!("not run: a fleet runs nothing unconfined, but {why}")));
        }
        if policy.mode() == Mode::ReadOnly {
            return Err(ToolError::Failed(format!(
                "not run: read-only mode runs nothing unconfined, but {why}"
            )));
        }
        if policy.substrate() > Substrate::Process {
            return Err(ToolError::Failed(format!(
                "not run: this session's commands must run in a {}, so none runs unconfined. Ask for read:PATH or \
                 write:PATH, or ask the user to run it",
                policy.substrate()
            )));
        }
        let permissions = missing_for_unconfined(&self.script, &policy.rules().grants);
        if permissions.is_empty() {
            self.unconfined = Some(policy.unconfined());
            return Ok(None);
        }
        let terminal =
            if self.tty { " It gets a terminal, into which the model can type anything." } else { "" };
        Ok(Some(Needs { permissions, detail: format!("Because {why}.{terminal}\n$ {}", self.script) }))
    }
}

#[async_trait]
impl Call for BashCall {
    fn reach(&self) -> Reach {
        Reach::Unknown
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        let policy = &context.policy;
        if !policy.is_confined() {
            return Ok(None);
        }
        if self.access.unconfined {
            return self.needs_outside("the command asks to leave the sandbox", policy);
        }
        let permissions = self.access.missing(policy, &self.script)?;
        if !permissions.is_empty() {
            return Ok(Some(Needs { permissions, detail: format!("$ {}", self.script) }));
        }
        match self.sandbox.prove(policy).await {
            Err(cause @ NotStarted::Confinement(_)) => self.needs_outside(&cause.to_string(), policy),
            guest => {
                self.guest = guest.map_err(not_run)?;
                Ok(None)
            }
        }
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Unknown)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let policy = self.unconfined.as_ref().unwrap_or(&context.policy);
        self.access.make_folders(policy)?;
        let env = policy.environment(&context.env);
        let command = invocation::command(self.script.clone(), &context.workspace, env, self.tty);
        let room = output_room(if context.is_nested() { LOGGED_BYTES } else { context.room });
        let streams = context.is_nested().then_some(MAX_DATA_BYTES);
        let order =
            Order { call: &context.call, title: &self.script, command, wait: self.wait, room, streams };
        let show = |text| context.session.show(&context.call, text);
        let mut ran = self.sandbox.run(policy, order, &context.cancel, &show).await.map_err(not_run)?;
        if self.unconfined.is_some() && !self.access.unconfined {
            ran.notes
                .push("It ran unconfined with the user's approval, since the sandbox cannot start.".into());
        }
        describe(ran, policy, &self.access, context.is_nested())
    }
}

fn not_run(cause: NotStarted) -> ToolError {
    ToolError::Failed(format!("the command did not run: {cause}"))
}

fn describe(
    Ran { ending, printed, job, mut notes }: Ran,
    policy: &Policy,
    access: &Access,
    for_script: bool,
) -> Result<Done, ToolError> {
    let mut text = excerpt(&printed);
    let stopped = |survivors| {
        if survivors { "some of its processes could not be killed" } else { "its processes were stopped" }
    };
    let failure = |cause: String| {
        Err(ToolError::Failed(format!("{cause}. Output so far:\n{text}{}", bracketed(&notes))))
    };
    let status = match &ending {
        Ending::Exited(Exit::Code(0)) | Ending::Running => CallStatus::Ok,
        Ending::Exited(exit) => {
            if notes.is_empty() {
                notes = access.hints(&text, policy);
            }
            notes.insert(0, exit.to_string());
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
    if let Some(job) = &job {
        let lead = if ending == Ending::Running { "" } else { "The shell left processes behind. " };
        notes.push(format!(
            "{lead}Job {} {}. You are told if it ends while you work, but it may be stopped when you finish: \
             use Job wait first if you need its result",
            job.id,
            job.status()
        ));
    }
    text += &bracketed(&notes);
    let data = for_script.then(|| data(&ending, &printed, job.as_ref(), &notes)).transpose()?;
    Ok(Done { data, ..Output { status, ..Output::ok(text) }.into() })
}

fn data(ending: &Ending, printed: &Printed, job: Option<&Job>, notes: &[String]) -> Result<Value, ToolError> {
    let streams = printed.streams.as_ref().ok_or_else(|| {
        ToolError::Failed(format!(
            "the command ran, but printed more than the {} MiB that a script is given. Filter its output, or send \
             it to a file and Read that in parts.",
            MAX_DATA_BYTES >> 20
        ))
    })?;
    let exit_code = match ending {
        Ending::Exited(Exit::Code(code)) => Some(*code),
        Ending::Exited(Exit::Signal(_)) => Some(-1),
        _ => None,
    };
    let [stdout, stderr] = [&streams.stdout, &streams.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let mut data = json!({"exit_code": exit_code, "stdout": stdout, "stderr": stderr});
    if let Some(job) = job {
        data["job"] = job.id.to_string().into();
    }
    // The first note of a failed command only repeats its code.
    let notes: Vec<_> = notes.iter().skip(usize::from(exit_code > Some(0))).collect();
    if !notes.is_empty() {
        data["notes"] = json!(notes);
    }
    Ok(data)
}

pub(crate) fn bracketed(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\n[{note}]")).collect()
}

pub(crate) fn excerpt(printed: &Printed) -> String {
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

pub(crate) fn whereabouts(printed: &Printed) -> String {
    match &printed.spool {
        Some(Ok(path)) => format!("Read the output in {}", path.display()),
        Some(Err(error)) => format!("The output could not be saved: {error}"),
        None => String::new(),
    }
}

#[cfg(test)]
pub(crate) mod tests;
