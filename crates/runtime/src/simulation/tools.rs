//! A tool for each reach and recovery policy, one that needs approval, and one for versioned state.
//! They act on the simulated world.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use rutter_core::{
    Digest, Evidence, OpenCall, Output, Permission, Probe, Progress, Question, Recovery, SessionId, Settings,
    ToolSpec,
};
use rutter_tools::{Call, Context, Dispatched, Done, FileId, Needs, Reach, Tool, ToolError};
use serde_json::{Value, json};

use super::world::{Failed, Flaw, Job, Life, World};
use crate::Aftermath;

pub fn all(life: &Arc<Life>, session: &SessionId) -> Vec<Arc<dyn Tool>> {
    static GRAPH: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(rutter_tools::graph_tools);
    let tool = |name: &str| {
        let spec =
            ToolSpec { name: name.into(), description: String::new(), parameters: json!({"type": "object"}) };
        Arc::new(Simulated { spec, life: life.clone(), session: session.clone() }) as Arc<dyn Tool>
    };
    ["Look", "Search", "Change", "Command", "Guarded", "Ask", "Count", "Cell", "Apply"]
        .map(tool)
        .into_iter()
        .chain(GRAPH.iter().cloned())
        .collect()
}

/// Most jobs share one file.
pub fn file_of(job: Job) -> String {
    if job % 4 == 3 { "g" } else { "f" }.to_owned()
}

struct Simulated {
    spec: ToolSpec,
    life: Arc<Life>,
    session: SessionId,
}

impl Tool for Simulated {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        if let Some(jobs) = arguments["jobs"].as_array() {
            let call = |job: &Value| {
                (self.life.world.jobs[job.as_u64().unwrap() as Job], json!({"job": job}).to_string())
            };
            return Ok(Box::new(Script(jobs.iter().map(call).collect())));
        }
        let job = arguments["job"].as_u64().unwrap() as Job;
        Ok(Box::new(Work {
            life: self.life.clone(),
            session: self.session.clone(),
            job,
            content: String::new(),
        }))
    }
}

/// Makes these calls, and reports them as recovery would.
struct Script(Vec<(&'static str, String)>);

#[async_trait]
impl Call for Script {
    fn reach(&self) -> Reach {
        Reach::Script
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Cell)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let nested = context.nested.as_ref().unwrap();
        let calls = self.0.iter().map(|(name, arguments)| nested.call(name.to_string(), arguments.clone()));
        let mut report = String::new();
        for ((_, arguments), done) in self.0.iter().zip(futures_util::future::join_all(calls).await) {
            report += &format!("{arguments}: {}\n", done?.output.text.lines().next().unwrap());
        }
        Ok(Output::ok(report).into())
    }
}

struct Work {
    life: Arc<Life>,
    session: SessionId,
    job: Job,
    /// What a change will write.
    content: String,
}

impl From<Failed> for ToolError {
    fn from(_: Failed) -> Self {
        Self::Failed("outcome unknown: the executor was lost".into())
    }
}

/// A command's process, which dies with its Host.
struct Process<'a>(&'a World);

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.0.state().processes -= 1;
    }
}

impl Work {
    fn tool(&self) -> &'static str {
        self.life.world.jobs[self.job]
    }

    fn plan(&self, context: &Context) -> Digest {
        Digest::of(format!("{} {} {}", self.session, context.call, self.job).as_bytes())
    }

    async fn act(&self, context: &Context) {
        let world = &self.life.world;
        let t1 = format!(r#""type":"tool_dispatch","call":"{}""#, context.call);
        let logged = world.count_on_disk(&self.session, &t1).await == 1;
        world.require(logged, format_args!("call {} acted with no T1 on disk", context.call));
        let mut state = world.state();
        match self.tool() {
            // A deposed Host's files are on a disk that nobody will see again.
            "Change" if self.life.ending().is_none() => {
                drop(state.files.insert(file_of(self.job), self.content.clone()))
            }
            "Command" | "Guarded" => {}
            _ => return,
        }
        state.ledger.push((self.session.clone(), context.call.clone(), self.job));
    }

    async fn count(&self, context: &Context) -> Result<(), ToolError> {
        let mut current = context.session.state("counted");
        loop {
            self.life.world.dawdle(2).await;
            let mut value = current.value;
            value[self.job.to_string()] = true.into();
            match context.session.swap_state("counted", current.version, value)? {
                Ok(()) => return Ok(()),
                Err(newer) => current = newer,
            }
            self.life.world.state().met.insert("swap refused".into());
        }
    }
}

