//! Garbage collection, beside live writers and readers: finding what is needed.
//!
//! All heads are read in one statement. Whatever is committed later is made of what those name, of the image
//! that a worker woke with, or of blobs that were stored or touched after the horizon.

use std::fmt;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use rutter_core::{Digest, Millis};
use rutter_snapshot::Reached;
use rutter_store::StoreError;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::segment::Span;
use super::{FleetStore, Rights, digest, failed};
use crate::backend::{Backend, Error};

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// So many sessions' last segments are fetched ahead.
const READ_AHEAD: usize = 8;

#[derive(Clone, Debug)]
pub struct Collection {
    /// The snapshots of turns that ended longer ago are dropped.
    pub keep_days: u32,
    /// How long a blob is spared after its last use, and how long garbage waits between being found and going.
    pub grace: Duration,
    /// An object that the database does not know may be part of a commit that is under way, unless it is this old.
    pub orphan_age: Duration,
    pub dry_run: bool,
}

impl Default for Collection {
    fn default() -> Self {
        Self {
            keep_days: 30,
            grace: Duration::from_hours(1),
            orphan_age: Duration::from_hours(24),
            dry_run: false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Collected {
    pub dry_run: bool,
    /// Blobs that nothing names, and their compressed size.
    pub unused_blobs: u64,
    pub unused_bytes: u64,
    pub deleted_objects: u64,
    pub deleted_bytes: u64,
    /// Tenants that were left unfinished, each with the cause.
    pub problems: Vec<String>,
}

impl fmt::Display for Collected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        let verb = if self.dry_run { "Would delete" } else { "Deleted" };
        writeln!(f, "{verb} {} objects ({}).", self.deleted_objects, size(self.deleted_bytes))?;
        let (blobs, unused) = (self.unused_blobs, size(self.unused_bytes));
        write!(f, "Found {blobs} unused blobs ({unused}), which go once the grace period has passed.")?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

pub async fn collect(backend: &Backend, collection: &Collection) -> Result<Collected, StoreError> {
    // To any other database, every object would look like garbage.
    if !backend.owns_bucket().await? {
        return Err(failed(
            "the bucket belongs to another database; if that one is lost, run `rutter fleet rebuild`",
        ));
    }
    let lock = backend.own_connection().await?;
    let locked = lock.query_one("SELECT pg_try_advisory_lock(hashtext('rutter collection'))", &[]).await;
    if !locked.map_err(Error::from)?.get::<_, bool>(0) {
        return Err(failed("another collection is running; wait for it to end"));
    }
    let mut report = Collected { dry_run: collection.dry_run, ..Collected::default() };
    for row in backend.query("SELECT name FROM tenants ORDER BY name", &[]).await? {
        let store = FleetStore::new(backend.clone(), row.get(0), Rights::All);
        // What one tenant has damaged or crafted must not keep the others from being collected.
        if let Err(error) = store.collect(collection, &mut report).await {
            report.problems.push(format!("Tenant {} was left unfinished: {error}", store.tenant));
        }
    }
    // Closing the connection would free it too, but only some time after this returns.
    lock.batch_execute("SELECT pg_advisory_unlock_all()").await.ok();
    Ok(report)
}

impl FleetStore {
    async fn collect(&self, collection: &Collection, report: &mut Collected) -> Result<(), StoreError> {
        if !collection.dry_run {
            self.write_overdue_manifests().await?;
            self.query("DELETE FROM spent_tokens WHERE tenant = $1 AND day < current_date - 400", &[])
                .await?;
        }
        let blobs = async {
            let (reached, horizon) = self.mark(collection).await?;
            self.sweep_blobs(&reached, horizon, collection, report).await
        };
        // If a log cannot be read, every blob stays, but dropped objects can go all the same.
        let blobs = blobs.await;
        self.sweep_objects(collection, report).await.and(blobs)
    }

    /// What is named, and the time before which a blob must have been last touched if it is to go.
    async fn mark(&self, collection: &Collection) -> Result<(Reached, SystemTime), StoreError> {
        let mut reached = Reached::default();
        let clock = self.backend.query("SELECT now()", &[]).await?;
        let now = clock.first().map_or(SystemTime::UNIX_EPOCH, |row| row.get(0));
        let mut horizon = now.checked_sub(collection.grace).unwrap_or(SystemTime::UNIX_EPOCH);
        let millis = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as Millis;
        let cutoff = millis.saturating_sub(u64::from(collection.keep_days) * DAY_MS);

        // Before the heads, as a request becomes an event. It may wait for a worker longer than the grace period.
        let sql = "SELECT DISTINCT decode((regexp_matches(params, '\"([0-9a-f]{64})\"', 'g'))[1], 'hex')
                   FROM requests WHERE tenant = $1 AND reply IS NULL";
        for row in self.query(sql, &[]).await? {
            reached.conversations.insert(digest(row.get(0))?);
            reached.note_image(digest(row.get(0))?);
        }
        let sql = "SELECT l.token IS NOT NULL AS held, CASE WHEN l.token = claim_token THEN claimed_at END AS since,
                       ARRAY[image, CASE WHEN l.token = claim_token THEN claimed_image END]
                           || ARRAY(SELECT image FROM manifests WHERE tenant = $1 AND session = s.id) AS images,
                       ARRAY(SELECT input FROM inbox WHERE tenant = $1 AND session = s.id) AS inputs,
                       (SELECT coalesce(jsonb_agg(part ORDER BY last_seq), '[]') FROM segments part
                           WHERE tenant = $1 AND session = s.id) AS spans
                   FROM sessions s LEFT JOIN leases l ON l.tenant = $1 AND l.session = s.id WHERE s.tenant = $1";
        let mut sessions =
            stream::iter(self.query(sql, &[]).await?).map(|row| self.fetch(row)).buffered(READ_AHEAD);
        while let Some(session) = sessions.next().await {
            let (row, spans) = session?;
            horizon = horizon.min(row.get::<_, Option<_>>("since").unwrap_or(horizon));
            for image in row.get::<_, Vec<Option<&[u8]>>>("images").into_iter().flatten() {
                reached.note_image(digest(image)?);
            }
            let inputs = row.get::<_, Vec<&str>>("inputs").into_iter().flat_map(serde_json::from_str);
            inputs.for_each(|input| reached.note_input(&input));
            // A session that is awake may be undoing an old turn.
            self.note_log(spans, if row.get("held") { 0 } else { cutoff }, &mut reached).await?;
        }
        Ok((self.snapshots()?.reach_from(reached).await.map_err(failed)?, horizon))
    }

    /// Most sessions have one segment, and waiting for each in turn would take hours.
    async fn fetch(&self, session: Row) -> Result<(Row, Vec<Span>), StoreError> {
        let Json::<Vec<Span>>(spans) = session.try_get("spans").map_err(failed)?;
        if let Some(last) = spans.last() {
            self.segment(last.clone()).await?;
        }
        Ok((session, spans))
    }

    async fn note_log(
        &self,
        spans: Vec<Span>,
        cutoff: Millis,
        reached: &mut Reached,
    ) -> Result<(), StoreError> {
        for span in spans {
            for entry in span.within(&self.segment(span.clone()).await?) {
                reached.note_record(&self.offer(entry), self, cutoff).await.map_err(failed)?;
            }
        }
        reached.end_log();
        Ok(())
    }
}

pub(super) fn is_needed(reached: &Reached, blob: &Digest) -> bool {
    reached.conversations.contains(blob) || reached.snapshots.contains(blob)
}
