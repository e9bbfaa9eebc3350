//! A tenant's sessions, as seen from a process that does not own them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rutter_core::{Digest, SessionId};
use rutter_host::{Fleet, Grants, News};
use rutter_protocol::{Code, Method, ResumeTurn, RpcError, StartTask, StartTurn, Submit, new_input_id};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Row;

use tokio_util::sync::CancellationToken;

use crate::backend::{Backend, Error, channel};
use crate::monitor::METRICS;

/// Long enough for a cluster to add a machine and start a worker on it.
const ASK_PATIENCE: Duration = Duration::from_mins(10);
/// In case a notification is lost with no sign of it.
const SAFETY_POLL: Duration = Duration::from_secs(10);
/// How long a request waits for room before a worker answers it with no room to run a turn.
const ERRAND_AFTER: Duration = Duration::from_millis(500);
/// The same, for one that starts a turn: taking that in early saves nothing but the sender's doubt.
const TURN_ERRAND_AFTER: Duration = Duration::from_secs(30);
const WATCH_TERM: Duration = Duration::from_mins(1);

const WITHDRAW: &str = "DELETE FROM requests WHERE key = $1 AND begun_by IS NULL RETURNING id";

pub(crate) type Reply = Result<Value, RpcError>;

struct Remote {
    backend: Backend,
    tenant: String,
}

pub fn fleet(backend: Backend, tenant: &str) -> Arc<dyn Fleet> {
    Arc::new(Remote { backend, tenant: tenant.to_owned() })
}

pub(crate) fn starts_a_turn(method: &str) -> bool {
    [StartTurn::NAME, Submit::NAME, ResumeTurn::NAME, StartTask::NAME].contains(&method)
}

impl Remote {
    async fn post(
        &self,
        key: &str,
        session: &SessionId,
        method: &str,
        params: Value,
    ) -> Result<(), RpcError> {
        let patience = if starts_a_turn(method) { TURN_ERRAND_AFTER } else { ERRAND_AFTER };
        let posted = self
            .backend
            .query(
                "SELECT WHERE post_request($1, $2, $3, $4, $5, $6)",
                &[
                    &key,
                    &self.tenant,
                    &session.as_str(),
                    &method,
                    &params.to_string(),
                    &patience.as_secs_f64(),
                ],
            )
            .await?;
        if posted.is_empty() {
            return Err(Code::BUSY.because("too many requests are waiting for a worker; try again later"));
        }
        METRICS.requests_forwarded.inc();
        Ok(())
    }

    async fn reply_to(&self, key: &str) -> Result<Option<Reply>, Error> {
        let rows = self
            .backend
            .query("SELECT reply FROM requests WHERE key = $1 AND reply IS NOT NULL", &[&key])
            .await?;
        let read = |row: &Row| {
            serde_json::from_str(row.get(0)).unwrap_or_else(|error| Err(Code::INTERNAL.because(error)))
        };
        Ok(rows.first().map(read))
    }

    /// Withdraws the request if no worker has begun on it, and says what became of it.
    async fn give_up(&self, key: &str, session: &SessionId) -> RpcError {
        let minutes = ASK_PATIENCE.as_secs() / 60;
        Code::STORAGE.because(match self.backend.query(WITHDRAW, &[&key]).await {
            Ok(withdrawn) if !withdrawn.is_empty() => format!(
                "no worker took the request in {minutes} minutes, so it was withdrawn and nothing was done; \
                 ask the fleet's operator whether workers are running"
            ),
            _ => format!(
                "no reply came in {minutes} minutes, and the request may yet be carried out; \
                 see `rutter log {session}` before you repeat it"
            ),
        })
    }
}

#[async_trait]
impl Fleet for Remote {
    fn tenant(&self) -> &str {
        &self.tenant
    }

    async fn tell(&self, session: &SessionId, method: &str, params: Value) -> Result<(), RpcError> {
        self.post(&request_key(), session, method, params).await
    }

    async fn ask(&self, session: &SessionId, method: &str, params: Value) -> Reply {
        let key = request_key();
        let mut answered = self.backend.listen(&key).await;
        let is_persons_turn = starts_a_turn(method) && method != StartTask::NAME;
        let mut withdrawal = Withdrawal(is_persons_turn.then(|| (self.backend.clone(), key.clone())));
        self.post(&key, session, method, params).await?;
        let deadline = Instant::now() + ASK_PATIENCE;
        while Instant::now() < deadline {
            timeout_at(deadline.min(Instant::now() + SAFETY_POLL), answered.next()).await.ok();
            // The request outlasts the database's absence, so the wait does too.
            if let Ok(Some(reply)) = self.reply_to(&key).await {
                withdrawal.0 = None;
                return reply;
            }
        }
        Err(self.give_up(&key, session).await)
    }

