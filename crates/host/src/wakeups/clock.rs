//! A local Host's timers. On a fleet, the queue of leases does this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_core::{Millis, SessionId, Status, Summary};
use rutter_protocol::RpcError;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::hooks::Hooks;
use crate::host::{Host, now};
use crate::web::Ports;

/// A timer stands still while the machine sleeps, so the wall clock is read this often.
const GLANCE_MS: u64 = 1000;
/// The list is read this often unasked, as a session may be deleted or moved. A failure waits as long.
const REVIEW_MS: u64 = 30_000;

#[derive(Default)]
pub(crate) struct Alarms {
    pub(super) hooks: Hooks,
    pub(super) changed: Notify,
    /// Whether the Host is known to have nothing to wait for. Wake-ups keep it from going idle, but not from
    /// giving way to a newer Host, which takes them over.
    pub(crate) none: watch::Sender<bool>,
}

impl Host {
    pub(crate) async fn keep_time(self: Arc<Self>) {
        let (mut retries, mut is_first) = (HashMap::new(), true);
        while !self.stopping.is_cancelled() {
            let began = now();
            let next = self.review(&mut retries, std::mem::take(&mut is_first)).await;
            let next = next.inspect_err(|error| tracing::error!("cannot list the schedules: {error}"));
            let until = next.ok().flatten().unwrap_or(Millis::MAX).min(began + REVIEW_MS);
            // It also leaves when the clock is set back.
            while (began..until).contains(&now()) {
                let glance = Duration::from_millis(until.saturating_sub(now()).min(GLANCE_MS));
                if timeout(glance, self.alarms.changed.notified()).await.is_ok() {
                    break;
                }
            }
        }
    }

    /// Fires what is due, and at first also what the last Host left. Returns when to look again.
    async fn review(
        self: &Arc<Self>,
        retries: &mut HashMap<SessionId, Millis>,
        is_first: bool,
    ) -> Result<Option<Millis>, RpcError> {
        let mut sessions = self.sleepers().await?;
        sessions.retain(|(_, summary)| summary.damage.is_none());
        let listens = !sessions.is_empty() && Ports::load(&self.root).hooks.is_some();
        if !listens {
            self.alarms.hooks.stop_listening().await;
        } else if let Err(error) = self.listen_for_hooks().await {
            tracing::error!("{error}");
        }
        let none = !listens && sessions.iter().all(|(_, summary)| summary.wake_at.is_none());
        self.alarms.none.send_if_modified(|old| std::mem::replace(old, none) != none);

        let now = now();
        retries.retain(|_, at| (now + 1..=now + REVIEW_MS).contains(at));
        let time_of = |(id, summary): &(SessionId, Summary)| {
            let was_left = is_first && summary.status != Status::Idle;
            retries.get(id).copied().or(if was_left { Some(now) } else { summary.wake_at })
        };
        let next = sessions.iter().filter_map(time_of).min();
        let due = sessions.iter().filter(|session| time_of(session).is_some_and(|at| at <= now));
        for (id, fired) in join_all(due.map(|(id, _)| self.fire_admitted(id.clone()))).await {
            if let Err(error) = fired {
                tracing::error!("session {id} cannot wake: {error}");
                retries.insert(id, now + REVIEW_MS);
            }
        }
        Ok(next)
    }

    async fn fire_admitted(self: &Arc<Self>, id: SessionId) -> (SessionId, Result<(), RpcError>) {
        let (_in_use, _admitted) = (self.in_use(), self.admit_request(Some("wakeup/fire")).await);
        let fired = self.fire_due(&id).await;
        (id, fired)
    }
}
