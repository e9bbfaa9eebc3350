//! A session while it is in memory.

use std::path::PathBuf;
use std::sync::Arc;

use rutter_core::SessionId;
use rutter_protocol::{Caller, RpcError};
use rutter_runtime::{Feed, Journal, Place};
use rutter_sandbox::Sandbox;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::task::TaskTracker;

use crate::aftermath::Leftovers;
use crate::errors::About;
use crate::host::{Host, now};

/// Updates that a subscriber may fall behind by, before it has to read the log.
const FEED_CAPACITY: usize = 256;

pub(crate) struct Slot {
    pub(crate) place: Place,
    /// The session's own folder in the State Root.
    pub(crate) folder: PathBuf,
    pub(crate) sandbox: Arc<Sandbox>,
    /// Held by a run until all that it started has ended. Never wait for `desk` while holding it.
    pub(crate) running: Arc<Mutex<()>>,
    pub(crate) drivers: TaskTracker,
    desk: Mutex<Desk>,
}

/// Admission: whoever holds it is the only one to start a run.
#[derive(Default)]
pub(crate) struct Desk {
    journal: Option<Arc<Journal>>,
    /// The latest sender, whose environment a queued turn will have.
    pub(crate) caller: Option<Caller>,
}

impl Slot {
    pub(crate) fn new(host: &Host, id: SessionId) -> Self {
        let folder = host.scratch().join(id.as_str());
        Self {
            place: Place {
                id,
                store: host.store.clone(),
                feed: Feed::new(FEED_CAPACITY),
                clock: Arc::new(now),
            },
            sandbox: Arc::new(Sandbox::new(host.launcher.clone(), folder.clone())),
            folder,
            running: Arc::default(),
            drivers: TaskTracker::new(),
            desk: Mutex::default(),
        }
    }

    /// Takes the desk, with the session loaded and recovered.
    pub(crate) async fn open(&self) -> Result<(MutexGuard<'_, Desk>, Arc<Journal>), RpcError> {
        let mut desk = self.desk.lock().await;
        if let Some(journal) = desk.journal.clone().filter(|journal| !journal.is_halted()) {
            return Ok((desk, journal));
        }
        // Recovery judges calls that have ended, so a halted run must finish first.
        let _ended = self.running.lock().await;
        let journal =
            Journal::open(self.place.clone(), &Leftovers(&self.folder)).await.about(&self.place.id)?;
        desk.journal = Some(journal.clone());
        Ok((desk, journal))
    }
}
