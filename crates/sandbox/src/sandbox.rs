//! A session's place to run commands: a guest for each shape of policy, and their jobs.

use std::cell::LazyCell;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use rutter_core::{CallId, Env, Job, Substrate};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::confine::Made;
use crate::jobs::{Jobs, MAX_JOBS};
use crate::launcher::Site;
use crate::link::Link;
use crate::network::{Network, Run};
use crate::output::Capture;
use crate::proxy::{Bounded, Gate};
use crate::run::Running;
use crate::service::{Service, Services};
use crate::{Command, Launcher, Policy, Ran, Shape, Wait, folder};

const MAX_GUESTS: usize = 16;
const NOTICE_TIME: Duration = Duration::from_secs(3);
const APART: &str = "Access or guarded files have changed, so commands cannot see the processes or Unix sockets of \
    jobs that began under other terms. Files, TCP ports and the Job tool still reach them.";
const IN_ANOTHER_MACHINE: &str = "Access or guarded files have changed, so commands cannot see the processes or \
    ports of jobs that began under other terms. Files and the Job tool still reach them; start a server again to use it.";
const REBUILT: &str = "This ran in a new sandbox, because the last one was lost with its processes and jobs. \
    Files in the workspace and /tmp are kept.";

/// Starts a guest on first need, and again after it is lost. Dropping it kills every command.
pub struct Sandbox {
    launcher: Launcher,
    dir: PathBuf,
    site: Site,
    pool: Mutex<Pool>,
    network: Arc<Network>,
    jobs: Jobs,
    /// A confined guest has died, and no later result has said so.
    has_lost: AtomicBool,
    killed: CancellationToken,
    pub(crate) services: Services,
}

#[derive(Default)]
struct Pool {
    /// The run's policy. A guest that is wider lives only as long as something uses it.
    standing: Option<Policy>,
    members: Vec<Member>,
}

struct Member {
    policy: Policy,
    /// As it was at the launch.
    shape: Shape,
    link: Weak<Link>,
    /// Keeps it alive between commands.
    kept: Option<Arc<Link>>,
}

/// A started guest, which lives at least as long as this.
pub struct Guest(Arc<Link>);

/// A command, and what the session calls it.
pub struct Order<'a> {
    pub call: &'a CallId,
    /// The command as a list of jobs shows it.
    pub title: &'a str,
    pub command: Command,
    pub wait: Wait,
    /// The most output that its result shows.
    pub room: usize,
    /// Asks for [`crate::Streams`] of up to this many bytes in all.
    pub streams: Option<usize>,
}

/// Why a command is known not to have run.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error("cannot use {0}: {1}; check its permissions and the free space")]
    Folder(PathBuf, io::Error),
    #[error("cannot start the process that runs commands: {0}; run `rutter host stop` and try again")]
    Guest(io::Error),
    #[error("the sandbox cannot start (see `rutter doctor`): {0}")]
    Confinement(io::Error),
    /// Unlike the lack of a process sandbox, this is never a reason to offer to run unconfined.
    #[error("the {0} cannot start: {1}")]
    Substrate(Substrate, io::Error),
    #[error("commands are running with {MAX_GUESTS} different kinds of access; wait for one, or stop a job")]
    TooManyGuests,
    #[error("{MAX_JOBS} jobs are running already; stop one first")]
    TooManyJobs,
    #[error("{0}")]
    Refused(String),
    #[error("it was cancelled")]
    Cancelled,
}

impl Sandbox {
    /// `dir` is this session's own folder, and is made on first need.
    pub fn new(launcher: Launcher, dir: PathBuf) -> Self {
        let (site, network) = (Site::default(), Arc::new(Network::new()));
        Self {
            launcher,
            dir,
            site,
            pool: Mutex::default(),
            network,
            jobs: Jobs::default(),
            has_lost: AtomicBool::new(false),
            killed: CancellationToken::new(),
            services: Services::default(),
        }
    }

