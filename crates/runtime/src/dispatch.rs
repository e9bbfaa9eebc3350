//! The one way that a call runs: bind, check visibility, validate, authorise, acquire, T1, execute, T2.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rutter_core::{
    Approval, Digest, Fact, MAX_RESULT_BYTES, NOBODY_TO_ANSWER, OpenCall, Output, Recovery,
    STOPPED_BEFORE_START, Stop, nobody_to_ask, text,
};
use rutter_tools::{
    Access, Call, Context, Dispatched, Done, Halted, Lease, Needs, Reach, Resource, Tool, ToolError,
};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::nested::Cell;
use crate::{Journal, Run};

const MAX_COMMANDS: usize = 32;
/// Writes wait for a search, which has no limit of its own.
const SEARCH_TIME_LIMIT: Duration = Duration::from_mins(2);
const LEAST_RESULT_BYTES: u64 = 1000;
const MAX_WHOLE_BYTES: usize = 8 << 20;

/// Takes snapshots of a run's workspace.
#[async_trait]
pub trait Recorder: Send + Sync {
    /// `file` is held even if it is ignored. Also gives warnings for the person, who is told why if there is none.
    async fn snapshot(
        &self,
        file: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<(Option<Digest>, Vec<String>), Halted>;

    /// Held while a call may change files, so that recovery can tell when it last could.
    fn heartbeat(&self) -> Option<Box<dyn Send>> {
        None
    }
}

pub(crate) struct Dispatcher {
    pub(crate) journal: Arc<Journal>,
    pub(crate) run: Arc<Run>,
    pub(crate) workspace: Arc<PathBuf>,
    pub(crate) stop: CancellationToken,
}

/// The order of one batch, or of one cell's calls. Each token fires when its call ends.
#[derive(Default)]
pub(crate) struct Line {
    writes: Vec<CancellationToken>,
    searches: Vec<CancellationToken>,
    /// Every call that is no command.
    files: Vec<CancellationToken>,
    /// The last that could write any file.
    barrier: Option<CancellationToken>,
    /// Only commands wait for these. A file call that did would hold up the lease that the script needs.
    scripts: Vec<CancellationToken>,
    /// The last for each server that takes one call at a time.
    serial: BTreeMap<String, CancellationToken>,
}

/// A valid call with its place in line.
pub(crate) struct Queued {
    call: Box<dyn Call>,
    lease: Option<Lease>,
    /// Earlier calls that must end first.
    after: Vec<CancellationToken>,
    ended: CancellationToken,
}

impl Dispatcher {
    /// Runs the calls side by side, and returns only when none is running, whatever happens.
    pub(crate) async fn batch(self: &Arc<Self>, calls: Vec<OpenCall>, stop: Stop) -> Result<(), Halted> {
        // A step's results must leave room in the window for all else.
        let (window, count) =
            self.journal.read(|session| (session.window(), session.open_calls().len() as u64));
        let room =
            (window.saturating_mul(2) / count.max(2)).clamp(LEAST_RESULT_BYTES, MAX_RESULT_BYTES as u64);
        let (mut line, mut running) = (Line::default(), FuturesUnordered::new());
        for open in calls {
            let context = self.context(&open, &self.stop, room as usize);
            let authorised = self.authorise(&open, stop, &context).await;
            if matches!(authorised, Err(ToolError::Pending)) {
                break;
            }
            let queued = authorised.map(|call| self.enqueue(call, &mut line));
            running.push(async move { self.settle(queued, &context).await });
        }
        let mut result = Ok(());
        while let Some(settled) = running.next().await {
            result = result.and(settled.map(drop));
        }
        result
    }

    pub(crate) fn context(
        self: &Arc<Self>,
        open: &OpenCall,
        stop: &CancellationToken,
        room: usize,
    ) -> Context {
        let grants = self.journal.read(|session| [&session.grants[..], &open.granted].concat());
        let policy =
            if grants.is_empty() { self.run.policy.clone() } else { Arc::new(self.run.policy.with(&grants)) };
        let cancel = stop.child_token();
        let cell = open.parent.is_none().then(|| Cell::new(self.clone(), open.call.clone(), cancel.clone()));
        Context {
            call: open.call.clone(),
            workspace: self.workspace.clone(),
            policy,
            env: self.run.env.clone(),
            room,
            cancel,
            session: self.journal.clone(),
            nested: cell.map(|cell| Arc::new(cell) as _),
        }
    }

