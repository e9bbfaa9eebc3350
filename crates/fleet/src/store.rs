//! One tenant's logs and blobs: immutable objects in the bucket, and what names them in the database.

mod blobs;
mod cache;
mod collect;
mod commit;
mod log;
mod manifest;
mod pack;
mod quota;
mod rebuild;
mod segment;
mod settle;
mod sweep;
mod upload;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use rutter_core::{Digest, SessionId, Summary};
use rutter_store::{Store, StoreError};
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

pub use self::collect::{Collected, Collection, collect};
pub use self::quota::{Usage, usage};
pub use self::rebuild::{Rebuilt, rebuild};
use crate::backend::Backend;

/// The bucket's folder that has one for each tenant.
pub(crate) const TENANTS: &str = "tenants";
/// How many objects one call reads or writes at a time.
const PARALLEL: usize = 16;

pub enum Rights {
    /// A gateway's: it reads, and its blobs are durable when `put` returns.
    Reader,
    /// A worker's, while `leases.token` for this session is this one.
    Lease { session: SessionId, token: i64 },
    /// For a tool, beside which no worker runs.
    All,
}

pub struct FleetStore {
    this: Weak<Self>,
    backend: Backend,
    tenant: String,
    rights: Rights,
    created: Mutex<HashSet<SessionId>>,
    pending: Mutex<blobs::Pending>,
    cache: cache::Cache,
    upkeep: settle::Upkeep,
    over_quota: Mutex<Option<String>>,
}

impl FleetStore {
    pub fn new(backend: Backend, tenant: &str, rights: Rights) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            backend,
            tenant: tenant.to_owned(),
            rights,
            created: Mutex::default(),
            pending: Mutex::default(),
            cache: cache::Cache::new(),
            upkeep: settle::Upkeep::default(),
            over_quota: Mutex::default(),
        })
    }

    pub fn as_store(self: Arc<Self>) -> Arc<dyn Store> {
        self
    }

    /// The session's whole workspace, as of its last commit.
    pub async fn image(&self, session: &SessionId) -> Result<Option<Digest>, StoreError> {
        let row =
            self.about(session, "SELECT image FROM sessions WHERE tenant = $1 AND id = $2", &[]).await?;
        row.get::<_, Option<&[u8]>>(0).map(digest).transpose()
    }

    /// Where the session's log has its workspace, if there is an image of that.
    pub(crate) async fn workspace(&self, session: &SessionId) -> Result<Option<PathBuf>, StoreError> {
        let sql = "SELECT summary FROM sessions WHERE tenant = $1 AND id = $2 AND image IS NOT NULL";
        let rows = self.query(sql, &[&session.as_str()]).await?;
        let summary = rows.first().and_then(|row| serde_json::from_str(row.get::<_, Option<_>>(0)?).ok());
        Ok(summary.map(|summary: Summary| summary.workspace))
    }

    /// `$1` is the tenant.
    async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, StoreError> {
        Ok(self.backend.query(sql, &[&[&self.tenant as _], values].concat()).await?)
    }

    /// `$1` is the tenant and `$2` the session, which does not exist if there is no row.
    async fn about(
        &self,
        session: &SessionId,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, StoreError> {
        let rows = self.query(sql, &[&[&session.as_str() as _], values].concat()).await?;
        rows.into_iter().next().ok_or_else(|| StoreError::NoSession(session.clone()))
    }

    /// Calls a function that changes the session, if this store may. `$3` is the writer.
    async fn change(
        &self,
        session: &SessionId,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Row, StoreError> {
        let row = self.about(session, sql, &[&[&self.writer(session)? as _], values].concat()).await?;
        match row.get("outcome") {
            "fenced" => Err(StoreError::Fenced),
            "absent" => Err(StoreError::NoSession(session.clone())),
            _ => Ok(row),
        }
    }

    /// As the SQL function `enter` takes it.
    fn writer(&self, of: &SessionId) -> Result<Option<Value>, StoreError> {
        match &self.rights {
            Rights::Reader => Err(StoreError::Fenced),
            Rights::Lease { session, token } => Ok(Some(
                json!({ "session": session, "token": token, "created": self.created.lock().contains(of) }),
            )),
            Rights::All => Ok(None),
        }
    }

    fn path(&self, object: &str) -> String {
        format!("{TENANTS}/{}/{object}", self.tenant)
    }

    /// The objects in one of the tenant's folders, each with its name. Only for sweeping and rebuilding.
    fn listing(&self, folder: &'static str) -> BoxStream<'static, Result<(String, ObjectMeta), StoreError>> {
        let name =
            move |object: &ObjectMeta| format!("{folder}/{}", object.location.filename().unwrap_or_default());
        let objects = self.backend.bucket.list(&self.path(folder));
        objects.map_ok(move |object| (name(&object), object)).err_into().boxed()
    }
}

fn digest(bytes: &[u8]) -> Result<Digest, StoreError> {
    bytes
        .try_into()
        .map(Digest)
        .map_err(|_| StoreError::Damaged("the database holds a bad digest".to_owned()))
}

/// For a `bytea[]`.
fn keys<'a>(digests: impl IntoIterator<Item = &'a Digest>) -> Vec<&'a [u8]> {
    digests.into_iter().map(|digest| &digest.0[..]).collect()
}

fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn failed(error: impl std::fmt::Display) -> StoreError {
    StoreError::Backend(error.to_string())
}

/// Compressing and hashing must not hold up the tasks that renew leases.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
