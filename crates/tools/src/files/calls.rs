//! The two ways that a file tool goes through the dispatcher: it looks, or it changes one file.

use async_trait::async_trait;
use rustix::fs::Access;
use rutter_core::{Digest, Output, Permission, Probe, Recovery, Seen};
use rutter_sandbox::{Verdict, run_blocking};
use serde_json::Value;

use super::error::FileError;
use super::target::Target;
use super::{MAX_FILE_BYTES, Picture, excerpt, open, replace};
use crate::{Call, Context, Dispatched, Done, FileId, Needs, Reach, ToolError};

const PREVIEW_LINES: usize = 30;
/// Reading a file of up to this size takes less time than going to another thread and back.
const BRIEF_BYTES: u64 = 64 << 10;

async fn blocking<T: Send + 'static>(
    is_brief: bool,
    job: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let ended = run_blocking(is_brief, job).await;
    ended.map_err(|error| ToolError::Failed(format!("the tool stopped: {error}")))?
}

/// What a person would have to allow. What nobody can allow is an error.
fn lacking(wanted: Permission, target: &Target, context: &Context) -> Result<Option<Needs>, ToolError> {
    match context.policy.judge(&wanted) {
        Verdict::Allow => Ok(None),
        Verdict::Ask(why) => {
            Ok(Some(Needs { permissions: vec![wanted], detail: format!("{}: {why}.", target.name) }))
        }
        Verdict::Deny(why) => Err(FileError::Denied(why).about(&target.name)),
    }
}

/// Whoever dispatches a call has asked already. The policy holds even if they have not.
fn require(wanted: Permission, target: &Target, context: &Context) -> Result<(), ToolError> {
    let refusal =
        |Needs { detail, .. }| ToolError::Failed(format!("{detail} A person must allow Rutter to {wanted}."));
    lacking(wanted.clone(), target, context)?.map(refusal).map_or(Ok(()), Err)
}

#[derive(Default)]
pub(super) struct Found {
    pub text: String,
    pub picture: Option<Picture>,
    pub seen: Option<Seen>,
    /// For a script. The text then only sums it up, as it goes to the log.
    pub data: Option<Value>,
}

/// A call that changes nothing. All its work is one blocking job.
pub(super) fn lookup(
    reach: Reach,
    target: Target,
    job: impl FnOnce(&Context) -> Result<Found, ToolError> + Send + 'static,
) -> Box<dyn Call> {
    Box::new(Lookup { reach, target, job })
}

struct Lookup<F> {
    reach: Reach,
    target: Target,
    job: F,
}

#[async_trait]
impl<F: FnOnce(&Context) -> Result<Found, ToolError> + Send + 'static> Call for Lookup<F> {
    fn reach(&self) -> Reach {
        self.reach.clone()
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        lacking(Permission::Read(self.target.path().into()), &self.target, context)
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        require(Permission::Read(self.target.path().into()), &self.target, context)?;
        Ok(Recovery::Repeatable)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let is_brief = matches!(self.reach, Reach::ReadsFile(_))
            && self.target.path().metadata().is_ok_and(|found| found.len() <= BRIEF_BYTES);
        let (job, for_job) = (self.job, context.clone());
        let Found { text, picture, seen, data } = blocking(is_brief, move || job(&for_job)).await?;
        let mut output = Output::ok(text);
        if let Some(picture) = picture {
            output.images.push(picture.keep(context).await?);
        }
        Ok(Done { output, seen, data })
    }
}

/// A file's content before a change.
pub(super) struct Old {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    /// What the model last saw of the file, which may be other content.
    pub seen: Option<Seen>,
}

impl Old {
    /// Fails unless the model knows all of this content.
    pub fn require_known(&self) -> Result<(), FileError> {
        match &self.seen {
            _ if self.bytes.is_empty() => Ok(()),
            None => Err(FileError::Unseen),
            Some(seen) if seen.content != self.digest => Err(FileError::Stale),
            Some(Seen { lines: Some(lines), .. }) => Err(FileError::PartlySeen(lines + 1)),
            Some(_) => Ok(()),
        }
    }
}