    async fn is_awake(&self, session: &SessionId) -> Result<bool, RpcError> {
        let statement = "SELECT FROM leases WHERE tenant = $1 AND session = $2
            AND (worker IS NOT NULL OR due_at <= now() OR failures > 0)";
        Ok(!self.backend.query(statement, &[&self.tenant, &session.as_str()]).await?.is_empty())
    }

    async fn news(&self, session: &SessionId, watching: bool) -> BoxStream<'static, News> {
        let payloads = self.backend.listen(&channel(&self.tenant, session)).await;
        let left = CancellationToken::new();
        if watching {
            let (backend, tenant) = (self.backend.clone(), self.tenant.clone());
            let watcher = Watcher { backend, tenant, session: session.clone(), key: request_key() };
            watcher.stay(WATCH_TERM).await;
            tokio::spawn(watcher.stay_until(left.clone()));
        }
        let present = left.drop_guard();
        let news = payloads.filter_map(move |payload| {
            let _held_by_the_stream = &present;
            let news = payload.and_then(|payload| serde_json::from_str(&payload).ok()).unwrap_or(News::Moved);
            std::future::ready((watching || !matches!(news, News::Deltas { .. })).then_some(news))
        });
        news.boxed()
    }

    async fn image(&self, session: &SessionId) -> Result<Option<Digest>, RpcError> {
        let statement = "SELECT image FROM sessions WHERE tenant = $1 AND id = $2 AND image IS NOT NULL";
        let rows = self.backend.query(statement, &[&self.tenant, &session.as_str()]).await?;
        rows.first().map(|row| thirty_two_bytes(row).map(Digest)).transpose()
    }

    async fn key(&self) -> Result<[u8; 32], RpcError> {
        let rows = self.backend.query("SELECT key FROM tenants WHERE name = $1", &[&self.tenant]).await?;
        thirty_two_bytes(rows.first().ok_or_else(|| Code::NOT_FOUND.because("the tenant is gone"))?)
    }

    fn grants(&self) -> Arc<dyn Grants> {
        crate::grants::of(self.backend.clone(), &self.tenant)
    }
}

/// It also names the channel on which the reply is announced.
fn request_key() -> String {
    format!("r_{:.32}", Digest::of(new_input_id().as_str().as_bytes()))
}

fn thirty_two_bytes(row: &Row) -> Result<[u8; 32], RpcError> {
    let damaged = |_| Code::DAMAGED.because("the database holds a digest or a key of the wrong length");
    row.get::<_, &[u8]>(0).try_into().map_err(damaged)
}

/// A turn whose sender has stopped waiting for a worker must not run unseen.
struct Withdrawal(Option<(Backend, String)>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        if let Some((backend, key)) = self.0.take() {
            tokio::spawn(async move { backend.query(WITHDRAW, &[&key]).await.ok() });
        }
    }
}

/// A person who watches a session. Its owner is told when one comes and goes.
struct Watcher {
    backend: Backend,
    tenant: String,
    session: SessionId,
    key: String,
}

impl Watcher {
    async fn stay(&self, term: Duration) {
        let statement = "WITH stay AS (
                INSERT INTO watchers VALUES ($1, $2, $3, now() + make_interval(secs => $4))
                ON CONFLICT (tenant, session, key) DO UPDATE SET until = excluded.until
            )
            SELECT pg_notify('leases', 'watch ' || token) FROM leases
            WHERE tenant = $1 AND session = $2 AND token IS NOT NULL";
        let Self { backend, tenant, session, key } = self;
        if let Err(error) =
            backend.query(statement, &[tenant, &session.as_str(), key, &term.as_secs_f64()]).await
        {
            tracing::warn!("cannot note who watches session {session}: {error}");
        }
    }

    async fn stay_until(self, left: CancellationToken) {
        while timeout(WATCH_TERM / 3, left.cancelled()).await.is_err() {
            self.stay(WATCH_TERM).await;
        }
        self.stay(Duration::ZERO).await;
    }
}
