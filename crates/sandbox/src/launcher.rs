//! How a guest comes to run.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rutter_core::Substrate;
use rutter_core::text::one_line;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::confine::{self, Cgroup, Meter, Network, Plan, Watch};
use crate::substrate::{container, microvm};
use crate::{GUEST_ARG, Policy};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BANNER_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Launcher {
    program: PathBuf,
    arguments: Vec<OsString>,
}

/// What the guests of one session share. It must outlive them.
#[derive(Default)]
pub(crate) struct Site {
    /// The first confined guest makes it, and later ones join it.
    network: tokio::sync::Mutex<Option<Network>>,
    cgroup: Arc<OnceLock<Arc<Cgroup>>>,
}

pub(crate) struct Launched {
    pub child: Child,
    /// Its pids are not the Host's, and killing `child` kills all that it started.
    pub own_processes: bool,
    /// Both are `None` for a guest that is not confined.
    pub meter: Option<Meter>,
    pub watch: Option<Watch>,
    /// Ends a guest that killing `child` would not end.
    pub remover: Option<Command>,
}

impl Launcher {
    /// A program that calls [`guest_main`](crate::guest_main). It may print a few lines before that.
    pub fn new(program: PathBuf, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { program, arguments: arguments.into_iter().map(Into::into).collect() }
    }

    pub fn this_binary() -> io::Result<Self> {
        // The link leads to the running image even after an upgrade has replaced the file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        Ok(Self::new(program, [GUEST_ARG]))
    }

    /// Says what the policy's substrate lacks, and how to get it, as far as that is known without starting it.
    pub async fn check(policy: &Policy) -> io::Result<()> {
        match policy.substrate() {
            Substrate::Process => Ok(()),
            Substrate::Container => container::check(policy).await.map(drop),
            Substrate::Microvm => microvm::check(policy).map(drop),
        }
    }

    /// The guest gets `presence` as its stderr, the one spare descriptor that needs no `fork` to hand over.
    /// A guest that cannot be confined is an error, which names the cause and the fix.
    pub(crate) async fn launch(&self, policy: &Policy, site: &Site, presence: File) -> io::Result<Launched> {
        match policy.substrate() {
            Substrate::Process => self.launch_process(policy, site, presence).await,
            Substrate::Container => container::launch(policy, presence).await,
            Substrate::Microvm => microvm::launch(self, policy, presence).await,
        }
    }

    pub(crate) fn command(&self, presence: File) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0("rutter").args(&self.arguments).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(presence);
        command
    }

    async fn launch_process(&self, policy: &Policy, site: &Site, presence: File) -> io::Result<Launched> {
        let mut command = self.command(presence);
        if !policy.is_confined() {
            return Ok(Launched {
                child: command.spawn()?,
                own_processes: false,
                meter: None,
                watch: None,
                remover: None,
            });
        }

        // It starts up while its plan is made, and ends by itself if none comes.
        let mut child = command.env(confine::PLAN_VARIABLE, "stdin").spawn()?;
        let (policy, cgroup) = (policy.clone(), site.cgroup.clone());
        let (mut plan, meter, watch) =
            tokio::task::spawn_blocking(move || Plan::make(policy, &cgroup)).await??;
        let mut network = site.network.lock().await;
        plan.network = network.as_ref().map(Network::paths);
        await_confined(&mut child, &plan).await?;
        let own_processes = cfg!(target_os = "linux");
        if let Some(pid) = child.id().filter(|_| own_processes && network.is_none()) {
            *network = Some(Network::of(pid)?);
        }
        Ok(Launched { child, own_processes, meter: Some(meter), watch: Some(watch), remover: None })
    }

    /// Starts a guest under `policy` and lets it end. Says what the sandbox is made of, or why there is none.
    pub async fn probe(&self, policy: &Policy) -> io::Result<String> {
        let site = Site::default();
        let made_of = match policy.substrate() {
            Substrate::Process => confine::describe(),
            Substrate::Container => container::check(policy).await?,
            Substrate::Microvm => microvm::check(policy).map(|_| "qemu")?.into(),
        };
        let mut launched = self.launch(policy, &site, crate::folder::occupy(policy.session())?).await?;
        launched.child.wait().await?;
        let quotas = launched.meter.map(|meter| meter.to_string()).unwrap_or_default();
        Ok(format!("{made_of}; {quotas}"))
    }
}

pub(crate) async fn await_confined(child: &mut Child, plan: &Plan) -> io::Result<()> {
    let confined = tokio::time::timeout(PATIENCE, hand_over(child, plan)).await;
    confined.unwrap_or_else(|elapsed| Err(elapsed.into())).inspect_err(|_| drop(child.start_kill()))
}

pub(crate) async fn hand_over(child: &mut Child, plan: &Plan) -> io::Result<()> {
    let stdin = child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    // If it has died, what it said tells more than this error would.
    let _ = stdin.write_all(&plan.encode()?).await;
    hear(child, confine::CONFINED).await
}

/// Waits for a guest to print `word`. The error is what it printed instead.
pub(crate) async fn hear(child: &mut Child, word: &str) -> io::Result<()> {
    let stdout = child.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    // Byte by byte, because what follows is for the link.
    let mut said = Vec::new();
    while !said.ends_with(word.as_bytes()) {
        match stdout.read_u8().await {
            Ok(byte) if said.len() < MAX_BANNER_BYTES => said.push(byte),
            _ if said.is_empty() => return Err(io::Error::other("it ended before its sandbox was ready")),
            _ => return Err(io::Error::other(one_line(&String::from_utf8_lossy(&said), 1000))),
        }
    }
    Ok(())
}