/// The first lines of one side of a change, each after its mark.
pub(super) fn marked(mark: char, text: &str) -> String {
    let mut lines = text.lines();
    let shown =
        lines.by_ref().take(PREVIEW_LINES).map(|line| format!("{mark}{}\n", excerpt::abridged(line, 400)));
    let shown: String = shown.collect();
    match lines.count() {
        0 => shown,
        rest => format!("{shown}[and {} more]\n", excerpt::count(rest, "line")),
    }
}

pub(super) struct Plan {
    pub bytes: Vec<u8>,
    /// The result, once the bytes are on disk.
    pub report: String,
}

/// A call that gives `target` the content that `planner` makes of the old one.
pub(super) fn change(
    target: Target,
    preview: String,
    planner: impl FnOnce(&str, Option<&Old>) -> Result<Plan, FileError> + Send + 'static,
) -> Box<dyn Call> {
    Box::new(Change { id: target.id(), target, preview, planner: Some(planner), prepared: None })
}

struct Change<F> {
    target: Target,
    id: FileId,
    /// For the person who is asked. It comes from the arguments, since the file may be a hidden one.
    preview: String,
    planner: Option<F>,
    prepared: Option<Prepared>,
}

struct Prepared {
    plan: Plan,
    probe: Probe,
}

#[async_trait]
impl<F: FnOnce(&str, Option<&Old>) -> Result<Plan, FileError> + Send + 'static> Call for Change<F> {
    fn reach(&self) -> Reach {
        Reach::WritesFile(self.id.clone())
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        let needs = lacking(Permission::Write(self.target.path().into()), &self.target, context)?;
        Ok(needs.map(|needs| Needs { detail: format!("{}\n{}", needs.detail, self.preview), ..needs }))
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        require(Permission::Write(self.target.path().into()), &self.target, context)?;
        let planner = self.planner.take().ok_or_else(out_of_order)?;
        let (target, seen) = (self.target.clone(), context.session.seen(&self.target.real));
        let job = move || prepare(&target, seen, planner).map_err(|error| error.about(&target.name));
        let (prepared, old) = blocking(false, job).await?;
        if let Some(old) = old {
            context.session.keep(old.bytes).await?;
        }
        Ok(Recovery::Probe(self.prepared.insert(prepared).probe.clone()))
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let Prepared { plan, probe } = self.prepared.ok_or_else(out_of_order)?;
        let target = self.target;
        if context.cancel.is_cancelled() {
            return Err(FileError::Unwritten(std::io::Error::other("cancelled")).about(&target.name));
        }
        blocking(false, move || {
            replace::replace(target.path(), probe.before, &plan.bytes)
                .map_err(|error| error.about(&target.name))?;
            Ok(Done { output: Output::ok(plan.report), seen: probe.seen_after(), data: None })
        })
        .await
    }
}

fn prepare(
    target: &Target,
    seen: Option<Seen>,
    planner: impl FnOnce(&str, Option<&Old>) -> Result<Plan, FileError>,
) -> Result<(Prepared, Option<Old>), FileError> {
    let mut old = None;
    if let Some(opened) = open::to_read(target.path())? {
        // Root may write anything, and so may a rename, but a file with no write bit asks to be left alone.
        let marked = opened.metadata.permissions().readonly();
        if marked || rustix::fs::access(target.path(), Access::WRITE_OK).is_err() {
            return Err(FileError::ReadOnly);
        }
        let bytes = opened.content()?;
        old = Some(Old { digest: Digest::of(&bytes), bytes, seen });
    }
    let plan = planner(&target.name, old.as_ref())?;
    if plan.bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::TooBig);
    }
    let before = old.as_ref().map(|old| old.digest);
    let known = old.as_ref().is_none_or(|old| old.require_known().is_ok());
    let probe = Probe { path: target.real.clone(), before, after: Digest::of(&plan.bytes), known };
    Ok((Prepared { plan, probe }, old))
}

fn out_of_order() -> ToolError {
    ToolError::Failed("a call is prepared once, and then run".into())
}
