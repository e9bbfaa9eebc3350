//! One lease, as its worker knows it: until when it surely holds, and whether it is lost.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::SessionId;
use rutter_host::Tenure;
use rutter_store::StoreError;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::store::{FleetStore, Rights};

/// A lease that has lasted this long shows that its session does not kill workers.
const PROOF_OF_HEALTH: Duration = Duration::from_mins(1);

pub(super) struct Hold {
    pub(super) tenant: String,
    pub(super) session: SessionId,
    pub(super) token: i64,
    pub(super) store: Arc<FleetStore>,
    pub(super) is_errand: bool,
    /// Of the leases before it, in a row.
    pub(super) failures: i32,
    /// Whether it takes up the worker's capacity and the tenant's quota.
    pub(super) is_counted: AtomicBool,
    pub(super) is_watched: watch::Sender<bool>,
    /// A request may be waiting.
    pub(super) mail: Notify,
    pub(super) lost: CancellationToken,
    pub(super) taken: Instant,
    term: Duration,
    /// When the last renewal was sent, which is no later than the database counts from.
    renewed: watch::Sender<Instant>,
}

impl Hold {
    pub(super) fn new(backend: Backend, row: &Row, asked: Instant, term: Duration) -> Option<Self> {
        let (tenant, token, is_errand): (String, _, bool) =
            (row.get("tenant"), row.get("token"), row.get("errand"));
        let session: SessionId = row.get::<_, &str>("session").parse().ok()?;
        Some(Self {
            store: FleetStore::new(backend, &tenant, Rights::Lease { session: session.clone(), token }),
            tenant,
            session,
            token,
            is_errand,
            failures: row.get("failures"),
            is_counted: AtomicBool::new(!is_errand),
            is_watched: watch::Sender::new(row.get("is_watched")),
            mail: Notify::new(),
            lost: CancellationToken::new(),
            taken: Instant::now(),
            term,
            renewed: watch::Sender::new(asked),
        })
    }

    pub(super) fn renewed(&self, asked: Instant, is_watched: bool) {
        self.renewed.send_replace(asked);
        self.is_watched.send_if_modified(|was| std::mem::replace(was, is_watched) != is_watched);
    }

    pub(super) fn has_lasted(&self) -> bool {
        self.taken.elapsed() > PROOF_OF_HEALTH
    }

    /// The rest of the term is for one more try at renewing, and then for killing the sandbox.
    fn is_sure_until(&self, renewed: Instant) -> Instant {
        renewed + self.term.mul_f32(0.7)
    }

    /// Resolves when the lease is lost, or may be because the database has not answered.
    pub(super) async fn lapse(&self) {
        while self.confirm().await {
            let deadline = self.is_sure_until(*self.renewed.borrow());
            self.lost.run_until_cancelled(sleep_until(deadline)).await;
        }
    }
}

#[async_trait]
impl Tenure for Hold {
    async fn confirm(&self) -> bool {
        let mut renewed = self.renewed.subscribe();
        let fresh = async { renewed.wait_for(|at| Instant::now() < self.is_sure_until(*at)).await.is_ok() };
        if self.lost.run_until_cancelled(timeout(self.term / 4, fresh)).await != Some(Ok(true)) {
            self.lost.cancel();
        }
        !self.lost.is_cancelled()
    }

    fn lose(&self) {
        self.lost.cancel();
    }

    async fn check_quota(&self) -> Result<(), StoreError> {
        self.store.check_quota().await
    }

    fn is_over_quota(&self) -> bool {
        self.store.over_quota().is_some()
    }
}
