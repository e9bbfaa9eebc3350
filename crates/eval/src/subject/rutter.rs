//! Rutter as a subject: one turn, on a Host and a State Root that last for the attempt.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rutter_config::{Field, Trial};
use rutter_core::{
    Digest, Env, Fact, GraphUse, Interruption, Limits, Message, Mode, Outcome, SessionId, TaskChange,
    TurnOptions,
};
use rutter_protocol::{Caller, CancelTurn, Client, Notification, StartTurn, StateRoot, new_input_id};
use rutter_sandbox::await_vacant;
use serde_json::json;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;
use walkdir::WalkDir;

use super::history::History;
use super::{Conduct, Kind, Subject};
use crate::site::{DEATH_PATIENCE, Site};
use crate::task::{Budget, Task};
use crate::{Error, Machine, NO_WORKSPACE, Transcribe, spec};

const KEYS: &str = "model, effort, mode, substrate, graph, config, command";
const HOST: &str = "host";
/// The Host's own time limit is this much later, and only ends a turn whose experiment and watchdog were both killed.
const ORPHAN_GRACE: Duration = Duration::from_mins(1);

pub(super) struct Rutter {
    trial: Trial,
    options: TurnOptions,
    transcribe: Transcribe,
}

pub(super) fn read(table: &Field, base: &Path, machine: &Machine) -> Result<Subject, Error> {
    let mut options = TurnOptions { mode: Some(Mode::Workspace), ask: Some(false), ..TurnOptions::default() };
    let (mut file, mut model) = (None, None);
    for field in table.fields()? {
        match field.name {
            "model" => model = Some(field.text()?),
            "effort" => options.effort = Some(field.keyword()?),
            "mode" if field.keyword::<Mode>()? == Mode::Full => {
                return Err(field.bad("full mode has no sandbox, so it could read the verifier").into());
            }
            "mode" => options.mode = Some(field.keyword()?),
            "substrate" => options.substrate = Some(field.keyword()?),
            "graph" => options.graph = Some(if field.flag()? { GraphUse::Visible } else { GraphUse::Denied }),
            "config" => {
                file = Some(spec::existing(field.text()?, base, machine).map_err(|why| field.bad(why))?)
            }
            _ => return Err(field.unknown(KEYS).into()),
        }
    }
    let trial = Trial::load(machine.root.path(), file.as_deref(), model, &machine.env);
    let trial = trial.map_err(|cause| table.bad(cause))?;
    options.model = Some(trial.model.clone());
    let (mut rules, _) = trial.config.rules(NO_WORKSPACE.as_ref(), &trial.env)?;
    rules.substrate = rules.substrate.max(options.substrate.unwrap_or_default());
    let described = json!([env!("CARGO_PKG_VERSION"), options, trial.settings]);
    Ok(Subject {
        name: table.name.into(),
        fingerprint: Digest::of(described.to_string().as_bytes()),
        rules,
        env: trial.env.clone(),
        kind: Kind::Rutter(Box::new(Rutter { trial, options, transcribe: machine.transcribe })),
    })
}

impl Rutter {
    pub async fn run(&self, task: &Task, site: &Site, conduct: &mut Conduct) -> Result<(), Error> {
        let folder = site.state_root(HOST)?;
        self.trial.write(&folder, &site.rules)?;
        let root = root_at(&folder)?;
        let _watchdog = watchdog(&root).map_err(Error::infrastructure)?;
        let mut client = Client::connect(&root).await?;
        let ended = self.take_turn(&mut client, task, site, conduct).await;
        // The log outlives a Host that has died, and another reads it.
        let read = async { History::read(&mut Client::connect(&root).await?).await };
        let history = timeout(DEATH_PATIENCE, read).await;
        stop_host(&site.folder).await?;
        if let Ok(Ok(history)) = &history {
            history.record(conduct, self.transcribe);
        }
        ended?;
        let history = history.map_err(|_| Error::infrastructure("the Host did not give its log"))??;
        history.outside_failure().map_or(Ok(()), |cause| Err(Error::Infrastructure(cause)))
    }

