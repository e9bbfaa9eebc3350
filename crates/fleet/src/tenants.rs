//! Tenants, their quotas and their tokens, as the operator changes them.

use std::fmt;

use futures_util::TryStreamExt;
use ring::rand::{SecureRandom, SystemRandom};
use rutter_core::Digest;
use rutter_protocol::{Access, NAME_RULE, TokenEntry, is_name};
use serde::Serialize;
use tokio_postgres::Row;

use crate::backend::{Backend, Error};
use crate::store::TENANTS;

pub(crate) const REVOCATIONS: &str = "revocations";
const OBJECTS_AT_ONCE: usize = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct Tenant {
    pub name: String,
    pub sessions: i64,
    pub running: i64,
    pub tokens_today: i64,
    pub bytes: i64,
    pub quotas: Quotas,
}

/// Over all tenants.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Totals {
    pub tenants: i64,
    pub sessions: i64,
    pub on_workers: i64,
    pub awaiting_worker: i64,
    pub awaiting_person: i64,
    /// One that holds no session leaves no trace in the database.
    pub busy_workers: i64,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "The database and the bucket answer.")?;
        let rows = [
            (self.tenants, "tenants"),
            (self.sessions, "sessions"),
            (self.on_workers, "on a worker"),
            (self.awaiting_worker, "waiting for a worker"),
            (self.awaiting_person, "waiting for a person"),
            (self.busy_workers, "workers that hold a session"),
        ];
        rows.iter().try_for_each(|(count, label)| writeln!(f, "{count:>8}  {label}"))
    }
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Quotas {
    pub max_running: Option<i32>,
    pub max_daily_tokens: Option<i64>,
    pub max_bytes: Option<i64>,
}

/// `None` leaves a quota as it is, and `Some(None)` lifts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuotaChanges {
    pub max_running: Option<Option<i32>>,
    pub max_daily_tokens: Option<Option<i64>>,
    pub max_bytes: Option<Option<i64>>,
}

/// It is part of paths, URLs and object keys, on file systems that ignore letter case too.
fn is_tenant_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

fn mistake<T>(words: impl ToString) -> Result<T, Error> {
    Err(Error::Setting(words.to_string()))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    match SystemRandom::new().fill(&mut bytes) {
        Ok(()) => Ok(bytes),
        Err(_) => mistake("the system has no random numbers to give"),
    }
}

/// Creates the tenant, or changes its quotas.
pub async fn save(backend: &Backend, name: &str, changes: QuotaChanges) -> Result<(), Error> {
    if !is_tenant_name(name) {
        return mistake(
            "a tenant's name has 1 to 64 of a-z, 0-9, `-` and `_`, and starts with a letter or digit",
        );
    }
    let key = random::<32>()?;
    let sql = "INSERT INTO tenants AS old (name, key, max_running, max_daily_tokens, max_bytes)
               VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name) DO UPDATE SET
               max_running = CASE WHEN $6 THEN $3 ELSE old.max_running END,
               max_daily_tokens = CASE WHEN $7 THEN $4 ELSE old.max_daily_tokens END,
               max_bytes = CASE WHEN $8 THEN $5 ELSE old.max_bytes END
               WHERE NOT old.removed RETURNING name";
    let QuotaChanges { max_running: running, max_daily_tokens: tokens, max_bytes: bytes } = changes;
    let new = (running.flatten(), tokens.flatten(), bytes.flatten());
    let given = (running.is_some(), tokens.is_some(), bytes.is_some());
    let saved = backend
        .query(sql, &[&name, &key.as_slice(), &new.0, &new.1, &new.2, &given.0, &given.1, &given.2])
        .await?;
    if saved.is_empty() {
        return mistake(format!("the tenant {name} was removed, and a name is used once; choose another"));
    }
    // A higher quota may let sessions run that were held back.
    backend.query("SELECT pg_notify('leases', 'queue')", &[]).await.map(drop)
}

/// Deletes all that the tenant has, in the database and then in the bucket. If it is cut short, it can be run again.
pub async fn remove(backend: &Backend, name: &str) -> Result<(), Error> {
    if !backend.owns_bucket().await? {
        return mistake("the bucket belongs to another database; check RUTTER_BUCKET");
    }
    let obstacle =
        backend.query("SELECT remove_tenant($1)", &[&name]).await?.pop().and_then(|row| row.get(0));
    if let Some::<String>(obstacle) = obstacle {
        return mistake(format!("cannot remove {name:.64}: {obstacle}"));
    }
    let objects = backend.bucket.list(&format!("{TENANTS}/{name}"));
    let mut pages = objects.map_ok(|object| object.location.to_string()).try_chunks(OBJECTS_AT_ONCE);
    while let Some(page) = pages.try_next().await.map_err(|failed| failed.1)? {
        backend.bucket.delete(&page).await?;
    }
    Ok(())
}