#[async_trait]
impl Call for Work {
    fn reach(&self) -> Reach {
        let file = FileId::Path(file_of(self.job).into());
        match self.tool() {
            "Look" => Reach::ReadsFile(file),
            "Change" if self.life.world.flaw != Some(Flaw::TakesNoLease) => Reach::WritesFile(file),
            "Search" => Reach::ReadsTree,
            "Command" | "Guarded" | "Apply" => Reach::Unknown,
            _ => Reach::Nothing,
        }
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        let wanted = Permission::Script(self.job.to_string());
        let lacks = self.tool() == "Guarded" && !wanted.is_among(&context.policy.rules().grants);
        Ok(lacks.then(|| Needs { permissions: vec![wanted], detail: String::new() }))
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        let flaw = self.life.world.flaw;
        match self.tool() {
            "Change" => {
                let path = file_of(self.job);
                let old = self.life.world.state().files.get(&path).cloned();
                self.content = format!("{}[{}]", old.as_deref().unwrap_or_default(), self.job);
                let before = match old {
                    Some(old) => Some(context.session.keep(old.into()).await?),
                    None => None,
                };
                Ok(Recovery::Probe(Probe {
                    path,
                    before,
                    after: Digest::of(self.content.as_bytes()),
                    known: false,
                }))
            }
            "Apply" => {
                let effect = (self.session.clone(), context.call.clone(), self.job);
                self.life.world.state().applies.insert(self.plan(context), effect);
                Ok(Recovery::Plan { plan: self.plan(context), claims: Vec::new() })
            }
            "Ask" => Ok(Recovery::Question(Question { question: "?".into(), choices: Vec::new() })),
            "Command" | "Guarded" if flaw != Some(Flaw::CommandsClaimToBeRepeatable) => {
                if flaw == Some(Flaw::ActsBeforeT1) {
                    self.act(context).await;
                }
                Ok(Recovery::Unknown)
            }
            _ => Ok(Recovery::Repeatable),
        }
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        if self.tool() == "Ask" {
            return Err(ToolError::Pending);
        }
        let world = &self.life.world;
        world.state().processes += 1;
        let _process = Process(world);
        self.life.cross(self.act(context)).await?;
        match self.tool() {
            "Command" => context.cancel.run_until_cancelled(world.dawdle(12)).await.ok_or(Failed)?,
            "Count" => self.count(context).await?,
            "Apply" => self.life.carry_out(self.plan(context)).await.map_err(|_| Failed)?,
            _ => {}
        }
        Ok(Output::ok("finished").into())
    }
}

#[async_trait]
impl Aftermath for Life {
    async fn snapshot(&self, _: &Settings) -> Option<Digest> {
        Some(Digest::START)
    }

    async fn carry_out(&self, plan: Digest) -> Result<(), String> {
        for file in 1..=2 {
            let write = async {
                let mut state = self.world.state();
                let effect = state.applies.get(&plan).cloned();
                if state.restores.get(&plan) == Some(&1) && file == 1 {
                    state
                        .met
                        .insert(if effect.is_some() { "apply picked up" } else { "undo picked up" }.into());
                }
                let new = effect.filter(|effect| self.ending().is_none() && !state.ledger.contains(effect));
                state.ledger.extend(new);
                state
                    .restores
                    .entry(plan)
                    .and_modify(|written| *written = file.max(*written))
                    .or_insert(file);
            };
            self.cross(write).await.map_err(|_| "the disk failed")?;
        }
        Ok(())
    }

    async fn evidence(&self, call: &OpenCall, _: &Settings) -> Evidence {
        if let Progress::Dispatched(Recovery::Plan { plan, .. }) = &call.progress {
            return self.carry_out(*plan).await.map_or_else(Evidence::Unreadable, |()| Evidence::CarriedOut);
        }
        let Progress::Dispatched(Recovery::Probe(probe)) = &call.progress else { return Evidence::None };
        let look = async { self.world.state().files.get(&probe.path).map(|now| Digest::of(now.as_bytes())) };
        self.cross(look).await.map_or(Evidence::Unreadable("the disk failed".into()), Evidence::File)
    }
}
