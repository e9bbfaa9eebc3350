//! What a service Host does at its start: it goes on with the turns that the last Host left.

use std::sync::Arc;

use rutter_core::{Fact, Interruption, Seq, SessionId, Status, TurnOptions};
use rutter_protocol::{Caller, Code, RpcError};
use rutter_store::Filter;

use crate::host::Host;

/// A turn that kills its Host every time must not do so for ever.
const MAX_CRASHES: usize = 3;
const RECENT_EVENTS: Seq = 64;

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

    async fn resume_unasked(self: &Arc<Self>, id: &SessionId) -> Result<(), RpcError> {
        let _admitted = self.admit_request(Some("turn/resume")).await;
        let slot = self.slot(id);
        let mut desk = slot.open().await?;
        let cut_off = desk.journal.read(|session| {
            let turn = session.turn.as_ref()?;
            // A turn that spent its budget waits for a person.
            matches!(turn.interrupted?, Interruption::Crash | Interruption::Shutdown)
                .then(|| turn.started.max(session.seq.saturating_sub(RECENT_EVENTS)))
        });
        let Some(recent) = cut_off else { return Ok(()) };
        if self.crashes_after(id, recent).await? > MAX_CRASHES {
            return Err(
                Code::PARKED.because(format!("its Host keeps dying; `rutter resume {id}` tries again"))
            );
        }
        let caller = Caller { env: self.own_env(), ..Caller::default() };
        self.start_next_run(&mut desk, TurnOptions::default(), caller).await.map(drop)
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
