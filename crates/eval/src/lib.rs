//! Experiments: each task is tried by each subject, and scored by a verifier that the subject never sees.

mod attempt;
mod check;
mod error;
mod experiment;
mod ground;
mod harbor;
mod native;
mod progress;
mod report;
mod results;
mod site;
mod spec;
mod subject;
mod task;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rutter_config::Config;
use rutter_core::{Env, Event, Permission, SessionId};
use rutter_protocol::StateRoot;
use rutter_sandbox::Rules;

pub use self::attempt::*;
pub use self::error::Error;
use self::ground::Ground;
use self::results::Results;
use self::spec::Spec;
use self::task::{Budget, Task};

/// Stands for a workspace where rules are read before there is one.
const NO_WORKSPACE: &str = "/nonexistent";

/// Puts a session into words.
pub type Transcribe = fn(&SessionId, &[Arc<Event>]) -> String;

/// The user's surroundings. Their State Root is only read.
pub struct Machine {
    root: StateRoot,
    env: Env,
    /// What the user's configuration withholds, and the hosts that it allows.
    rules: Rules,
    transcribe: Transcribe,
}

impl Machine {
    pub fn new(root: StateRoot, env: Env, transcribe: Transcribe) -> Result<Self, Error> {
        let (Rules { mut hide, mut grants, key_variables, container, .. }, _) =
            Config::load(root.path())?.rules(NO_WORKSPACE.as_ref(), &env)?;
        hide.retain(|path| !path.starts_with(NO_WORKSPACE));
        grants.retain(|grant| matches!(grant, Permission::Host(_) | Permission::PrivateHost(_)));
        Ok(Self {
            root,
            env,
            transcribe,
            rules: Rules { hide, grants, key_variables, container, ..Rules::default() },
        })
    }
}

pub struct Standing {
    /// For a terminal.
    pub summary: String,
    /// How many cells have no score.
    pub unscored: usize,
}

/// Runs or continues an experiment, until it is done or `stop` resolves. The program must be `rutter` itself.
pub async fn run(
    spec: &Path,
    out: &Path,
    jobs: usize,
    machine: &Machine,
    stop: impl Future,
) -> Result<Standing, Error> {
    let spec = Spec::load(spec, machine)?;
    let mut results = Results::open_for(&spec, out)?;
    results.adopt(&spec)?;
    let ground = Ground::prepare(machine, &spec.tasks, Some(&results.folder)).await?;
    let ran = tokio::select! {
        // First, so that nothing which the same signal has killed is scored.
        biased;
        _ = stop => Ok(()),
        ran = experiment::run(&spec, &results, &ground, jobs) => ran,
    };
    ground.clear().await;
    ran?;
    results.reload()?;
    Ok(Standing { summary: results.report()?, unscored: results.unscored().len() })
}

/// Writes the reports again, and returns the summary.
pub fn report(out: &Path) -> Result<String, Error> {
    if !results::is_results(out) {
        return Err(Error::Mistake(format!(
            "{} holds no experiment; name the folder of --out",
            out.display()
        )));
    }
    Results::open(out)?.report()
}

/// Tells of each task in turn what is wrong with it, if anything is.
pub async fn check(
    paths: &[PathBuf],
    jobs: usize,
    machine: &Machine,
    stop: impl Future,
    mut tell: impl FnMut(&str, Option<String>),
) -> Result<(), Error> {
    let tasks = Task::find(paths, Budget::default())?;
    let ground = &Ground::prepare(machine, &tasks, None).await?;
    let flaws = stream::iter(&tasks).map(async |task| (&task.name, check::flaw(task, ground).await));
    let mut flaws = Box::pin(flaws.buffered(jobs).take_until(stop));
    while let Some((name, flaw)) = flaws.next().await {
        tell(name, flaw);
    }
    // It kills the checks that were cut short.
    drop(flaws);
    ground.clear().await;
    Ok(())
}