    /// `Pending`: a person has been asked.
    pub(crate) async fn authorise(
        &self,
        open: &OpenCall,
        stop: Stop,
        context: &Context,
    ) -> Result<Box<dyn Call>, ToolError> {
        let tool = self.find(&open.name, context).await?;
        let mut call = tool.bind(arguments(open, stop)?, context)?;
        let Some(Needs { permissions, detail }) = call.needs(context).await? else { return Ok(call) };
        // Asking again for what was granted would never end.
        if !self.can_ask() || permissions.iter().all(|wanted| open.granted.contains(wanted)) {
            let why = text::head(detail.lines().next().unwrap_or_default(), 400);
            return Err(ToolError::Failed(format!("{}\n{why}", nobody_to_ask(&permissions))));
        }
        let approval = Approval { call: Some(open.call.clone()), permissions, detail };
        self.journal.stage([Fact::ApprovalRequested(approval)])?;
        Err(ToolError::Pending)
    }

    fn can_ask(&self) -> bool {
        self.journal.read(|session| session.can_ask())
    }

    /// The visible tools, and those that have been found in this turn.
    pub(crate) fn callable(&self) -> Vec<String> {
        let found = self
            .journal
            .read(|session| session.found_tools().iter().map(|spec| spec.name.clone()).collect::<Vec<_>>());
        self.run.tools.iter().map(|tool| tool.spec().name.clone()).chain(found).collect()
    }

    async fn find(&self, name: &str, context: &Context) -> Result<Arc<dyn Tool>, ToolError> {
        if let Some(tool) = self.run.tools.iter().find(|tool| tool.spec().name == name) {
            return Ok(tool.clone());
        }
        let callable = self.callable();
        let cause = if callable.iter().any(|known| known == name) {
            match context.cancel.run_until_cancelled(self.run.deferred.wait_for(name)).await.flatten() {
                Some(tool) => return Ok(tool),
                None => format!("the tool {name} is no longer there."),
            }
        } else if self.run.deferred.get(name).is_some() {
            format!(
                "{name} is not callable yet. Find it with tool_search, and call it in a later step of this turn."
            )
        } else {
            format!("there is no tool {:?}. The tools are {}.", text::head(name, 64), callable.join(", "))
        };
        Err(ToolError::Failed(cause))
    }

    /// Files are claimed here, so the order of these calls is the order of service.
    pub(crate) fn enqueue(&self, call: Box<dyn Call>, line: &mut Line) -> Queued {
        let ended = CancellationToken::new();
        line.writes.retain(|earlier| !earlier.is_cancelled());
        line.searches.retain(|earlier| !earlier.is_cancelled());
        line.files.retain(|earlier| !earlier.is_cancelled());
        let claim = |file, access| Some(self.run.authorities.enqueue(Resource::File(file), access));
        let (lease, after) = match call.reach() {
            Reach::Nothing => (None, Vec::new()),
            Reach::ReadsFile(file) => {
                (claim(file, Access::Shared { limit: usize::MAX }), line.barrier.iter().cloned().collect())
            }
            Reach::WritesFile(file) => {
                line.writes.push(ended.clone());
                (claim(file, Access::Exclusive), line.searches.clone())
            }
            Reach::WritesTree => {
                let after = line.files.clone();
                (line.writes, line.searches) = (vec![ended.clone()], vec![ended.clone()]);
                line.barrier = Some(ended.clone());
                (None, after)
            }
            Reach::ReadsTree => {
                line.searches.push(ended.clone());
                (None, line.writes.clone())
            }
            Reach::Script => {
                line.scripts.push(ended.clone());
                (None, line.writes.iter().chain(line.serial.values()).cloned().collect())
            }
            Reach::Server { name, limit: 1 } => {
                let earlier = line.serial.insert(name, ended.clone());
                (None, [&line.writes[..], &line.scripts, earlier.as_slice()].concat())
            }
            Reach::Unknown | Reach::Server { .. } => (None, [&line.writes[..], &line.scripts].concat()),
        };
        if !matches!(call.reach(), Reach::Nothing | Reach::Unknown | Reach::Server { .. } | Reach::Script) {
            line.files.push(ended.clone());
        }
        Queued { call, lease, after, ended }
    }

    /// Takes the call to its T2. Returns what it gave, unless it stays open.
    pub(crate) async fn settle(
        &self,
        queued: Result<Queued, ToolError>,
        context: &Context,
    ) -> Result<Option<Done>, Halted> {
        let mut snapshot = None;
        let (result, lease, _ended) = match queued {
            Ok(Queued { call, mut lease, after, ended }) => {
                let ended = ended.drop_guard();
                (self.execute(call, &mut lease, &mut snapshot, after, context).await, lease, Some(ended))
            }
            Err(refusal) => (Err(refusal), None, None),
        };
        let done = match result {
            Ok(done) => done,
            Err(ToolError::Failed(cause)) => Output::error(cause).into(),
            Err(ToolError::Pending) => return Ok(None),
            Err(ToolError::Halted(halted)) => return Err(self.journal.halt(halted)),
        };
        let last = self.journal.decide(|draft| {
            draft.stage([response(&done, snapshot, context)]);
            draft.release_after_commit(lease);
            draft.session.open_calls().is_empty()
        })?;
        // The last T2 goes to disk with what the loop does next.
        if !last {
            self.journal.commit_with_siblings().await?;
        }
        Ok(Some(done))
    }

