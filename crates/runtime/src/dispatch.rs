//! The one way that a call runs: bind, validate, authorise, acquire, T1, execute, T2.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rutter_core::{
    Approval, Fact, MAX_RESULT_BYTES, NOBODY_TO_ANSWER, OpenCall, Output, Recovery, STOPPED_BEFORE_START,
    Settings, Stop, nobody_to_ask, text,
};
use rutter_tools::{
    Access, Call, Context, Dispatched, Done, Halted, Lease, Needs, Reach, Resource, ToolError,
};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::{Journal, Run};

const MAX_COMMANDS: usize = 32;
/// Writes wait for a search, which has no limit of its own.
const SEARCH_TIME_LIMIT: Duration = Duration::from_mins(2);

pub(crate) struct Dispatcher<'a> {
    journal: &'a Arc<Journal>,
    run: &'a Run,
    workspace: Arc<PathBuf>,
    can_ask: bool,
    stop: CancellationToken,
}

/// A valid call with its place in line.
struct Queued {
    call: Box<dyn Call>,
    lease: Option<Lease>,
    /// Earlier calls of the batch that must end first. Each token fires when its call does.
    after: Vec<CancellationToken>,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn new(
        journal: &'a Arc<Journal>,
        run: &'a Run,
        settings: &Settings,
        stop: CancellationToken,
    ) -> Self {
        Self { journal, run, workspace: Arc::new(settings.workspace.clone()), can_ask: settings.ask, stop }
    }

    /// Runs the calls side by side, and returns only when none is running, whatever happens.
    pub(crate) async fn batch(&self, calls: Vec<OpenCall>, stop: Stop) -> Result<(), Halted> {
        let (mut writes, mut searches) = (Vec::new(), Vec::new());
        let mut running = FuturesUnordered::new();
        for open in calls {
            let (context, ended) = (self.context(&open), CancellationToken::new());
            let authorised = self.authorise(&open, stop, &context).await;
            if matches!(authorised, Err(ToolError::Pending)) {
                break;
            }
            // Files are claimed here, in the model's order.
            let queued = authorised.map(|call| {
                let claim = |file, access| Some(self.run.authorities.enqueue(Resource::File(file), access));
                let (lease, after) = match call.reach() {
                    Reach::Nothing => (None, Vec::new()),
                    Reach::ReadsFile(file) => (claim(file, Access::Shared { limit: usize::MAX }), Vec::new()),
                    Reach::WritesFile(file) => {
                        writes.push(ended.clone());
                        (claim(file, Access::Exclusive), searches.clone())
                    }
                    Reach::ReadsTree => {
                        searches.push(ended.clone());
                        (None, writes.clone())
                    }
                    Reach::Unknown => (None, writes.clone()),
                };
                Queued { call, lease, after }
            });
            running.push(async move {
                let _ended = ended.drop_guard();
                self.settle(queued, &context).await
            });
        }
        let mut result = Ok(());
        while let Some(settled) = running.next().await {
            result = result.and(settled);
        }
        result
    }

    fn context(&self, open: &OpenCall) -> Context {
        let grants = self.journal.read(|session| [&session.grants[..], &open.granted].concat());
        let policy =
            if grants.is_empty() { self.run.policy.clone() } else { Arc::new(self.run.policy.with(&grants)) };
        Context {
            call: open.call.clone(),
            workspace: self.workspace.clone(),
            policy,
            env: self.run.env.clone(),
            cancel: self.stop.child_token(),
            session: self.journal.clone(),
        }
    }

    /// `Pending`: a person has been asked.
    async fn authorise(
        &self,
        open: &OpenCall,
        stop: Stop,
        context: &Context,
    ) -> Result<Box<dyn Call>, ToolError> {
        let mut call = self.bind(open, stop, context)?;
        let Some(Needs { permissions, detail }) = call.needs(context).await? else { return Ok(call) };
        // Asking again for what was granted would never end.
        if !self.can_ask || permissions.iter().all(|wanted| open.granted.contains(wanted)) {
            let why = text::head(detail.lines().next().unwrap_or_default(), 400);
            return Err(ToolError::Failed(format!("{}\n{why}", nobody_to_ask(&permissions))));
        }
        let approval = Approval { call: Some(open.call.clone()), permissions, detail };
        self.journal.stage([Fact::ApprovalRequested(approval)])?;
        Err(ToolError::Pending)
    }

