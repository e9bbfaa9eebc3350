//! Graph on a fleet, at a child's worker. What its supervisor's worker does is in `spread`.

mod spread;

use std::sync::Arc;

use rutter_core::{ParkedCall, Session, SessionId};
use rutter_protocol::*;
use rutter_runtime::Replay;
use rutter_tools::SessionAccess;
use serde_json::Value;

pub(crate) use self::spread::spread;
use crate::children::Furnished;
use crate::errors::About;
use crate::host::Host;
use crate::lease::Lease;
use crate::peer::Peer;
use crate::routes::{Routed, route};
use crate::slot::Slot;

/// In a child's state: the snapshot of its latest work.
const SAVED: &str = "saved work";

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        StartTask(request) => host.start_task(request).await,
        TendTask(request) => host.tend_task(request).await,
        PauseTask(request) => host.leased(&request.session).map(|(_, slot)| slot.spent.lock().cancel()),
        SaveTask(request) => host.save_task(request).await,
    }
}

impl Host {
    fn leased(&self, id: &SessionId) -> Result<(&Lease, Arc<Slot>), RpcError> {
        match self.lease() {
            Some(lease) if lease.session == *id => Ok((lease, self.slot(id))),
            _ => Err(Code::FORBIDDEN.because(format!("only the worker that holds session {id} takes this"))),
        }
    }

    fn as_caller(&self) -> Caller {
        Caller { env: self.own_env(), ..Caller::default() }
    }

    async fn start_task(
        self: &Arc<Self>,
        StartTask { session, brief, copy, image }: StartTask,
    ) -> Result<(), RpcError> {
        let (lease, slot) = self.leased(&session)?;
        let has_had = |session: &Session| session.inputs.contains_key(&copy.made_for);
        let is_in_use =
            copy.made_for != brief.input && slot.open().await.is_ok_and(|it| it.journal.read(has_had));
        let furnish = async {
            if is_in_use {
                return Ok(Furnished { workspace: self.leased_workspace(None).await?, notes: String::new() });
            }
            slot.sandbox.shutdown().await;
            self.move_into(lease, image, &copy).await
        };
        self.hand_over(&slot, brief, self.as_caller(), furnish).await
    }

    async fn tend_task(self: &Arc<Self>, TendTask { session, terms }: TendTask) -> Result<(), RpcError> {
        let (_, slot) = self.leased(&session)?;
        let mut desk = slot.open().await?;
        // A supervisor never tires of asking, and it is not its own worker that a child kills.
        if terms.goes_on {
            self.check_crashes(&desk).await?;
        }
        self.tend(&mut desk, terms, Some(self.as_caller())).await
    }

    async fn save_task(
        self: &Arc<Self>,
        SaveTask { session, copy, base }: SaveTask,
    ) -> Result<SavedTask, RpcError> {
        let (lease, slot) = self.leased(&session)?;
        let desk = slot.open().await?;
        if !desk.journal.read(Session::is_running) {
            desk.run_over.cancelled().await;
        }
        slot.sandbox.shutdown().await;
        let workspace = lease.workspace.unpacked().await?;
        let saved = self.save_workspace(&desk.journal, &workspace, &copy, base).await?;
        // Blobs are durable, and there for other workers, only once an append has followed them.
        set_state(&*desk.journal, SAVED, saved.tree.to_string().into()).about(&session)?;
        desk.journal.commit().await.about(&session).map(|()| saved)
    }

    /// Whether a worker goes on with a turn that was cut off. A task rests while its supervisor does.
    pub(crate) async fn may_resume(&self, supervisor: Option<&SessionId>) -> bool {
        match self.fleet().zip(supervisor) {
            Some((fleet, supervisor)) => fleet.is_awake(supervisor).await.unwrap_or(true),
            None => true,
        }
    }

    /// On a fleet only its log is read, as the child is another worker's.
    pub(crate) async fn parked_calls_of(&self, child: &SessionId) -> Vec<ParkedCall> {
        if self.fleet().is_none() {
            return self.state(child).await.map(|state| state.parked).unwrap_or_default();
        }
        let mut replay = Replay::default();
        replay.catch_up(&*self.store, child).await.map(|()| replay.session.parked()).unwrap_or_default()
    }
}

/// Only for a key that has one writer.
fn set_state(journal: &dyn SessionAccess, key: &str, value: Value) -> Result<(), rutter_tools::Halted> {
    journal.swap_state(key, journal.state(key).version, value).map(drop)
}