    async fn execute(
        &self,
        mut call: Box<dyn Call>,
        lease: &mut Option<Lease>,
        snapshot: &mut Option<Digest>,
        after: Vec<CancellationToken>,
        context: &Context,
    ) -> Result<Done, ToolError> {
        let reach = call.reach();
        let acquire = async {
            for earlier in after {
                earlier.cancelled().await;
            }
            // Capacity is taken last, so that a call which still waits holds none.
            let capacity = match &reach {
                Reach::Unknown => Some((Resource::Commands(self.journal.id.clone()), MAX_COMMANDS)),
                Reach::Server { name, limit } => Some((Resource::Server(name.clone()), *limit)),
                _ => None,
            };
            if let Some((resource, limit)) = capacity {
                *lease = Some(self.run.authorities.enqueue(resource, Access::Shared { limit }));
            }
            if let Some(lease) = lease {
                lease.granted().await;
            }
        };
        let stopped = || ToolError::Failed(STOPPED_BEFORE_START.to_owned());
        context.cancel.run_until_cancelled(acquire).await.ok_or_else(stopped)?;
        let recovery = call.prepare(context).await?;

        if matches!(recovery, Recovery::Question(_)) && !self.can_ask() {
            return Err(ToolError::Failed(NOBODY_TO_ANSWER.to_owned()));
        }
        if context.is_nested() && recovery.outlasts_a_cell() {
            return Err(ToolError::Failed("this tool cannot be called from exec.".to_owned()));
        }
        let recorded = recovery.may_change_files(context.policy.mode());
        let file = if let Recovery::Probe(probe) = &recovery { Some(probe.path.clone()) } else { None };
        let before = if recorded { self.snapshot(file.as_deref(), &context.cancel).await? } else { None };
        if context.cancel.is_cancelled() {
            return Err(stopped());
        }
        let _heartbeat = before.and_then(|_| self.run.recorder.heartbeat());
        let dispatched = Dispatched::commit(context, recovery, before).await?;
        let running = call.run(context, dispatched);
        let result =
            if reach == Reach::ReadsTree { limit_search(running, context).await } else { running.await };
        // A call that was cancelled may have changed files too.
        if before.is_some() {
            *snapshot = self.snapshot(file.as_deref(), &CancellationToken::new()).await?;
        }
        result
    }

    async fn snapshot(
        &self,
        file: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<Option<Digest>, Halted> {
        let (snapshot, warnings) = self.run.recorder.snapshot(file, cancel).await?;
        self.journal.stage(warnings.into_iter().map(|text| Fact::Warning { text }))?;
        Ok(snapshot)
    }
}

async fn limit_search(
    mut running: impl Future<Output = Result<Done, ToolError>> + Unpin,
    context: &Context,
) -> Result<Done, ToolError> {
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

/// Arguments are never repaired: a call that was cut short may look whole once it is closed.
fn arguments(open: &OpenCall, stop: Stop) -> Result<Value, ToolError> {
    let cause = match serde_json::from_str::<Map<_, _>>(&open.arguments) {
        Ok(arguments) => return Ok(arguments.into()),
        Err(_) if stop == Stop::Length => {
            "the output limit cut the arguments short. Do it in smaller pieces.".into()
        }
        Err(_) if open.arguments.trim().is_empty() => return Ok(Map::new().into()),
        Err(error) => format!("the arguments are not a JSON object ({error})."),
    };
    Err(ToolError::Failed(format!("not run: {cause}")))
}

/// A result is bounded when it is first written, since what the model was sent never changes.
fn response(done: &Done, snapshot: Option<Digest>, context: &Context) -> Fact {
    let (call, mut output, mut seen, mut whole) =
        (context.call.clone(), done.output.clone(), done.seen.clone(), None);
    if output.text.trim().is_empty() {
        output.text = "(no output)".to_owned();
    } else if output.text.len() > context.room {
        let note = format!("\n[Cut. The deferred History tool pages through all of call {call}.]");
        let short = text::clip(&output.text, context.room.saturating_sub(note.len())).into_owned() + &note;
        let text = std::mem::replace(&mut output.text, short);
        // A script is given the whole result, and the model is not.
        if !context.is_nested() {
            (seen, whole) = (None, Some(text::clip(&text, MAX_WHOLE_BYTES).into_owned()));
        }
    }
    Fact::FunctionResponse { call, output, seen, whole, snapshot }
}
