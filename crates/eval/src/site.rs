//! Where one attempt takes place, and running a program there in a sandbox of its own.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::{CallId, Env, Mode, Permission, Substrate};
use rutter_protocol::private_folder;
use rutter_sandbox::{
    Command, Container, Ending, Exit, Gate, Launcher, Order, Places, Policy, Printed, Rules, Sandbox, Wait,
    await_vacant,
};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::task::Judgement;

pub(crate) const MAX_OUTPUT_BYTES: usize = 4 << 20;
pub(crate) const DEATH_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Site {
    /// It is hidden from every sandbox, but for the workspace and what is granted.
    pub folder: PathBuf,
    pub workspace: PathBuf,
    /// The user's variables.
    pub env: Env,
    /// What all that runs here is bound by. With `Substrate::Container`, so is the subject, in this container.
    pub rules: Rules,
}

/// One program to run.
#[derive(Default)]
pub(crate) struct Step {
    /// Names its folder in the site, so no two steps may share one.
    pub name: &'static str,
    pub program: String,
    pub arguments: Vec<String>,
    /// The default is the workspace.
    pub directory: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
    pub pass_env: Vec<String>,
    pub grants: Vec<Permission>,
    pub hide: Vec<PathBuf>,
    /// In place of the site's.
    pub container: Option<Container>,
    pub limit: Duration,
}

pub(crate) struct Finished {
    /// `None`: it ran out of time.
    pub exit: Option<Exit>,
    pub output: String,
    /// What the sandbox denied it. The output ends with these too.
    pub notes: Vec<String>,
}

impl Finished {
    /// Only the exit status 0 passes.
    pub fn judge(self, who: &str) -> Judgement {
        let failure = match &self.exit {
            Some(Exit::Code(0)) => None,
            Some(Exit::Code(code)) => Some(format!("{who} exited with {code}")),
            Some(Exit::Signal(signal)) => Some(format!("{who} was killed by {signal}")),
            None => Some(format!("{who} ran out of time")),
        };
        Judgement { failure, is_broken: self.lacked_a_program(), output: self.output }
    }

    /// How `env` and shells say that a program could not be started.
    pub fn lacked_a_program(&self) -> bool {
        matches!(self.exit, Some(Exit::Code(126 | 127)))
    }
}

impl Site {
    /// The private folder of the step or the Host of this name.
    pub fn state_root(&self, name: &str) -> Result<PathBuf, Error> {
        let root = self.folder.join(name);
        private_folder(&root).map_err(Error::unwritable(&root))?;
        Ok(root)
    }

    pub fn policy(&self, root: &Path, rules: Rules) -> Policy {
        let session = root.join("session");
        let places = Places { workspace: self.workspace.clone(), state_root: root.into(), session };
        Policy::new(Mode::Workspace, places, &self.env, rules)
    }

    pub async fn remove(self) {
        tokio::task::spawn_blocking(move || crate::tree::remove(&self.folder)).await.ok();
    }

    /// Starts a sandbox of these rules, and lets it end.
    pub async fn probe(&self, rules: Rules) -> Result<(), Error> {
        let policy = self.policy(&self.state_root("probe")?, rules);
        let probed = async { Launcher::this_binary()?.probe(&policy).await }.await;
        probed.map(drop).map_err(|cause| {
            Error::Infrastructure(format!(
                "the sandbox cannot start, and nothing else keeps a subject from the verifier \
                 (see `rutter doctor`): {cause}"
            ))
        })
    }

    /// When it returns, nothing that the program started is alive.
    pub async fn run(&self, step: Step) -> Result<Finished, Error> {
        let mut rules = self.rules.clone();
        rules.grants.extend(step.grants);
        rules.hide.extend(step.hide);
        rules.pass_env.extend(step.pass_env);
        if let Some(container) = step.container {
            (rules.substrate, rules.container) = (Substrate::Container, container);
        }
        let root = self.state_root(step.name)?;
        let (policy, session) = (self.policy(&root, rules), root.join("session"));
        let directory = step.directory.unwrap_or_else(|| self.workspace.clone());
        let mut env = policy.environment(&self.env);
        env.0.insert("PWD".into(), directory.display().to_string());
        env.0.extend(step.variables);
        let Step { program, arguments, name, limit, .. } = step;
        let command = Command { program, arguments, directory: directory.into(), env, terminal: false };

        let sandbox = Sandbox::new(Launcher::this_binary().map_err(Error::infrastructure)?, session.clone());
        sandbox.begin(&policy, Arc::new(Granted(policy.clone())), Arc::new(self.env.clone())).await;
        let (call, wait) = (&CallId::nth(1), Wait::Exit(limit));
        let order = Order { call, title: name, command, wait, room: MAX_OUTPUT_BYTES, streams: None };
        let ran = sandbox.run(&policy, order, &CancellationToken::new(), &drop).await;
        sandbox.kill().await;
        await_vacant(&session, DEATH_PATIENCE).await.map_err(Error::infrastructure)?;

        let ran =
            ran.map_err(|cause| Error::Infrastructure(format!("the {name} step did not start: {cause}")))?;
        let exit = match ran.ending {
            Ending::Exited(exit) => Some(exit),
            Ending::TimedOut { .. } => None,
            _ => return Err(Error::Infrastructure(format!("the sandbox of the {name} step was lost"))),
        };
        let mut output = text_of(ran.printed);
        output.extend(ran.notes.iter().map(|note| format!("\n[{note}]")));
        Ok(Finished { exit, output, notes: ran.notes })
    }
}

fn text_of(Printed { head, rest, spool, .. }: Printed) -> String {
    let Some((_, end)) = rest else { return head };
    let mut start = Vec::new();
    let read = |path| File::open(path)?.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut start);
    match spool.map(|spool| spool.and_then(read)) {
        Some(Ok(..MAX_OUTPUT_BYTES)) => String::from_utf8_lossy(&start).into_owned(),
        Some(Ok(_)) => format!("{}\n[cut; its end follows]\n{end}", String::from_utf8_lossy(&start)),
        _ => format!("{head}\n[cut; its end follows]\n{end}"),
    }
}

/// Nobody is there to ask.
struct Granted(Policy);

#[async_trait]
impl Gate for Granted {
    async fn permits(&self, wanted: Permission) -> bool {
        wanted.is_among(&self.0.rules().grants)
    }
}
