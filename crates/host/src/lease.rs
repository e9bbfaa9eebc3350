//! A Host for one session, for as long as a worker holds its lease.

mod held;
mod store;
mod workspace;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rutter_config::Config;
use rutter_core::{Env, Mode, SessionId, Source};
use rutter_models::Http;
use rutter_protocol::{Code, RpcError, StateRoot, private_folder};
use rutter_runtime::{Journal, Run};
use rutter_sandbox::{Launcher, Places, Policy};
use rutter_snapshot::Snapshots;
use rutter_store::{Store, StoreError};
use rutter_tools::Authorities;

pub use self::held::{Activity, Leased, Next};
use self::store::Imaging;
pub(crate) use self::workspace::Workspace;
use crate::copies::remove_tree;
use crate::errors::{self, storage};

use crate::host::Host;
use crate::role::Role;
use crate::{Fleet, ServeError};

const BRIEFING: &str = "This session sleeps whenever it waits, and may wake on another machine. The workspace is \
    kept, less caches. Processes, /tmp and all else outside the workspace are not.";
pub(crate) const WORKER_LOST: &str = "The machine was lost, with its processes and jobs. The workspace is as it was at the \
    last recorded step, so it may lack what a command that was still running had written.";
const NO_ROOM: &str =
    "the turn waits for room: the workers are busy, or the tenant runs as many sessions as it may";

pub(crate) struct Lease {
    pub(crate) fleet: Arc<dyn Fleet>,
    pub(crate) session: SessionId,
    pub(crate) workspace: Arc<Workspace>,
    store: Arc<Imaging>,
    is_errand: bool,
}

/// A worker's right to a session.
#[async_trait]
pub trait Tenure: Send + Sync {
    /// Whether the lease holds. Past its deadline, that takes the database's word.
    async fn confirm(&self) -> bool;

    /// The store has refused a write, as another worker has the session.
    fn lose(&self);

    /// Whether the tenant may spend more.
    async fn check_quota(&self) -> Result<(), StoreError>;

    /// The same, as of the last append.
    fn is_over_quota(&self) -> bool;
}

/// All that a worker hands to a lease's Host.
pub struct Terms {
    pub session: SessionId,
    pub fleet: Arc<dyn Fleet>,
    pub store: Arc<dyn Store>,
    pub tenure: Arc<dyn Tenure>,
    /// It answers requests, and leaves turns to a later lease.
    pub is_errand: bool,
}

/// A worker's State Root, and what its leases share.
pub struct Workshop {
    root: StateRoot,
    real_root: PathBuf,
    launcher: Launcher,
    http: Arc<Http>,
    authorities: Arc<Authorities>,
    _lock: std::fs::File,
}

impl Workshop {
    /// Takes the State Root, and clears what an earlier worker left in it.
    pub fn open(root: StateRoot) -> Result<Self, ServeError> {
        let failed = |source| ServeError::Root { root: root.path().to_owned(), source };
        let lock = root.create().and_then(|()| root.try_lock()).map_err(failed)?;
        let taken = || io::Error::other("a worker or a Host is using it; give this one its own");
        let lock = lock.ok_or_else(taken).map_err(failed)?;
        let real_root = root.path().canonicalize().map_err(failed)?;
        remove_tree(&real_root.join("work")).map_err(failed)?;
        let launcher = Launcher::this_binary().map_err(failed)?;
        Ok(Self { root, real_root, launcher, http: Arc::default(), authorities: Arc::default(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.real_root
    }

    /// A worker that can run no turn must take no lease. The sandbox is tried, and no model is asked.
    pub async fn check(&self, env: &Env) -> Result<(), RpcError> {
        let config = Config::load(self.root.path()).map_err(errors::config)?;
        let env = config.environment(env.clone());
        config.choose(None, None, &env).map_err(errors::config)?;
        let probe = async {
            let home = self.real_root.join("work").join(".check");
            let (workspace, session) = (home.join("workspace"), home.join("session"));
            private_folder(&workspace)?;
            let (rules, _) = config.rules(&workspace, &env).map_err(io::Error::other)?;
            let places = Places { workspace, state_root: self.real_root.clone(), session };
            self.launcher.probe(&Policy::new(Mode::Workspace, places, &env, rules)).await?;
            remove_tree(&home)
        };
        let no_sandbox = |error| format!("a worker needs a sandbox (see `rutter doctor`): {error}");
        probe.await.map_err(|error| Code::CONFIG.because(no_sandbox(error)))
    }

    /// It touches no file until the session needs one.
    pub fn host(&self, Terms { session, fleet, store, tenure, is_errand }: Terms) -> Leased {
        let home = self.real_root.join("work").join(fleet.tenant()).join(session.as_str());
        let snapshots = Snapshots::new(store.clone(), home.join("snapshots"));
        let snapshots = Arc::new(snapshots.with_images().confined_to(home.join("workspace")));
        let workspace =
            Arc::new(Workspace::new(fleet.clone(), session.clone(), snapshots.clone(), home.clone()));
        let store = Arc::new(Imaging::new(store, session.clone(), workspace.clone(), tenure));
        let lease = Lease {
            fleet,
            session: session.clone(),
            workspace: workspace.clone(),
            store: store.clone(),
            is_errand,
        };
        let mut host =
            Host::new(self.root.clone(), store.clone(), Role::Worker(lease), self.launcher.clone(), &[]);
        (host.home, host.snapshots) = (home, snapshots);
        (host.http, host.authorities) = (self.http.clone(), self.authorities.clone());
        if is_errand {
            host.pausing.cancel();
        }
        Leased::new(Arc::new(host), &session, store, workspace)
    }
}

impl Lease {
    /// Tells a run that is about to start what is different on a worker.
    pub(crate) fn brief(&self, journal: &Journal, run: &mut Run) {
        *self.store.pause.lock() = run.pause.clone();
        run.briefings.push(("terms of this machine".to_owned(), BRIEFING.to_owned()));
        run.warnings.extend(self.is_errand.then(|| NO_ROOM.to_owned()));
        if let Some(text) = self.workspace.take_news() {
            journal.notify(&text);
        }
    }
}

impl Host {
    /// For a run on a worker: the session's workspace, unpacked from its image or else made from `source`.
    pub(crate) async fn leased_workspace(
        self: &Arc<Self>,
        source: Option<&Source>,
    ) -> Result<PathBuf, RpcError> {
        let lease = self.lease().ok_or_else(|| Code::INTERNAL.because("this Host holds no lease"))?;
        lease.store.tenure.check_quota().await.map_err(storage)?;
        let clone = async |url: &str, branch: Option<&str>, folder: &Path| {
            self.clone_source(&lease.session, url, branch, folder).await
        };
        lease.workspace.made(source, clone).await
    }
}
