//! The owner's end of a session's mailbox.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use rutter_host::Leased;
use rutter_protocol::*;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::hold::Hold;
use crate::backend::Backend;
use crate::monitor::METRICS;
use crate::remote::{Reply, starts_a_turn};

/// How long a request holds up the next. By then it has its place in line for the session's desk.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_AT_ONCE: usize = 32;
/// A request that ends its lease every time must not do so for ever.
const MAX_TRIES: i32 = 6;
/// These bear repeating, as do those with an input id.
const REPEATABLE: &[&str] = &[
    GetState::NAME,
    GetContext::NAME,
    GetChanges::NAME,
    ListTurns::NAME,
    ListJobs::NAME,
    ReadJob::NAME,
    ListModels::NAME,
    ListCommands::NAME,
    ExpandCommand::NAME,
    Preview::NAME,
    StartTask::NAME,
    TendTask::NAME,
    PauseTask::NAME,
    SaveTask::NAME,
];

pub(super) struct Mailbox {
    owner: Owner,
    /// The last request that was begun.
    last: i64,
    answering: JoinSet<Result<(), RpcError>>,
}

#[derive(Clone)]
struct Owner {
    backend: Backend,
    hold: Arc<Hold>,
    session: Arc<Leased>,
}

struct Request {
    id: i64,
    method: String,
    params: Value,
    /// How many leases have begun on it, this one included.
    tries: i32,
}

impl Mailbox {
    pub(super) fn new(backend: Backend, hold: Arc<Hold>, session: Arc<Leased>) -> Self {
        Self { owner: Owner { backend, hold, session }, last: 0, answering: JoinSet::new() }
    }

    /// Begins on the next request, and says whether there may be another.
    pub(super) async fn begin_next(&mut self) -> Result<bool, RpcError> {
        if self.answering.len() >= MAX_AT_ONCE {
            self.next_answered().await?;
        }
        let statement = "WITH next AS (
                SELECT min(id) AS first, count(*) > 1 AS more FROM requests JOIN leases USING (tenant, session)
                WHERE token = $1 AND reply IS NULL AND id > $2
            )
            UPDATE requests SET tries = tries + (begun_by IS DISTINCT FROM $1)::integer, begun_by = $1
            FROM next WHERE id = first RETURNING id, method, params, tries, more";
        let rows = self.owner.backend.query(statement, &[&self.owner.hold.token, &self.last]).await?;
        let Some(row) = rows.first() else { return Ok(false) };
        let params = serde_json::from_str(row.get("params")).unwrap_or_default();
        let request =
            Request { id: row.get("id"), method: row.get("method"), params, tries: row.get("tries") };
        let is_first = std::mem::replace(&mut self.last, request.id) == 0;

        // A message may have to wait for a workspace first, and no other may pass it.
        let is_message = starts_a_turn(&request.method);
        let (owner, done) = (self.owner.clone(), CancellationToken::new());
        let when_done = done.clone().drop_guard();
        let is_waking = is_first && is_message && request.method != StartTask::NAME;
        self.answering.spawn(async move {
            let _when_done = when_done;
            // In a task of its own, as replaying the log keeps this one busy.
            let unpacking = is_waking.then(|| tokio::spawn(owner.clone().unpack_ahead()));
            tokio::join!(owner.answer(request), OptionFuture::from(unpacking)).0
        });
        timeout(if is_message { Duration::MAX } else { HEAD_START }, done.cancelled()).await.ok();
        if is_first && is_message {
            METRICS.wake_seconds.observe(self.owner.hold.taken.elapsed().as_secs_f64());
        }
        // The next must not pass one that is left for another lease.
        if done.is_cancelled() {
            self.next_answered().await?;
        }
        Ok(row.get("more"))
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.answering.is_empty()
    }

    /// An error: the request is left for another lease. It is cancel-safe.
    pub(super) async fn next_answered(&mut self) -> Result<(), RpcError> {
        match self.answering.join_next().await {
            Some(answered) => answered.map_err(|error| Code::INTERNAL.because(error))?,
            None => Ok(()),
        }
    }
}

impl Owner {
    async fn unpack_ahead(self) {
        if let Ok(Some(workspace)) = self.hold.store.workspace(&self.hold.session).await {
            self.session.unpack_ahead(&workspace).await;
        }
    }

    async fn answer(&self, Request { id, method, params, tries }: Request) -> Result<(), RpcError> {
        let is_input = params.get("id").is_some_and(Value::is_string);
        let is_repeatable = is_input || REPEATABLE.contains(&&*method);
        let session = &self.hold.session;
        let reply: Reply = if tries > if is_repeatable { MAX_TRIES } else { 1 } {
            Err(Code::STORAGE.because(format!(
                "outcome unknown: a worker was lost during {method}; see `rutter log {session}` before you repeat it"
            )))
        } else {
            self.session.answer(&method, params).await
        };
        // A webhook has been acknowledged, so it waits for a service that is away, however long that takes.
        if let Err(error @ RpcError { code: Code::STORAGE, .. }) = &reply
            && method == DeliverHook::NAME
            && self.backend.check().await.is_err()
        {
            let statement = "UPDATE requests SET tries = $3 WHERE id = $2 AND begun_by = $1";
            self.backend.query(statement, &[&self.hold.token, &id, &(tries - 1)]).await?;
            return Err(error.clone());
        }
        // Nobody may be waiting to hear that an input failed, so it gets another lease.
        let is_worth_repeating =
            |error: &&RpcError| is_input && tries < MAX_TRIES && error.code == Code::STORAGE;
        if let Some(error) = reply.as_ref().err().filter(is_worth_repeating) {
            return Err(error.clone());
        }
        let reply = serde_json::to_string(&reply).map_err(|error| Code::INTERNAL.because(error))?;
        let statement = "WITH answered AS (
                UPDATE requests SET reply = $3, params = '', answered_at = now()
                WHERE id = $2 AND begun_by = $1 AND reply IS NULL RETURNING key
            )
            SELECT pg_notify(key, '') FROM answered";
        self.backend.query(statement, &[&self.hold.token, &id, &reply]).await?;
        Ok(())
    }
}