    /// Starts a run. If its policy is stricter than the last, the guests that are wider stop, with their jobs.
    pub async fn begin(&self, policy: &Policy, gate: Arc<dyn Gate>, env: Arc<Env>) {
        let mut pool = self.pool.lock().await;
        if pool.standing.replace(policy.clone()).is_none_or(|last| !last.is_within(policy)) {
            pool.close(|member| !member.policy.is_within(policy)).await;
        }
        self.services.stop_wider_than(policy).await;
        let gate = Arc::new(Bounded { policy: policy.clone(), inner: gate });
        self.network.follow(Some(Run { gate, env, policy: policy.clone() }));
    }

    /// What judges the hosts that the current run reaches.
    pub fn gate(&self) -> Option<Arc<dyn Gate>> {
        self.network.gate()
    }

    /// Finds out whether commands can be confined. Unless a guest is proof of that, it starts the one for `policy`.
    pub async fn prove(&self, policy: &Policy) -> Result<Option<Guest>, NotStarted> {
        let is_proof = |member: &Member| {
            member.policy.is_confined()
                && member.policy.substrate() == policy.substrate()
                && member.is_alive()
        };
        if self.pool.lock().await.members.iter().any(is_proof) {
            return Ok(None);
        }
        self.guest(policy).await.map(Some)
    }

    /// The guest for this policy, which is started if need be.
    async fn guest(&self, policy: &Policy) -> Result<Guest, NotStarted> {
        let mut pool = self.pool.lock().await;
        self.has_lost.fetch_or(pool.members.iter().any(Member::is_lost), Ordering::Relaxed);
        pool.members.retain(Member::is_alive);
        let is_standing = pool.standing.as_ref().is_none_or(|standing| policy.is_within(standing));
        let shape = policy.shape();
        // After a command's own `git init`, staying with the jobs is worth more than a mount.
        let made = LazyCell::new(|| Made::load(policy));
        let fits = |member: &&mut Member| {
            member.shape == shape
                || (!member.is_idle() && member.shape.is_but_for(&shape, |path| made.holds(path)))
        };
        if let Some(member) = pool.members.iter_mut().find(fits)
            && let Some(link) = member.link.upgrade()
        {
            member.kept = is_standing.then(|| link.clone());
            return Ok(Guest(link));
        }
        if pool.members.len() >= MAX_GUESTS {
            pool.close(Member::is_idle).await;
        }
        if pool.members.len() >= MAX_GUESTS {
            return Err(NotStarted::TooManyGuests);
        }
        let link = self.launch(policy).await?;
        let kept = is_standing.then(|| link.clone());
        pool.members.push(Member { policy: policy.clone(), shape, link: Arc::downgrade(&link), kept });
        Ok(Guest(link))
    }

    async fn launch(&self, policy: &Policy) -> Result<Arc<Link>, NotStarted> {
        if self.killed.is_cancelled() {
            return Err(NotStarted::Cancelled);
        }
        let presence =
            folder::occupy(&self.dir).map_err(|error| NotStarted::Folder(self.dir.clone(), error))?;
        let open = async {
            let launched = self.launcher.launch(policy, &self.site, presence).await?;
            Link::open(launched, policy.is_confined(), self.network.clone(), self.killed.child_token()).await
        };
        let failure = |error| match policy.substrate() {
            Substrate::Process if policy.is_confined() => NotStarted::Confinement(error),
            Substrate::Process => NotStarted::Guest(error),
            other => NotStarted::Substrate(other, error),
        };
        open.await.map(Arc::new).map_err(failure)
    }

    /// Holds the service of this name, and starts it with `command` if it is not running.
    pub async fn service(
        &self,
        policy: &Policy,
        name: &str,
        command: Command,
    ) -> Result<Service, NotStarted> {
        self.services.hold(policy, (&self.dir, name), command, self.launch(policy)).await
    }

    /// Puts the servers that jobs now run on the service's loopback, unless it shares theirs.
    /// A new server takes a moment to be noticed, so it waits a little for one on the `expected` port.
    pub async fn share_servers(&self, service: &Service, expected: Option<u16>) {
        if !service.is_apart() {
            return;
        }
        let is_known = |port| self.network.servers().iter().any(|server| server.port() == port);
        let noticed = async {
            while self.jobs.running() > 0 && !expected.is_none_or(is_known) {
                tokio::time::sleep(NOTICE_TIME / 50).await;
            }
        };
        let _ = tokio::time::timeout(NOTICE_TIME, noticed).await;
        service.mirror_servers();
    }

