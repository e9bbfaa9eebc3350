//! One lease from its claim to its release.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rutter_core::text;
use rutter_host::{Activity, Leased, News, Next, Terms};
use rutter_protocol::{Code, RpcError};
use tokio_util::task::AbortOnDropHandle;

use super::Worker;
use super::hold::Hold;
use super::mailbox::Mailbox;
use super::relay::{MAX_PIECE_BYTES, publish, relay};
use crate::backend::channel;
use crate::monitor::METRICS;
use crate::remote;

/// After this many failed leases in a row, those who wait for the session are told why.
const FAILURES_TOLD: i32 = 8;

impl Worker {
    pub(super) async fn occupy(self: Arc<Self>, hold: Arc<Hold>) {
        METRICS.leases_held.inc();
        // In a task of its own, so that a panic ends no more than the lease.
        if tokio::spawn(self.clone().host(hold.clone())).await.is_err() {
            self.release(&hold, None).await;
        }
        METRICS.leases_held.dec();
        self.holds.lock().remove(&hold.token);
        self.look.notify_one();
    }

    async fn host(self: Arc<Self>, hold: Arc<Hold>) {
        let session = Arc::new(self.workshop.host(Terms {
            session: hold.session.clone(),
            fleet: remote::fleet(self.backend.clone(), &hold.tenant),
            store: hold.store.clone().as_store(),
            tenure: hold.clone(),
            is_errand: hold.is_errand,
        }));
        let news = channel(&hold.tenant, &hold.session);
        let relay = relay(self.backend.clone(), news, session.feed(), hold.is_watched.subscribe());
        let _relay = AbortOnDropHandle::new(tokio::spawn(relay));
        let guard = AbortOnDropHandle::new(tokio::spawn(self.clone().guard(hold.clone(), session.clone())));

        let mut mailbox = Mailbox::new(self.backend.clone(), hold.clone(), session.clone());
        let tended = self.tend(&hold, &session, &mut mailbox).await;
        if tended.is_err() {
            session.pause();
        }
        // A request is never abandoned half-way: it may be in a commit.
        while !mailbox.is_quiet() {
            mailbox.next_answered().await.ok();
        }
        let next = tended.and(session.close().await);
        let name = format!("session {}/{}", hold.tenant, hold.session);
        match &next {
            _ if hold.lost.is_cancelled() => {
                METRICS.leases_lost.inc();
                tracing::warn!("lost the lease of {name}");
            }
            Err(error) => {
                tracing::warn!("{name} is given back: {error}");
                if hold.failures >= FAILURES_TOLD {
                    self.tell_halted(&hold, &error.message).await;
                }
            }
            Ok(Next { goes_on: false, .. }) => {
                if let Err(error) = hold.store.settle(&hold.session).await {
                    tracing::warn!("cannot settle {name}: {error}");
                }
            }
            Ok(_) => {}
        }
        drop(guard);
        tokio::join!(self.release(&hold, next.ok()), session.clear());
    }

    /// Acts on the session from outside, whatever it is in the middle of.
    async fn guard(self: Arc<Self>, hold: Arc<Hold>, session: Arc<Leased>) {
        let drain = async {
            self.draining.cancelled().await;
            session.pause();
            hold.mail.notify_one();
            self.interrupting.cancelled().await;
            session.interrupt();
        };
        let fence = async {
            hold.lapse().await;
            session.kill().await;
        };
        tokio::join!(drain, fence);
    }

    /// Returns when the session has nothing more to do here.
    async fn tend(&self, hold: &Hold, session: &Leased, mailbox: &mut Mailbox) -> Result<(), RpcError> {
        let mut has_mail = true;
        while !hold.lost.is_cancelled() {
            // While it drains, a running turn can still be cancelled.
            while has_mail {
                has_mail = mailbox.begin_next().await?;
            }
            let activity = session.advance().await?;
            if let Some(why) = session.take_obstacle() {
                self.tell_halted(hold, &why).await;
            }
            self.count(hold, activity != Activity::Supervising && !hold.is_errand).await?;
            if activity == Activity::Idle && mailbox.is_quiet() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = hold.lost.cancelled() => {}
                answered = mailbox.next_answered(), if !mailbox.is_quiet() => answered?,
                () = hold.mail.notified() => has_mail = true,
                () = session.changed() => {}
            }
        }
        Err(Code::STORAGE.because("the lease is lost"))
    }

    async fn count(&self, hold: &Hold, is_counted: bool) -> Result<(), RpcError> {
        if hold.is_counted.swap(is_counted, Ordering::Relaxed) != is_counted {
            let statement =
                "UPDATE leases SET counted = $2 WHERE token = $1 RETURNING pg_notify('leases', 'queue')";
            self.backend.query(statement, &[&hold.token, &is_counted]).await?;
        }
        Ok(())
    }

    async fn tell_halted(&self, hold: &Hold, why: &str) {
        let halted = News::Halted(text::head(why, MAX_PIECE_BYTES).to_owned());
        publish(&self.backend, &channel(&hold.tenant, &hold.session), &[halted]).await;
    }

    /// With no `next` it has failed, and is tried again after a wait.
    async fn release(&self, hold: &Hold, next: Option<Next>) {
        let Next { goes_on, wake_at } = next.unwrap_or_default();
        let wake_at = wake_at.and_then(|at| i64::try_from(at).ok());
        let statement = "SELECT release_lease($1, $2, $3, $4)";
        if let Err(error) =
            self.backend.query(statement, &[&hold.token, &goes_on, &next.is_none(), &wake_at]).await
        {
            tracing::warn!("the lease of session {} is left to run out: {error}", hold.session);
        }
    }
}
