//! Claiming the firings that are due, and starting their turns.

use std::sync::Arc;

use futures_util::FutureExt;
use rutter_core::{Input, Session, SessionId, TurnOptions, Wakeup, WakeupChange};
use rutter_protocol::{Caller, RpcError, new_input_id};
use rutter_runtime::Journal;

use super::times::{self, TimeError};
use crate::errors::About;
use crate::host::{Host, now};
use crate::slot::Slot;

/// A schedule whose last firing is stuck looks again no sooner than this, so that its log grows slowly.
const STUCK_PAUSE_MS: u64 = 60_000;

impl Host {
    /// Fires those of the session's schedules that are due. Whoever owns the session may call it at any time.
    pub(crate) async fn fire_due(self: &Arc<Self>, id: &SessionId) -> Result<(), RpcError> {
        let slot = self.slot(id);
        let desk = slot.open().await?;
        let (journal, now) = (&desk.journal, now());
        let armed: Vec<Wakeup> = journal
            .read(|session| session.wakeups.armed().filter(|_| session.away.is_none()).cloned().collect());
        for Wakeup { id: wakeup, trigger, due, .. } in armed {
            let Some(due) = due.filter(|due| *due <= now) else { continue };
            let is_stuck = journal.read(|session| {
                !session.is_running() && session.firings(&wakeup).any(|unsent| unsent.message.queued)
            });
            let firing = wakeup.firing(&due.to_be_bytes());
            // Its zone may be unknown on this machine, and a log from elsewhere may have used up its id.
            let next = match journal.read(|session| session.inputs.contains_key(&firing)) {
                true => Err(TimeError::Past),
                false => times::next(&trigger, due, if is_stuck { now + STUCK_PAUSE_MS } else { now }),
            };
            let (input, change) = match next {
                Ok(next) => (firing, WakeupChange::Fire { wakeup, next }),
                Err(error) => {
                    journal.stall(&format!("schedule {wakeup} is paused: {error}")).await;
                    (new_input_id(), WakeupChange::Pause { wakeup })
                }
            };
            journal.deliver(&input, &Input::Wakeup(change)).await.about(id)?;
        }
        drop(desk);
        self.start_firing(&slot).boxed().await
    }

    /// Starts the turn that a firing waits for, if nothing but a start is missing. If that fails, the firing
    /// goes on waiting, and the log says why, once.
    pub(super) async fn start_firing(self: &Arc<Self>, slot: &Arc<Slot>) -> Result<(), RpcError> {
        let mut desk = slot.open().await?;
        let journal = desk.journal.clone();
        let is_wanted = |session: &Session| {
            session.check_free().is_ok()
                && (session.waiting_firing().is_some() || session.wakeups.driving.is_some())
        };
        if self.stopping.is_cancelled() || !journal.read(is_wanted) {
            return Ok(());
        }
        let started = if journal.read(|session| session.turn.is_none()) {
            let caller = self.firing_caller(&journal);
            self.start_next_run(&mut desk, TurnOptions::default(), caller).boxed().await.map(drop)
        } else if self.lease().is_none() {
            drop(desk);
            self.resume_unasked(&slot.place.id).boxed().await
        } else {
            // A worker resumes whatever was cut off.
            Ok(())
        };
        if let Err(error) = started
            && journal.read(|session| session.wakeups.stalled.as_ref() != Some(&error.message))
        {
            tracing::warn!("session {} cannot wake: {error}", slot.place.id);
            journal.stall(&error.message).await;
        }
        Ok(())
    }

    /// A firing has the Host's own environment, and never that of whoever spoke last.
    pub(crate) fn firing_caller(&self, journal: &Journal) -> Caller {
        let directory = journal.read(|session| session.summary().workspace);
        Caller { directory, env: self.own_env(), ..Caller::default() }
    }
}