    /// Says whether there was any.
    pub async fn stop_services(&self) -> bool {
        self.services.stop().await
    }

    /// Resolves when the services that are running now have ended.
    pub async fn services_ended(&self) {
        self.services.ended().await;
    }

    /// Runs a command for as long as its order says, and passes its new output to `show` now and then.
    pub async fn run(
        &self,
        policy: &Policy,
        Order { call, title, command, wait, room, streams }: Order<'_>,
        cancel: &CancellationToken,
        show: &(dyn Fn(String) + Sync),
    ) -> Result<Ran, NotStarted> {
        if matches!(wait, Wait::Briefly) && self.jobs.running() >= MAX_JOBS {
            return Err(NotStarted::TooManyJobs);
        }
        let Guest(link) =
            cancel.run_until_cancelled(self.guest(policy)).await.ok_or(NotStarted::Cancelled)??;
        let is_apart = policy.is_confined()
            && cfg!(target_os = "linux")
            && self.jobs.any_apart_from(&link)
            && !link.told_apart.swap(true, Ordering::Relaxed);
        let remote = link.start(command).map_err(|error| NotStarted::Refused(error.to_string()))?;
        let mut capture = Capture::new(folder::spool_path(&self.dir, call));
        capture.fit(room);
        capture.keep_streams(streams);
        let running = Running::new(remote, capture);
        let mut ran =
            running.attend(wait, &self.jobs, Job::started(call.clone(), title), cancel, show).await?;
        let apart = if policy.substrate() == Substrate::Process { APART } else { IN_ANOTHER_MACHINE };
        ran.notes.extend(is_apart.then(|| apart.into()));
        ran.notes.extend(self.has_lost.swap(false, Ordering::Relaxed).then(|| REBUILT.into()));
        Ok(ran)
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.jobs.list()
    }

    pub fn job_table(&self) -> &Jobs {
        &self.jobs
    }

    /// Says whether it was running.
    pub async fn stop_job(&self, id: &CallId) -> bool {
        self.jobs.stop(id).await
    }

    /// Words for the model on the next job that ends by itself, unless the model has seen that. `None` as soon
    /// as there is nothing to wait for. It is cancel-safe.
    pub async fn next_ended_job(&self) -> Option<String> {
        self.jobs.next_ended().await
    }

    /// Resolves when a job is running.
    pub async fn job_started(&self) {
        self.jobs.any_running().await;
    }

    /// Ends the guests that have no job. The others end with their last one. Services are paused.
    pub async fn rest(&self) {
        self.services.pause().await;
        let mut pool = self.pool.lock().await;
        pool.close(Member::is_idle).await;
        pool.members.iter_mut().for_each(|member| member.kept = None);
    }

    /// Ends all that runs, with TERM and then KILL, and the guests. The sandbox can be used again.
    pub async fn shutdown(&self) {
        tokio::join!(self.services.stop(), self.end_turn());
    }

    /// Kills all that runs, with no grace. Nothing starts in this sandbox again.
    pub async fn kill(&self) {
        self.killed.cancel();
        self.network.follow(None);
        self.shutdown().await;
    }

    /// Like [`Self::shutdown`], but services are only paused.
    pub async fn end_turn(&self) {
        self.services.pause().await;
        self.pool.lock().await.close(|_| true).await;
        self.network.follow(None);
        self.jobs.hush().await;
    }
}

impl Pool {
    async fn close(&mut self, which: impl Fn(&Member) -> bool) {
        let closing: Vec<_> =
            self.members.extract_if(.., |it| which(it)).filter_map(|it| it.link.upgrade()).collect();
        join_all(closing.iter().map(|link| link.close())).await;
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.members.iter().filter_map(|member| member.link.upgrade()).for_each(|link| link.abandon());
    }
}

impl Member {
    fn is_alive(&self) -> bool {
        self.link.upgrade().is_some_and(|link| link.is_alive())
    }

    fn is_lost(&self) -> bool {
        self.policy.is_confined()
            && self.link.upgrade().is_some_and(|link| !link.is_alive() && !link.is_closing())
    }

    fn is_idle(&self) -> bool {
        self.link.strong_count() <= usize::from(self.kept.is_some())
    }
}
