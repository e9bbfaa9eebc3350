//! Garbage collection: removing what is not needed. A blob or an object is first marked, and goes a grace period later.

use std::time::SystemTime;

use futures_util::StreamExt;
use rutter_snapshot::Reached;
use rutter_store::StoreError;

use super::collect::{Collected, Collection, is_needed};
use super::pack::{INDEX_ENTRY_BYTES, ROWS_PER_QUERY, located};
use super::{FleetStore, bigint, digest, keys, manifest};

const PAGE: i64 = ROWS_PER_QUERY as i64;

impl FleetStore {
    /// Each statement looks at `touched_at` again, so a blob that a writer has just been promised stays.
    pub(super) async fn sweep_blobs(
        &self,
        reached: &Reached,
        horizon: SystemTime,
        collection: &Collection,
        report: &mut Collected,
    ) -> Result<(), StoreError> {
        let mut after = Vec::new();
        loop {
            let sql = "SELECT digest, length, touched_at < $3, unreached_at IS NOT NULL FROM blobs
                       WHERE tenant = $1 AND digest > $2 ORDER BY digest LIMIT $4";
            let rows = self.query(sql, &[&after, &horizon, &PAGE]).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.get::<_, Vec<u8>>(0);
            let (mut unused, mut back_in_use) = (Vec::new(), Vec::new());
            for row in rows {
                let (blob, is_old, is_marked) = (digest(row.get(0))?, row.get(2), row.get(3));
                match is_needed(reached, &blob) {
                    true if is_marked => back_in_use.push(blob),
                    false if is_old => {
                        unused.push(blob);
                        report.unused_blobs += 1;
                        report.unused_bytes += row.get::<_, i64>(1).unsigned_abs();
                    }
                    _ => {}
                }
            }
            if !collection.dry_run {
                let (back_in_use, unused, grace) =
                    (keys(&back_in_use), keys(&unused), collection.grace.as_secs_f64());
                let sql = "SELECT sweep_blobs($1, $2, $3, $4, $5)";
                self.query(sql, &[&back_in_use, &unused, &horizon, &grace]).await?;
            }
        }
    }

    pub(super) async fn sweep_objects(
        &self,
        collection: &Collection,
        report: &mut Collected,
    ) -> Result<(), StoreError> {
        if !collection.dry_run {
            self.drop_and_repack().await?;
        }
        let sql = "WITH pinned AS MATERIALIZED (SELECT unnest(segments) AS name FROM manifests WHERE tenant = $1)
                   SELECT name, bytes FROM objects WHERE tenant = $1 AND dropped_at <= now() - make_interval(secs => $2)
                       AND NOT EXISTS (SELECT FROM pinned WHERE pinned.name = objects.name)";
        for rows in self.query(sql, &[&collection.grace.as_secs_f64()]).await?.chunks(ROWS_PER_QUERY) {
            let objects =
                Vec::from_iter(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1).unsigned_abs())));
            self.remove(&objects, collection, report).await?;
        }
        for folder in ["segments", "packs", "manifests"] {
            self.sweep_orphans(folder, collection, report).await?;
        }
        Ok(())
    }

    /// Drops the objects that nothing refers to, and the packs that are mostly dead, after moving the rest.
    async fn drop_and_repack(&self) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let sql = "SELECT name, 2 * (SELECT sum(length + $3) FROM blobs WHERE tenant = $1 AND pack = name) < bytes
                       FROM objects WHERE tenant = $1 AND name > $2 AND dropped_at IS NULL AND NOT orphan
                       ORDER BY name LIMIT $4";
            let rows = self.query(sql, &[&after, &bigint(INDEX_ENTRY_BYTES), &PAGE]).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.get(0);
            let names = Vec::from_iter(rows.iter().map(|row| row.get::<_, &str>(0)));
            self.query("SELECT drop_unused($1, $2)", &[&names]).await?;

            let sparse = rows.iter().filter(|row| row.get::<_, Option<bool>>(1) == Some(true));
            let sparse = Vec::from_iter(sparse.map(|row| row.get::<_, &str>(0)));
            let sql = "SELECT digest, pack, start, length, bytes FROM blobs JOIN objects USING (tenant)
                       WHERE tenant = $1 AND name = pack AND pack = ANY ($2) ORDER BY pack, start";
            let alive = self.query(sql, &[&sparse]).await?.iter().map(located).collect::<Result<_, _>>()?;
            self.repack(alive).await?;
        }
    }

    /// What a writer uploaded and then, being dead or deposed, never registered.
    async fn sweep_orphans(
        &self,
        folder: &'static str,
        collection: &Collection,
        report: &mut Collected,
    ) -> Result<(), StoreError> {
        let before =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(collection.orphan_age);
        let mut pages = self.listing(folder).chunks(ROWS_PER_QUERY);
        while let Some(page) = pages.next().await {
            let mut old = page.into_iter().collect::<Result<Vec<_>, _>>()?;
            old.retain(|(_, object)| object.last_modified.timestamp_millis() <= before.as_millis() as i64);
            let names = Vec::from_iter(old.iter().map(|(name, _)| name.as_str()));
            let (sessions, versions): (Vec<_>, Vec<_>) = (names.iter())
                .map(|name| manifest::parse_name(name).map(|(id, version)| (id.to_string(), version)).unzip())
                .unzip();
            let sql = "SELECT * FROM claim_orphans($1, $2, $3, $4, $5)";
            let rows = self.query(sql, &[&names, &sessions, &versions, &collection.dry_run]).await?;
            let orphans = rows.iter().filter_map(|row| old.get(row.get::<_, i64>(0) as usize - 1));
            let orphans = Vec::from_iter(orphans.map(|(name, object)| (name.clone(), object.size)));
            self.remove(&orphans, collection, report).await?;
        }
        Ok(())
    }

    async fn remove(
        &self,
        objects: &[(String, u64)],
        collection: &Collection,
        report: &mut Collected,
    ) -> Result<(), StoreError> {
        if !collection.dry_run {
            let names = Vec::from_iter(objects.iter().map(|(name, _)| name.as_str()));
            self.backend.bucket.delete(&Vec::from_iter(names.iter().map(|name| self.path(name)))).await?;
            self.query("DELETE FROM objects WHERE tenant = $1 AND name = ANY ($2) AND NOT orphan", &[&names])
                .await?;
        }
        report.deleted_objects += objects.len() as u64;
        report.deleted_bytes += objects.iter().map(|(_, bytes)| bytes).sum::<u64>();
        Ok(())
    }
}