/// In the order of their names.
pub async fn list(backend: &Backend) -> Result<Vec<Tenant>, Error> {
    let sql = "SELECT name, max_running, max_daily_tokens, max_bytes, tokens_today, bytes,
                   (SELECT count(*) FROM sessions WHERE tenant = name),
                   (SELECT count(*) FROM leases WHERE tenant = name AND counted)
               FROM tenants JOIN tenant_usage ON tenant = name WHERE NOT removed ORDER BY name";
    let tenant = |row: &Row| Tenant {
        name: row.get(0),
        quotas: Quotas { max_running: row.get(1), max_daily_tokens: row.get(2), max_bytes: row.get(3) },
        tokens_today: row.get(4),
        bytes: row.get(5),
        sessions: row.get(6),
        running: row.get(7),
    };
    Ok(backend.query(sql, &[]).await?.iter().map(tenant).collect())
}

/// It fails unless the database and the bucket both answer.
pub async fn totals(backend: &Backend) -> Result<Totals, Error> {
    backend.check().await?;
    let sql = "SELECT (SELECT count(*) FROM tenants WHERE NOT removed), (SELECT count(*) FROM sessions), held, waiting,
                   (SELECT count(DISTINCT worker) FROM leases), (SELECT count(*) FROM pending_approvals)
               FROM queue_depth";
    let row = backend.with(|db| async move { db.query_one(sql, &[]).await }).await?;
    Ok(Totals {
        tenants: row.get(0),
        sessions: row.get(1),
        on_workers: row.get(2),
        awaiting_worker: row.get(3),
        busy_workers: row.get(4),
        awaiting_person: row.get(5),
    })
}

pub(crate) async fn exists(backend: &Backend, name: &str) -> Result<bool, Error> {
    let sql = "SELECT FROM tenants WHERE name = $1 AND NOT removed";
    Ok(is_tenant_name(name) && !backend.query(sql, &[&name]).await?.is_empty())
}

async fn require(backend: &Backend, name: &str) -> Result<(), Error> {
    match exists(backend, name).await? {
        true => Ok(()),
        false => mistake(format!("there is no tenant {name:.64}; `rutter fleet tenant NAME` makes one")),
    }
}

pub(crate) fn access_named(word: &str) -> Access {
    if word == "control" { Access::Control } else { Access::Watch }
}

/// Returns the token. Only its digest is kept.
pub async fn issue(backend: &Backend, tenant: &str, name: &str, access: Access) -> Result<String, Error> {
    require(backend, tenant).await?;
    if !is_name(name) {
        return mistake(NAME_RULE);
    }
    let token = rutter_host::new_token();
    let (digest, access) =
        (Digest::of(token.as_bytes()), if access == Access::Control { "control" } else { "watch" });
    // A repeat finds its own row, and counts it.
    let sql = "INSERT INTO tokens AS old VALUES ($1, $2, $3, $4, extract(epoch FROM now()) * 1000)
               ON CONFLICT (tenant, name) DO UPDATE SET access = $4 WHERE old.digest = $1 RETURNING name";
    match backend.query(sql, &[&digest.0.as_slice(), &tenant, &name, &access]).await?.len() {
        0 => mistake(format!("{tenant} has a token called {name}; revoke it, or choose another name")),
        _ => Ok(token),
    }
}

/// Oldest first.
pub async fn tokens(backend: &Backend, tenant: &str) -> Result<Vec<TokenEntry>, Error> {
    require(backend, tenant).await?;
    let sql = "SELECT name, access, issued_at FROM tokens WHERE tenant = $1 ORDER BY issued_at, name";
    let rows = backend.query(sql, &[&tenant]).await?;
    let entry = |row: &Row| TokenEntry {
        name: row.get(0),
        access: access_named(row.get(1)),
        issued_at: row.get::<_, i64>(2).unsigned_abs(),
        gui: false,
    };
    Ok(rows.iter().map(entry).collect())
}

/// Every gateway then closes its sockets.
pub async fn revoke(backend: &Backend, tenant: &str, name: &str) -> Result<(), Error> {
    require(backend, tenant).await?;
    let sql = "DELETE FROM tokens WHERE tenant = $1 AND name = $2 RETURNING pg_notify($3, '')::text";
    match backend.query(sql, &[&tenant, &name, &REVOCATIONS]).await?.len() {
        0 => mistake(format!(
            "{tenant} has no token of that name; `rutter fleet token list {tenant}` names them"
        )),
        _ => Ok(()),
    }
}
