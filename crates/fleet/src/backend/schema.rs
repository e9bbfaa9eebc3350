//! The database's format, and the way from each older one.

use tokio_postgres::Client;

use super::Error;

/// Entry N takes format N to N + 1. A released entry is never changed.
const MIGRATIONS: &[&str] = &[concat!(
    include_str!("../../migrations/1/tenants.sql"),
    include_str!("../../migrations/1/sessions.sql"),
    include_str!("../../migrations/1/leases.sql"),
    include_str!("../../migrations/1/commits.sql"),
    include_str!("../../migrations/1/grants.sql"),
)];

/// Processes that start together take turns, and may wait as long as a migration takes.
const BEGIN: &str = "
    SET LOCAL statement_timeout = 0;
    SET LOCAL lock_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_advisory_xact_lock(hashtext('rutter migration'));
    CREATE TABLE IF NOT EXISTS fleet AS SELECT gen_random_uuid()::text AS id, 0 AS format";

/// Returns the id that this database was given when it was first used.
pub(super) async fn migrate(client: &mut Client) -> Result<String, Error> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(BEGIN).await?;
    let fleet = transaction.query_one("SELECT id, format FROM fleet", &[]).await?;
    let format: i32 = fleet.try_get("format")?;
    for migration in MIGRATIONS.get(format as usize..).ok_or(Error::TooNew)? {
        transaction.batch_execute(migration).await?;
        transaction.batch_execute("UPDATE fleet SET format = format + 1").await?;
    }
    transaction.commit().await?;
    Ok(fleet.try_get("id")?)
}
