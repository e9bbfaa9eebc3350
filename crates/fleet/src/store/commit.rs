//! A commit: its objects go to the bucket, and then one statement moves the head.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use rutter_core::{Digest, InputId, Seq, SessionId, Summary, Usage};
use rutter_store::{Commit, Epoch, Record, StoreError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::types::Json;

use super::segment::{Entry, MAX_WEIGHT};
use super::upload::Upload;
use super::{FleetStore, bigint, failed, quota};
use crate::backend::channel;
use crate::monitor::METRICS;

/// A larger field is read from its pack.
const INLINE_BYTES: usize = 1 << 20;
/// No real reply comes near it, and the day's sum cannot overflow.
const MAX_TOKENS: u64 = 1 << 32;

/// As much of an event as the control plane needs.
#[derive(Deserialize)]
struct Gist<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default)]
    usage: Usage,
}

/// The tokens that these events spent here, and their last compaction checkpoint.
fn tally(records: &[Record]) -> (u64, Option<Seq>) {
    let (mut tokens, mut checkpoint) = (0u64, None);
    for record in records {
        let Ok(Gist { kind, usage }) = serde_json::from_slice(&record.bytes) else { continue };
        match kind {
            "model_response" | "summary_response" => tokens = tokens.saturating_add(usage.fresh()),
            "session_imported" | "session_received" => tokens = 0,
            "compacted" => checkpoint = Some(record.seq),
            _ => {}
        }
    }
    (tokens.min(MAX_TOKENS), checkpoint)
}

/// A path may be longer than an index allows.
pub(super) fn workspace_key(workspace: &Path) -> Digest {
    Digest::of(workspace.as_os_str().as_bytes())
}

/// As the SQL function `set_summary` takes it.
pub(super) fn line(summary: &Summary) -> Result<Value, StoreError> {
    Ok(json!({
        "summary": serde_json::to_string(summary).map_err(failed)?,
        "status": summary.status.as_str(),
        "wake_at": summary.wake_at.map(bigint),
        "updated_at": bigint(summary.updated_at),
        "workspace": workspace_key(&summary.workspace),
        "archived": summary.archived,
        "is_task": summary.parent.is_some(),
        "has_wakeups": summary.has_wakeups,
    }))
}

impl FleetStore {
    pub(super) async fn commit(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        Commit { records, summary, taken, image }: Commit,
    ) -> Result<(), StoreError> {
        let began = Instant::now();
        self.writer(session)?;
        // No head is at -1, so the fence refuses a gap as it refuses any other conflict.
        let follows =
            records.iter().zip(1..).all(|(record, nth)| expected_seq.checked_add(nth) == Some(record.seq));
        let expected = if follows { bigint(expected_seq) } else { -1 };
        let (head, (tokens, checkpoint)) = (records.last().map(Record::head), tally(&records));
        let blobs = self.pending();
        let (segments, packs) = tokio::try_join!(self.upload_records(records), self.upload_blobs(&blobs))?;

        // If the answer is lost the call is repeated, and then finds its own objects registered.
        let sql = "SELECT * FROM commit_events($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        let row = self
            .change(
                session,
                sql,
                &[
                    &bigint(epoch),
                    &expected,
                    &Json(segments.and(packs)),
                    &head.map(|head| bigint(head.seq)),
                    &head.map(|head| head.digest.0.to_vec()),
                    &image.map(|image| image.0.to_vec()),
                    &checkpoint.map(bigint),
                    &summary.as_ref().map(line).transpose()?,
                    &Vec::from_iter(taken.iter().map(InputId::as_str)),
                    &bigint(tokens),
                    &channel(&self.tenant, session),
                ],
            )
            .await?;
        match row.get("outcome") {
            "conflict" => return Err(StoreError::Conflict(row.get::<_, i64>("head").unsigned_abs())),
            "landed" => _ = METRICS.commits_read_back.inc(),
            _ => {}
        }
        self.no_longer_pending(blobs);
        *self.over_quota.lock() = quota::refusal(&row);
        self.note_commit(session);
        METRICS.commit_seconds.observe(began.elapsed().as_secs_f64());
        Ok(())
    }

    async fn upload_records(&self, records: Vec<Record>) -> Result<Upload, StoreError> {
        let (mut upload, mut entries, mut weight) = (Upload::default(), Vec::new(), 0);
        let mut records = records.into_iter().peekable();
        while let Some(record) = records.next() {
            let digests = Vec::from_iter(record.spilled().unwrap_or_default().into_values());
            let spilled = self.find(&digests).await?.into_values().filter(|blob| blob.len() <= INLINE_BYTES);
            let entry = Entry { record, spilled: spilled.collect() };
            weight += entry.weight();
            entries.push(entry);
            if weight >= MAX_WEIGHT || records.peek().is_none() {
                weight = 0;
                upload = upload.and(self.upload_segment(std::mem::take(&mut entries)).await?);
            }
        }
        Ok(upload)
    }
}
