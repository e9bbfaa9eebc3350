//! What a service Host does at its start: it goes on with the turns that the last Host left.

use std::sync::Arc;

use rutter_core::{Fact, Interruption, Seq, Session, SessionId, Status, TurnOptions};
use rutter_protocol::{Caller, Code, RpcError};
use rutter_store::Filter;

use crate::host::Host;
use crate::slot::Desk;

/// A turn that kills its Host every time must not do so for ever: this many crashes, in this many events.
const CRASHES: (usize, Seq) = (3, 64);
/// A worker also dies for the sake of other sessions, and of its machine.
const FLEET_CRASHES: (usize, Seq) = (8, 160);

/// Where the turn started, if its Host's end interrupted it. One that spent its budget waits for a person.
fn cut_off_turn(session: &Session) -> Option<Seq> {
    let turn = session.turn.as_ref()?;
    matches!(turn.interrupted?, Interruption::Crash | Interruption::Shutdown).then_some(turn.started)
}

impl Host {
    pub(crate) async fn resume_interrupted(self: Arc<Self>) {
        // A task is resumed by its supervisor.
        let filter = Filter {
            status: Some(Status::Interrupted),
            hide_archived: true,
            hide_tasks: true,
            ..Filter::default()
        };
        let sessions = self.store.list(filter).await.inspect_err(|error| tracing::error!("{error}"));
        for (id, _) in sessions.unwrap_or_default() {
            if !self.stopping.is_cancelled()
                && let Err(error) = self.resume_unasked(&id).await
            {
                tracing::warn!("session {id} is not resumed: {error}");
            }
        }
    }

    pub(crate) async fn resume_unasked(self: &Arc<Self>, id: &SessionId) -> Result<(), RpcError> {
        let _admitted = self.admit_request(Some("turn/resume")).await;
        let slot = self.slot(id);
        let mut desk = slot.open().await?;
        if desk.journal.read(cut_off_turn).is_some() { self.go_on_unasked(&mut desk).await } else { Ok(()) }
    }

    /// Starts the session's next run, for nobody.
    pub(crate) async fn go_on_unasked(self: &Arc<Self>, desk: &mut Desk<'_>) -> Result<(), RpcError> {
        self.check_crashes(desk).await?;
        let caller = Caller { env: self.own_env(), ..Caller::default() };
        self.start_next_run(desk, TurnOptions::default(), caller).await.map(drop)
    }

    /// Refuses a turn that has been cut off too often of late.
    pub(crate) async fn check_crashes(&self, desk: &Desk<'_>) -> Result<(), RpcError> {
        let (most, window) = if self.lease().is_some() { FLEET_CRASHES } else { CRASHES };
        let since = |session: &Session| Some(cut_off_turn(session)?.max(session.seq.saturating_sub(window)));
        let (id, Some(since)) = (&desk.slot.place.id, desk.journal.read(since)) else { return Ok(()) };
        if self.crashes_after(id, since).await? > most {
            return Err(
                Code::PARKED.because(format!("its Host keeps dying; `rutter resume {id}` tries again"))
            );
        }
        Ok(())
    }

    async fn crashes_after(&self, id: &SessionId, seq: Seq) -> Result<usize, RpcError> {
        let (mut crashes, mut next) = (0, Some(seq));
        while let Some(after) = next {
            let page = self.events(id, after).await?;
            let crash = Fact::RunInterrupted { cause: Interruption::Crash };
            crashes += page.events.iter().filter(|event| event.fact == crash).count();
            next = page.after;
        }
        Ok(crashes)
    }
}
