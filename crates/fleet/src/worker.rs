//! A worker: it takes sessions from the queue, keeps their leases, and hands them on when it must leave.

mod hold;
mod mailbox;
mod relay;
mod tenancy;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rutter_core::Env;
use rutter_host::{ServeError, Workshop};
use rutter_protocol::{RpcError, StateRoot};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::hold::Hold;
use crate::backend::{self, Backend};
use crate::monitor::METRICS;

/// The longest that a worker goes without looking at the queue.
const SAFETY_POLL: Duration = Duration::from_secs(5);
/// Beyond its capacity.
const MAX_ERRANDS: usize = 4;
/// How long runs get to end once they have been interrupted.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(15);
const SWEEP_EVERY: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Root(#[from] ServeError),
    #[error(transparent)]
    Backend(#[from] backend::Error),
    #[error(transparent)]
    Unfit(#[from] RpcError),
    #[error(
        "this fleet's workers have their State Root at {theirs}, and this one has it at {ours}. \
         Paths are in sessions' logs, so set RUTTER_HOME to {theirs}"
    )]
    Elsewhere { theirs: String, ours: String },
}

#[derive(Clone, Copy)]
pub struct Options {
    /// How many sessions it runs at once.
    pub capacity: usize,
    /// How long a lease lasts unless it is renewed.
    pub term: Duration,
    /// How long a draining worker lets steps finish.
    pub drain: Duration,
}

pub struct Worker {
    backend: Backend,
    workshop: Workshop,
    options: Options,
    name: String,
    /// By token, until the session's folder is gone.
    holds: Mutex<HashMap<i64, Arc<Hold>>>,
    /// There may be a session to take, or room for one.
    look: Notify,
    renew_now: Notify,
    draining: CancellationToken,
    /// Draining has taken too long.
    interrupting: CancellationToken,
}

