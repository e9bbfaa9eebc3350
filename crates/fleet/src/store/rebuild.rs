//! Fills an empty database from the bucket.

use std::collections::BTreeMap;
use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};
use ring::rand::SystemRandom;
use rutter_core::SessionId;
use rutter_store::StoreError;
use serde::Serialize;
use tokio_postgres::types::Json;

use super::commit::line;
use super::manifest::{self, Manifest};
use super::pack::ROWS_PER_QUERY;
use super::upload::{Object, Upload};
use super::{FleetStore, PARALLEL, Rights, TENANTS, failed};
use crate::backend::Backend;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rebuilt {
    pub tenants: Vec<String>,
    pub sessions: u64,
    pub packs: u64,
    /// Objects that could not be read.
    pub problems: Vec<String>,
}

impl fmt::Display for Rebuilt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tenants, sessions, packs, problems } = self;
        writeln!(
            f,
            "Rebuilt {sessions} sessions and the index of {packs} packs, for {} tenants.",
            tenants.len()
        )?;
        write!(f, "Tokens, quotas, grants and webhook secrets are not in the bucket: set them again.")?;
        problems.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

/// If it is cut short, it can be run again. Until it has ended, nothing can be collected.
pub async fn rebuild(backend: &Backend) -> Result<Rebuilt, StoreError> {
    if backend.owns_bucket().await? && !backend.query("SELECT FROM sessions LIMIT 1", &[]).await?.is_empty() {
        return Err(failed("this database has the bucket's sessions already; a rebuild fills an empty one"));
    }
    let mut report = Rebuilt::default();
    for tenant in backend.bucket.folders(TENANTS).await? {
        let store = FleetStore::new(backend.clone(), &tenant, Rights::All);
        let key: [u8; 32] = ring::rand::generate(&SystemRandom::new()).map_err(failed)?.expose();
        store
            .query("INSERT INTO tenants (name, key) VALUES ($1, $2) ON CONFLICT DO NOTHING", &[&&key[..]])
            .await?;
        store.register_packs(&mut report).await?;
        store.register_segments().await?;
        store.restore_sessions(&mut report).await?;
        report.tenants.push(tenant);
    }
    // With a manifest unread, a collection would take that session's objects for garbage.
    if report.problems.is_empty() {
        backend.take_bucket().await?;
    } else {
        report.problems.push("Restore or delete these objects, and rebuild again.".to_owned());
    }
    Ok(report)
}

impl FleetStore {
    /// Oldest first, so that a blob that was gathered or stored anew is found where it went.
    async fn register_packs(&self, report: &mut Rebuilt) -> Result<(), StoreError> {
        let indexes = self.listing("packs").map_ok(|(name, object)| async move {
            let blobs = self.pack_index(&name, object.size).await?;
            Ok((Object { name, bytes: object.size }, blobs))
        });
        let mut indexes = indexes.try_buffered(PARALLEL);
        while let Some((pack, blobs)) = indexes.try_next().await? {
            let Some(blobs) = blobs else {
                report
                    .problems
                    .push(format!("{} is no pack that this Rutter can read.", self.path(&pack.name)));
                continue;
            };
            self.register(Upload { objects: vec![pack], blobs, ..Upload::default() }).await?;
            report.packs += 1;
        }
        Ok(())
    }

    /// The next collection drops those that no manifest names.
    async fn register_segments(&self) -> Result<(), StoreError> {
        let mut pages = self.listing("segments").chunks(ROWS_PER_QUERY);
        while let Some(page) = pages.next().await {
            let mut objects = BTreeMap::new();
            for listed in page {
                let (name, object) = listed?;
                objects.insert(name, object.size);
            }
            let sql = "SELECT name FROM objects WHERE tenant = $1 AND name = ANY ($2)";
            for known in self.query(sql, &[&Vec::from_iter(objects.keys())]).await? {
                objects.remove(known.get::<_, &str>(0));
            }
            let objects = objects.into_iter().map(|(name, bytes)| Object { name, bytes }).collect();
            self.register(Upload { objects, ..Upload::default() }).await?;
        }
        Ok(())
    }

    async fn restore_sessions(&self, report: &mut Rebuilt) -> Result<(), StoreError> {
        let (mut latest, mut manifests) = (BTreeMap::new(), self.listing("manifests"));
        while let Some((name, _)) = manifests.try_next().await? {
            if let Some((session, version)) = manifest::parse_name(&name) {
                let highest = latest.entry(session).or_insert(version);
                *highest = version.max(*highest);
            }
        }
        let restored = stream::iter(latest).map(|(session, version)| self.restore(session, version));
        let mut restored = restored.buffer_unordered(PARALLEL);
        while let Some(session) = restored.next().await {
            match session {
                Err(StoreError::Damaged(problem)) => report.problems.push(problem),
                exists => report.sessions += u64::from(exists?),
            }
        }
        Ok(())
    }

    /// False: it was deleted.
    async fn restore(&self, session: SessionId, version: i64) -> Result<bool, StoreError> {
        let (session, path) = (session.as_str(), self.path(&manifest::name(session.as_str(), version)));
        let manifest =
            serde_json::from_slice(&self.backend.bucket.get(&path, None).await?.unwrap_or_default())
                .map_err(|error| {
                    StoreError::Damaged(format!("{path} is no manifest that this Rutter can read ({error})."))
                })?;
        let Manifest::Session(state) = manifest else {
            let sql = "INSERT INTO manifests (tenant, session, version, tombstone, written)
                       VALUES ($1, $2, $3, true, true) ON CONFLICT DO NOTHING";
            return self.query(sql, &[&session, &version]).await.map(|_| false);
        };
        let line = state.summary.as_ref().map(line).transpose()?;
        self.query("SELECT restore_session($1, $2, $3, $4, $5)", &[&session, &version, &Json(state), &line])
            .await?;
        Ok(true)
    }
}