    async fn take_turn(
        &self,
        client: &mut Client,
        task: &Task,
        site: &Site,
        conduct: &mut Conduct,
    ) -> Result<(), Error> {
        let timeout_ms = (task.budget.time() + ORPHAN_GRACE).as_millis().try_into().ok();
        let options = TurnOptions { limits: Limits { timeout_ms, max_steps: None }, ..self.options.clone() };
        let mut env = self.trial.env.clone();
        env.0.insert("PWD".into(), site.workspace.display().to_string());
        let request = StartTurn {
            session: None,
            id: new_input_id(),
            message: Message { text: task.prompt.clone(), options, ..Message::default() },
            caller: Caller { directory: site.workspace.clone(), env, mcp: Vec::new() },
        };
        let silent = |_| Error::infrastructure("the Host stopped answering");
        let session = timeout(DEATH_PATIENCE, client.call(&request)).await.map_err(silent)??.session;
        let began = Instant::now();
        let end = timeout(task.budget.time(), follow(client, task.budget)).await;
        conduct.time = began.elapsed();
        conduct.stopped = end.unwrap_or_else(|_| Ok(Some(task.budget.out_of_time())))?;
        // It is refused if the turn has ended, and stopping the Host ends what it does not.
        timeout(DEATH_PATIENCE, cancel(client, session)).await.map_err(silent)
    }
}

/// A turn outlives its client. So a shell waits on a pipe that only this process holds, and stops the Host if that
/// closes. Dropping it kills it first.
fn watchdog(root: &StateRoot) -> io::Result<(Child, Option<ChildStdin>)> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"read -r _; exec "$0" host stop"#]).arg(std::env::current_exe()?);
    shell.env("RUTTER_HOME", root.path()).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = shell.process_group(0).kill_on_drop(true).spawn()?;
    let pipe = child.stdin.take();
    Ok((child, pipe))
}

async fn cancel(client: &mut Client, session: SessionId) {
    client.call(&CancelTurn { session, id: new_input_id(), seen: None }).await.ok();
}

/// Waits for the end of the turn or of its tokens, and says why it stopped, unless it was complete.
async fn follow(client: &mut Client, budget: Budget) -> Result<Option<String>, Error> {
    let (mut own, mut children, mut child_of) = (0_u64, BTreeMap::new(), BTreeMap::new());
    loop {
        let event = match client.notification().await? {
            Notification::Event { event, .. } => event,
            Notification::Delta { .. } => continue,
            Notification::Halted { reason, .. } => return Err(Error::Infrastructure(reason)),
        };
        match &event.fact {
            Fact::ModelResponse { usage, .. } | Fact::SummaryResponse { usage, .. } => {
                own = own.saturating_add(usage.fresh());
            }
            Fact::TaskChanged { task, change: TaskChange::Started { child } } => {
                child_of.insert(task.clone(), child.clone());
            }
            Fact::TaskChanged {
                task,
                change: TaskChange::Progressed { usage } | TaskChange::Ended { usage, .. },
            } => {
                children.extend(child_of.get(task).map(|child| (child.clone(), usage.fresh())));
            }
            Fact::TurnEnded { outcome: Outcome::Completed, .. } => return Ok(None),
            Fact::TurnEnded { outcome, reason } => {
                return Ok(Some(reason.clone().unwrap_or_else(|| format!("the turn was {outcome}"))));
            }
            Fact::RunInterrupted { cause } if *cause != Interruption::Reconfigured => {
                return Err(Error::Infrastructure(format!("the turn was interrupted ({cause})")));
            }
            _ => {}
        }
        if children.values().copied().fold(own, u64::saturating_add) > budget.token_limit() {
            return Ok(Some(format!("the budget of {} tokens was spent", budget.token_limit())));
        }
    }
}

/// Ends the Host of a site, if it has one, and waits until all that ran there is dead.
pub(crate) async fn stop_host(site: &Path) -> Result<(), Error> {
    let root = root_at(&site.join(HOST))?;
    if let Some(mut client) = Client::existing(&root).await? {
        let pid = client.host().pid.try_into().ok().and_then(Pid::from_raw);
        if !matches!(timeout(DEATH_PATIENCE, client.stop(&root, false)).await, Ok(Ok(()))) {
            pid.map(|pid| kill_process(pid, Signal::KILL));
        }
    }
    // Each session's folder lies two below the State Root, with a lock that its processes hold.
    let folders = WalkDir::new(root.path()).min_depth(2).max_depth(2).into_iter().flatten();
    let folders: Vec<_> = folders.filter(|entry| entry.file_type().is_dir()).collect();
    for folder in folders {
        await_vacant(folder.path(), DEATH_PATIENCE).await.map_err(Error::infrastructure)?;
    }
    Ok(())
}

fn root_at(folder: &Path) -> Result<StateRoot, Error> {
    let env = Env::from_iter([("RUTTER_HOME", folder.to_string_lossy())]);
    StateRoot::locate(&env).map_err(Error::infrastructure)
}
