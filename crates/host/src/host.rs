//! What all connections and turns share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rutter_core::{Millis, SessionId};
use rutter_models::Http;
use rutter_protocol::{HostStatus, StateRoot};
use rutter_sandbox::Launcher;
use rutter_snapshot::Snapshots;
use rutter_store::Store;
use rutter_tools::Authorities;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::capabilities::Capabilities;
use crate::mcp::Mcp;
use crate::role::Role;
use crate::slot::Slot;
use crate::web::{Assets, Web};

/// The usual 1,024 would serve about 150 sessions with a sandbox each. This is the most that every macOS grants.
const OPEN_FILES: u64 = 10_240;

pub(crate) struct Host {
    pub(crate) root: StateRoot,
    /// The State Root with no symlink in its path.
    pub(crate) real_root: PathBuf,
    /// Where it keeps sessions' folders, copies and caches: `real_root`, or on a worker a folder in it.
    pub(crate) home: PathBuf,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) role: Role,
    pub(crate) http: Arc<Http>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) mcp: Mcp,
    pub(crate) capabilities: Arc<Capabilities>,
    pub(crate) launcher: Launcher,
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) web: Web,
    pub(crate) alarms: crate::wakeups::Alarms,
    pub(crate) connections: TaskTracker,
    pub(crate) turns: TaskTracker,
    /// No more runs, and those under way leave between steps.
    pub(crate) pausing: CancellationToken,
    /// Fires first: no more turns, and those running are interrupted.
    pub(crate) stopping: CancellationToken,
    /// Fires once the turns have ended: subscribers send what is left, and connections close.
    pub(crate) closing: CancellationToken,
    /// How many local connections, listeners and turns keep the Host alive.
    pub(crate) users: watch::Sender<usize>,
    /// Held while the search index is open.
    pub(crate) indexing: Arc<tokio::sync::Mutex<()>>,
    identity: HostStatus,
    /// A session is in memory only while something holds its slot.
    slots: Mutex<HashMap<SessionId, Weak<Slot>>>,
}

/// Keeps the Host from going idle.
pub(crate) struct InUse(watch::Sender<usize>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.send_modify(|users| *users -= 1);
    }
}

impl Host {
    pub(crate) fn new(
        root: StateRoot,
        store: Arc<dyn Store>,
        role: Role,
        launcher: Launcher,
        assets: Assets,
    ) -> Self {
        allow_open_files();
        let real_root = root.path().canonicalize().unwrap_or_else(|_| root.path().to_owned());
        Self {
            role,
            identity: HostStatus::of_this_binary(&root),
            home: real_root.clone(),
            real_root,
            snapshots: Arc::new(Snapshots::new(store.clone(), root.path().to_owned())),
            web: Web::new(&root, assets),
            root,
            store,
            launcher,
            http: Arc::default(),
            mcp: Mcp::default(),
            alarms: Default::default(),
            capabilities: Arc::default(),
            authorities: Arc::default(),
            indexing: Arc::default(),
            connections: TaskTracker::new(),
            turns: TaskTracker::new(),
            pausing: CancellationToken::new(),
            stopping: CancellationToken::new(),
            closing: CancellationToken::new(),
            users: watch::Sender::new(0),
            slots: Mutex::default(),
        }
    }

    pub(crate) fn status(&self) -> HostStatus {
        let running_turns = self.loaded_slots().iter().filter(|slot| slot.has_running_turn()).count();
        HostStatus { running_turns, ..self.identity.clone() }
    }

    fn loaded_slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn in_use(&self) -> InUse {
        self.users.send_modify(|users| *users += 1);
        InUse(self.users.clone())
    }

    /// Holds a folder for each session that has run a command.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.home.join("sessions")
    }

    pub(crate) fn slot(&self, id: &SessionId) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(id).and_then(Weak::upgrade) {
            return slot;
        }
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| slot.strong_count() > 0);
        }
        let slot = Arc::new(Slot::new(self, id.clone()));
        slots.insert(id.clone(), Arc::downgrade(&slot));
        slot
    }

    /// Ends the jobs that have outlived their turns, in good order.
    pub(crate) async fn stop_jobs(&self) {
        let slots = self.loaded_slots();
        futures_util::future::join_all(slots.iter().map(|slot| slot.sandbox.shutdown())).await;
    }

    pub(crate) fn is_driving(&self, id: &SessionId) -> bool {
        self.slots.lock().get(id).and_then(Weak::upgrade).is_some_and(|slot| !slot.drivers.is_empty())
    }
}

/// It never lowers the limit. If it cannot raise it, fewer sessions can run at once.
fn allow_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(OPEN_FILES).min(maximum.unwrap_or(u64::MAX)));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
}

pub(crate) fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}
