//! A session while it is in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rutter_core::{Interruption, Seq, Session, SessionId};
use rutter_protocol::{Caller, Code, RpcError};
use rutter_runtime::{Budget, Feed, Journal, Place};
use rutter_sandbox::Sandbox;
use rutter_snapshot::Snapshots;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::aftermath::Leftovers;
use crate::driver::wants_jobs;
use crate::errors::About;
use crate::host::{Host, now};
use crate::lease::Workspace;

/// How long the processes of a crashed run get to die before the next is refused.
const OLD_PROCESS_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Slot {
    pub(crate) place: Place,
    /// The session's own folder in the State Root.
    pub(crate) folder: PathBuf,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) drivers: TaskTracker,
    /// The latest run's, for those who cannot wait for the desk.
    driven: parking_lot::Mutex<Weak<Journal>>,
    /// Set by its supervisor's run, if it is a task.
    pub(crate) family_budget: parking_lot::Mutex<Option<Arc<Budget>>>,
    pub(crate) snapshots: Arc<Snapshots>,
    /// The latest run's. It leaves between steps when this fires.
    pub(crate) pause: parking_lot::Mutex<CancellationToken>,
    /// The same, for its budget.
    pub(crate) spent: parking_lot::Mutex<CancellationToken>,
    /// On a worker, if this is the session that it holds.
    pub(crate) leased: Option<Arc<Workspace>>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    journal: Option<Arc<Journal>>,
    /// Fires when the latest run has ended, and all that it had to stop. A run needs no desk before that.
    run_over: Option<CancellationToken>,
    /// Fires when another run follows it.
    superseded: CancellationToken,
    /// Whose environment the latest run had.
    caller: Option<Caller>,
    /// Who sent each message that is still waiting.
    senders: BTreeMap<Seq, Caller>,
}

/// The session, loaded and recovered. Whoever holds its desk is the only one to start a run.
pub(crate) struct Desk<'a> {
    pub(crate) slot: &'a Arc<Slot>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) run_over: CancellationToken,
    kept: MutexGuard<'a, Kept>,
}

impl Slot {
    pub(crate) fn new(host: &Host, id: SessionId) -> Self {
        let folder = host.scratch().join(id.as_str());
        let leased = host.lease().filter(|lease| lease.session == id).map(|lease| lease.workspace.clone());
        Self {
            place: Place { id, store: host.store.clone(), feed: Feed::default(), clock: Arc::new(now) },
            sandbox: Arc::new(Sandbox::new(host.launcher.clone(), folder.clone())),
            folder,
            drivers: TaskTracker::new(),
            driven: Default::default(),
            family_budget: Default::default(),
            snapshots: host.snapshots.clone(),
            pause: Default::default(),
            spent: Default::default(),
            leased,
            kept: Mutex::default(),
        }
    }

    pub(crate) async fn open(self: &Arc<Self>) -> Result<Desk<'_>, RpcError> {
        let mut kept = self.kept.lock().await;
        let run_over = kept.run_over.clone().unwrap_or_else(|| {
            let never_ran = CancellationToken::new();
            never_ran.cancel();
            never_ran
        });
        let journal = match kept.journal.clone().filter(|journal| !journal.is_halted()) {
            Some(journal) => journal,
            None => {
                // Recovery judges calls that have ended, so a halted run must finish first.
                run_over.cancelled().await;
                let journal = Journal::open(self.place.clone(), &Leftovers::of(self)).await;
                kept.journal.insert(journal.about(&self.place.id)?).clone()
            }
        };
        Ok(Desk { slot: self, journal, run_over, kept })
    }

    /// The latest run's journal.
    pub(crate) fn driven(&self) -> Option<Arc<Journal>> {
        self.driven.lock().upgrade()
    }

    /// A driver outlasts its turn for as long as the sandbox takes to end.
    pub(crate) fn has_running_turn(&self) -> bool {
        !self.drivers.is_empty() && self.driven().is_some_and(|journal| journal.read(Session::is_running))
    }

    /// For a turn that ended while no run was there to do this.
    pub(crate) async fn stop_jobs_unless_kept(self: &Arc<Self>) {
        if let Ok(desk) = self.open().await
            && !desk.journal.read(wants_jobs)
        {
            self.sandbox.end_turn().await;
        }
    }
}

impl Desk<'_> {
    /// Waits for the last run to be over. Returns the new one's `run_over` and `superseded`.
    pub(crate) async fn begin_run(&mut self, caller: Caller) -> (CancellationToken, CancellationToken) {
        self.run_over.cancelled().await;
        *self.slot.driven.lock() = Arc::downgrade(&self.journal);
        std::mem::take(&mut self.kept.superseded).cancel();
        self.run_over = CancellationToken::new();
        (self.kept.run_over, self.kept.caller) = (Some(self.run_over.clone()), Some(caller));
        (self.run_over.clone(), self.kept.superseded.clone())
    }

    pub(crate) fn remember_sender(&mut self, message: Seq, sender: Caller) {
        let oldest = self.journal.read(|session| session.unsent.first().map_or(message, |unsent| unsent.seq));
        self.kept.senders.retain(|seq, _| *seq >= oldest);
        self.kept.senders.insert(message, sender);
    }

    /// The sender of the message, or else whoever the latest run was for.
    pub(crate) fn caller_for(&self, message: Option<Seq>) -> Option<Caller> {
        message.and_then(|seq| self.kept.senders.get(&seq)).or(self.kept.caller.as_ref()).cloned()
    }

    pub(crate) async fn await_old_processes(&self) -> Result<(), RpcError> {
        let cause = self.journal.read(|session| session.turn.as_ref().and_then(|turn| turn.interrupted));
        if !matches!(cause, Some(Interruption::Crash | Interruption::Shutdown)) {
            return Ok(());
        }
        self.run_over.cancelled().await;
        self.slot.sandbox.shutdown().await;
        let vacant = rutter_sandbox::await_vacant(&self.slot.folder, OLD_PROCESS_PATIENCE).await;
        vacant.map_err(|survivors| {
            Code::PARKED.because(format!("session {} cannot go on: {survivors}", self.slot.place.id))
        })
    }
}
