//! Keeps a session quick to wake: few segments, few packs, and a recent manifest.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rutter_core::{Digest, SessionId};
use rutter_snapshot::Snapshots;
use rutter_store::StoreError;
use tokio::sync::Notify;
use tokio_postgres::types::Json;

use super::segment::{MAX_WEIGHT, Span};
use super::upload::runs;
use super::{FleetStore, digest, failed};

/// During a run, a session is merged and its manifest written this long after a commit, or after so many.
const UPKEEP_AFTER: Duration = Duration::from_secs(30);
const UPKEEP_COMMITS: u32 = 128;
/// Rewriting this much costs no more than any request does.
const LIGHT: usize = 64 << 10;
const LOOSE_PACKS: usize = 8;
const SMALL_PACK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The sessions with commits since their last upkeep: how many, and what starts the next early.
    due: Mutex<HashMap<SessionId, (u32, Arc<Notify>)>>,
    running: tokio::sync::Mutex<()>,
    pub(super) flushing: tokio::sync::Mutex<()>,
}

/// The runs of segments that should each become one.
///
/// A segment joins those after it only if they weigh half as much. So weights halve along a log, which leaves
/// few segments, and an event is rewritten only when its segment grows by half, which is seldom.
fn merges(spans: &[Span]) -> Vec<Vec<Span>> {
    let (mut start, mut tail) = (spans.len(), 0);
    for (place, span) in spans.iter().enumerate().rev() {
        if span.weight <= LIGHT.max(tail * 2) {
            start = place;
        }
        tail += span.weight;
    }
    let mut merges = runs(spans[start..].iter().cloned(), MAX_WEIGHT, |span| span.weight);
    merges.retain(|run| run.len() > 1);
    merges
}

impl FleetStore {
    /// As the session goes idle: merges its segments and small packs, and writes its manifest.
    /// So too for the sessions that this store has created.
    pub async fn settle(&self, session: &SessionId) -> Result<(), StoreError> {
        let _alone = self.upkeep.running.lock().await;
        let mut sessions = self.created.lock().clone();
        sessions.insert(session.clone());
        let sql = "SELECT id, image, loose_packs FROM sessions
                   WHERE tenant = $1 AND id = ANY ($2) AND changes > manifested";
        for row in self.query(sql, &[&Vec::from_iter(sessions.iter().map(SessionId::as_str))]).await? {
            let changed: SessionId = row.get::<_, &str>(0).parse().map_err(failed)?;
            // A fork that has not run yet goes on sharing all its segments.
            let merged = if changed == *session { self.merge(session).await } else { Ok(()) };
            self.write_manifest(&changed).await.and(merged)?;
            if let Some(image) = row.get::<_, Option<&[u8]>>(1)
                && row.get::<_, i32>(2) as usize >= LOOSE_PACKS
            {
                self.gather(&changed, digest(image)?).await?;
            }
        }
        Ok(())
    }

    pub(super) fn note_commit(&self, session: &SessionId) {
        let mut due = self.upkeep.due.lock();
        let (commits, early) = due.entry(session.clone()).or_default();
        *commits += 1;
        if *commits == UPKEEP_COMMITS {
            early.notify_one();
        }
        if *commits == 1 {
            let (store, session, early) = (self.this.clone(), session.clone(), early.clone());
            tokio::spawn(async move {
                tokio::time::timeout(UPKEEP_AFTER, early.notified()).await.ok();
                let Some(store) = store.upgrade() else { return };
                let _alone = store.upkeep.running.lock().await;
                store.upkeep.due.lock().remove(&session);
                let merged = store.merge(&session).await;
                if let Err(error) = store.write_manifest(&session).await.and(merged) {
                    tracing::warn!("session {session} of {} was not tidied: {error}", store.tenant);
                }
            });
        }
    }

    async fn merge(&self, session: &SessionId) -> Result<(), StoreError> {
        let spans = match self.spans(session, 0, i64::MAX).await {
            Err(StoreError::NoSession(_)) => return Ok(()),
            spans => spans?,
        };
        // A heavy segment is final, so each stretch between two is merged by itself.
        for run in spans.split(|span| span.weight >= MAX_WEIGHT / 2).flat_map(merges).collect::<Vec<_>>() {
            let segments = self.segments(&run).await?;
            let entries = run.iter().zip(&segments).flat_map(|(span, entries)| span.within(entries));
            let entries = entries.cloned().collect();
            let upload = Json(self.upload_segment(entries).await?);
            let old = Vec::from_iter(run.into_iter().map(|span| span.object));
            self.query("SELECT merge_segments($1, $2, $3, $4)", &[&session.as_str(), &upload, &old]).await?;
        }
        Ok(())
    }

    /// Each commit leaves a small pack, and unpacking the image would have to read them all.
    async fn gather(&self, session: &SessionId, image: Digest) -> Result<(), StoreError> {
        let mut blobs = HashSet::new();
        self.snapshots()?
            .reachable_from_image(image, &mut blobs, &mut HashSet::new())
            .await
            .map_err(failed)?;
        let mut loose = self.locate(&Vec::from_iter(blobs)).await?;
        loose.retain(|(_, pack_bytes)| *pack_bytes < SMALL_PACK_BYTES);
        loose.sort_by(|(a, _), (b, _)| a.pack.cmp(&b.pack));
        if loose.chunk_by(|(a, _), (b, _)| a.pack == b.pack).count() >= LOOSE_PACKS {
            self.repack(loose).await?;
        }
        let sql = "UPDATE sessions SET loose_packs = 0 WHERE tenant = $1 AND id = $2";
        self.query(sql, &[&session.as_str()]).await.map(drop)
    }

    /// For walking what is stored. It has no folder.
    pub(super) fn snapshots(&self) -> Result<Snapshots, StoreError> {
        Ok(Snapshots::new(self.this.upgrade().ok_or(StoreError::Fenced)?, PathBuf::new()))
    }
}
