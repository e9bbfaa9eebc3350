//! A tenant's storage and tokens. No commit is refused for them: what has happened must be logged.

use rutter_store::StoreError;
use serde::Serialize;
use tokio_postgres::Row;

use super::{FleetStore, bigint};
use crate::backend::Backend;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Of its segments and packs, as they lie in the bucket.
    pub bytes: u64,
    /// Since midnight UTC, less those read from a provider's cache.
    pub tokens_today: u64,
}

pub async fn usage(backend: &Backend, tenant: &str) -> Result<Usage, StoreError> {
    let rows =
        backend.query("SELECT bytes, tokens_today FROM tenant_usage WHERE tenant = $1", &[&tenant]).await?;
    let number = |column| rows.first().map_or(0, |row| row.get::<_, i64>(column).unsigned_abs());
    Ok(Usage { bytes: number(0), tokens_today: number(1) })
}

fn storage_refusal(row: &Row) -> Option<String> {
    let megabytes = row.get::<_, Option<i64>>("max_bytes")? >> 20;
    Some(format!(
        "this tenant has reached its storage quota of {megabytes} MiB; delete sessions, or ask the operator for more"
    ))
}

/// From the columns of the SQL function `reached_quota`.
pub(super) fn refusal(row: &Row) -> Option<String> {
    storage_refusal(row).or_else(|| {
        let tokens = row.get::<_, Option<i64>>("max_daily_tokens")?;
        Some(format!(
            "this tenant has used its quota of {tokens} tokens a day; wait for midnight UTC, or ask the operator for more"
        ))
    })
}

impl FleetStore {
    /// Whether the tenant may start more work.
    pub async fn check_quota(&self) -> Result<(), StoreError> {
        let refusal = self.query("SELECT * FROM reached_quota($1, 0)", &[]).await?.first().and_then(refusal);
        self.over_quota.lock().clone_from(&refusal);
        refusal.map_or(Ok(()), |refusal| Err(StoreError::Quota(refusal)))
    }

    /// Why it may not, as of this store's last commit or check.
    pub fn over_quota(&self) -> Option<String> {
        self.over_quota.lock().clone()
    }

    pub(super) async fn check_room(&self, bytes: u64) -> Result<(), StoreError> {
        let rows = self.query("SELECT * FROM reached_quota($1, $2)", &[&bigint(bytes)]).await?;
        rows.first().and_then(storage_refusal).map_or(Ok(()), |refusal| Err(StoreError::Quota(refusal)))
    }
}