    fn bind(&self, open: &OpenCall, stop: Stop, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let tool = self.run.tools.iter().find(|tool| tool.spec().name == open.name).ok_or_else(|| {
            let names =
                self.run.tools.iter().map(|tool| tool.spec().name.as_str()).collect::<Vec<_>>().join(", ");
            ToolError::Failed(format!(
                "there is no tool {:?}. The tools are {names}.",
                text::head(&open.name, 64)
            ))
        })?;
        // Arguments are never repaired: a call that was cut short may look whole once it is closed.
        let arguments = match serde_json::from_str::<Map<_, _>>(&open.arguments) {
            Ok(arguments) => arguments,
            Err(_) if stop == Stop::Length => {
                let cause = "not run: the output limit cut the arguments short. Do it in smaller pieces.";
                return Err(ToolError::Failed(cause.to_owned()));
            }
            Err(_) if open.arguments.trim().is_empty() => Map::new(),
            Err(error) => {
                return Err(ToolError::Failed(format!(
                    "not run: the arguments are not a JSON object ({error})."
                )));
            }
        };
        tool.bind(Value::Object(arguments), context)
    }

    async fn settle(&self, queued: Result<Queued, ToolError>, context: &Context) -> Result<(), Halted> {
        let (result, lease) = match queued {
            Ok(Queued { call, mut lease, after }) => {
                (self.execute(call, &mut lease, after, context).await, lease)
            }
            Err(refusal) => (Err(refusal), None),
        };
        let Done { output, seen } = match result {
            Ok(done) => done,
            Err(ToolError::Failed(cause)) => Output::error(cause).into(),
            Err(ToolError::Pending) => return Ok(()),
            Err(ToolError::Halted(halted)) => return Err(self.journal.halt(halted)),
        };
        let last = self.journal.decide(|draft| {
            draft.stage([Fact::FunctionResponse {
                call: context.call.clone(),
                output: bounded(output),
                seen,
            }]);
            draft.release_after_commit(lease);
            draft.session.open_calls().is_empty()
        })?;
        // The last T2 goes to disk with what the loop does next.
        if last { Ok(()) } else { self.journal.commit_with_siblings().await }
    }

    async fn execute(
        &self,
        mut call: Box<dyn Call>,
        lease: &mut Option<Lease>,
        after: Vec<CancellationToken>,
        context: &Context,
    ) -> Result<Done, ToolError> {
        let reach = call.reach();
        let acquire = async {
            for earlier in after {
                earlier.cancelled().await;
            }
            // Taken last, so that a command which still waits holds no slot.
            if reach == Reach::Unknown {
                let commands = Resource::Commands(self.journal.id.clone());
                *lease = Some(self.run.authorities.enqueue(commands, Access::Shared { limit: MAX_COMMANDS }));
            }
            if let Some(lease) = lease {
                lease.granted().await;
            }
        };
        let stopped = || ToolError::Failed(STOPPED_BEFORE_START.to_owned());
        self.stop.run_until_cancelled(acquire).await.ok_or_else(stopped)?;
        let recovery = call.prepare(context).await?;
        if self.stop.is_cancelled() {
            return Err(stopped());
        }
        if matches!(recovery, Recovery::Question(_)) && !self.can_ask {
            return Err(ToolError::Failed(NOBODY_TO_ANSWER.to_owned()));
        }
        let dispatched = Dispatched::commit(context, recovery).await?;
        if reach != Reach::ReadsTree {
            return call.run(context, dispatched).await;
        }
        let mut running = call.run(context, dispatched);
        if let Ok(result) = tokio::time::timeout(SEARCH_TIME_LIMIT, &mut running).await {
            return result;
        }
        context.cancel.cancel();
        let seconds = SEARCH_TIME_LIMIT.as_secs();
        running.await.map_err(|error| match error {
            ToolError::Failed(_) => {
                ToolError::Failed(format!("stopped after {seconds} s; search a smaller path."))
            }
            halted => halted,
        })
    }
}

/// A result is bounded when it is first written, since what the model was sent never changes.
fn bounded(mut output: Output) -> Output {
    if output.text.trim().is_empty() {
        output.text = "(no output)".to_owned();
    } else if output.text.len() > MAX_RESULT_BYTES {
        let half = MAX_RESULT_BYTES / 2 - 20;
        output.text =
            format!("{}\n[… cut …]\n{}", text::head(&output.text, half), text::tail(&output.text, half));
    }
    output
}