impl Worker {
    /// It is refused unless it could run a turn.
    pub async fn start(
        backend: Backend,
        root: StateRoot,
        env: &Env,
        options: Options,
        draining: CancellationToken,
    ) -> Result<Arc<Self>, Error> {
        let workshop = Workshop::open(root)?;
        workshop.check(env).await?;
        let ours = workshop.path().display().to_string();
        let statement = "INSERT INTO worker_root (path) VALUES ($1)
            ON CONFLICT (single) DO UPDATE SET single = true RETURNING path";
        let paths = backend.query(statement, &[&ours]).await?;
        if let Some(theirs) = paths.iter().map(|row| row.get::<_, String>(0)).find(|path| *path != ours) {
            return Err(Error::Elsewhere { theirs, ours });
        }
        let name = format!("{}/{}", env.get("HOSTNAME").unwrap_or("localhost"), std::process::id());
        let (holds, look, renew_now, interrupting) = Default::default();
        Ok(Arc::new(Self {
            backend,
            workshop,
            options,
            name,
            holds,
            look,
            renew_now,
            draining,
            interrupting,
        }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Serves until it has drained.
    pub async fn serve(self: Arc<Self>) {
        let (notices, tenancies) = (self.backend.listen("leases").await, TaskTracker::new());
        let work = async {
            let claim = self.claim_all(&tenancies);
            // A claim that is under way is seen through, unless the database is away.
            let overdue = async {
                self.draining.cancelled().await;
                sleep(SAFETY_POLL).await;
            };
            tokio::select! { () = claim => {}, () = overdue => {} }
            tracing::info!("draining {} sessions", tenancies.len());
            tenancies.close();
            if timeout(self.options.drain, tenancies.wait()).await.is_err() {
                self.interrupting.cancel();
                timeout(INTERRUPT_PATIENCE, tenancies.wait()).await.ok();
            }
        };
        tokio::select! {
            () = work => {}
            () = self.hear(notices) => {}
            never = self.renew_all() => match never {},
            never = self.sweep() => match never {},
        }
    }

    async fn hear(&self, mut notices: BoxStream<'static, Option<String>>) {
        while let Some(notice) = notices.next().await {
            let holds = self.holds.lock();
            let Some(notice) = notice else {
                holds.values().for_each(|hold| hold.mail.notify_one());
                self.renew_now.notify_one();
                self.look.notify_one();
                continue;
            };
            let Some((kind, token)) = notice.split_once(' ') else {
                self.look.notify_one();
                continue;
            };
            match token.parse().ok().and_then(|token: i64| holds.get(&token)) {
                Some(hold) if kind == "mail" => hold.mail.notify_one(),
                Some(_) => self.renew_now.notify_one(),
                None => {}
            }
        }
    }

    async fn claim_all(self: &Arc<Self>, tenancies: &TaskTracker) {
        while !self.draining.is_cancelled() {
            let wait = match self.claim().await {
                Ok(Some(hold)) => {
                    self.holds.lock().insert(hold.token, hold.clone());
                    tenancies.spawn(self.clone().occupy(hold));
                    continue;
                }
                Ok(None) => self.expire().await,
                Err(error) => Err(error),
            };
            let wait = wait.inspect_err(|error| tracing::warn!("cannot look at the queue: {error}"));
            let wait = wait.unwrap_or(SAFETY_POLL).min(SAFETY_POLL).min(self.options.term / 2);
            self.draining.run_until_cancelled(timeout(wait, self.look.notified())).await;
        }
    }

    async fn claim(&self) -> Result<Option<Arc<Hold>>, backend::Error> {
        let holds = Vec::from_iter(self.holds.lock().values().cloned());
        let running = holds.iter().filter(|hold| hold.is_counted.load(Ordering::Relaxed)).count();
        let errands = holds.iter().filter(|hold| hold.is_errand).count();
        let busy = Vec::from_iter(holds.iter().map(|hold| format!("{}/{}", hold.tenant, hold.session)));
        let (asked, term) = (Instant::now(), self.options.term);
        let rows = self
            .backend
            .query(
                "SELECT tenant, session, token, errand, failures, is_watched(taken)
             FROM claim_lease($1, $2, $3, $4, $5) AS taken",
                &[
                    &self.name,
                    &term.as_secs_f64(),
                    &(running < self.options.capacity),
                    &(errands < MAX_ERRANDS),
                    &busy,
                ],
            )
            .await?;
        Ok(rows.first().and_then(|row| Hold::new(self.backend.clone(), row, asked, term)).map(Arc::new))
    }

    /// Queues what dead workers held, and says how long it is until something else is due.
    async fn expire(&self) -> Result<Duration, backend::Error> {
        // What fell due since the last claim is looked for too.
        let statement = "SELECT expire_leases(), extract(epoch FROM least(
                (SELECT min(due_at) FROM leases WHERE due_at > now() - interval '50 milliseconds'),
                (SELECT min(errand_at) FROM requests WHERE reply IS NULL AND errand_at > now() - interval '50 milliseconds'),
                now() + interval '1 minute'
            ) - now())::float8";
        let rows = self.backend.query(statement, &[]).await?;
        let (expired, seconds) =
            rows.first().map_or((0, 0.0), |row| (row.get::<_, i64>(0), row.get::<_, f64>(1)));
        METRICS.leases_taken_over.inc_by(expired.unsigned_abs());
        Ok(Duration::from_secs_f64(seconds.max(0.025)))
    }

    async fn renew_all(&self) -> Infallible {
        loop {
            let next = Instant::now() + self.options.term / 5;
            // One that hangs on a dead connection must not keep the next from being tried.
            match timeout(self.options.term / 2, self.renew()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!("cannot renew leases: {error}"),
                Err(_) => tracing::warn!("cannot renew leases: the database does not answer"),
            }
            tokio::time::timeout_at(next, self.renew_now.notified()).await.ok();
        }
    }

    async fn renew(&self) -> Result<(), backend::Error> {
        let holds = Vec::from_iter(self.holds.lock().values().cloned());
        if holds.is_empty() {
            return Ok(());
        }
        let tokens = Vec::from_iter(holds.iter().map(|hold| hold.token));
        let counted = Vec::from_iter(holds.iter().map(|hold| hold.is_counted.load(Ordering::Relaxed)));
        let healthy = Vec::from_iter(holds.iter().map(|hold| hold.has_lasted()));
        let statement = "WITH renewed AS (
                UPDATE leases SET due_at = now() + term, counted = held.counted,
                    failures = CASE WHEN healthy THEN 0 ELSE failures END
                FROM unnest($1::bigint[], $2::boolean[], $3::boolean[]) AS held (token, counted, healthy)
                WHERE leases.token = held.token
                RETURNING leases.token, is_watched(leases)
            )
            SELECT * FROM renewed";
        let asked = Instant::now();
        let rows = self.backend.query(statement, &[&tokens, &counted, &healthy]).await?;
        let watched: HashMap<i64, bool> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        for hold in holds {
            match watched.get(&hold.token) {
                Some(is_watched) => hold.renewed(asked, *is_watched),
                None => hold.lost.cancel(),
            }
        }
        Ok(())
    }

    /// Removes replies that nobody can be waiting for, and watchers who have gone.
    async fn sweep(&self) -> Infallible {
        let statement = "WITH gone AS (DELETE FROM watchers WHERE until < now())
            DELETE FROM requests WHERE reply IS NOT NULL AND answered_at < now() - interval '10 minutes'";
        loop {
            if let Err(error) = self.backend.query(statement, &[]).await {
                tracing::warn!("cannot sweep the mailbox: {error}");
            }
            sleep(SWEEP_EVERY).await;
        }
    }
}
