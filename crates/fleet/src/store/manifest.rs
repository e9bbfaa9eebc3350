//! A manifest: a session's head as an object, from which the database can be rebuilt.

use rutter_core::{Digest, Head, Seq, SessionId, Summary};
use rutter_store::StoreError;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Json;

use super::segment::Span;
use super::{FleetStore, digest, failed};

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
pub(super) enum Manifest {
    #[serde(rename = "session/1")]
    Session(Box<State>),
    /// It stays for good, so that no older manifest, however late it arrives, brings the session back.
    #[serde(rename = "deleted/1")]
    Tombstone,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) head: Head,
    pub(super) segments: Vec<Span>,
    pub(super) image: Option<Digest>,
    pub(super) summary: Option<Summary>,
    pub(super) base_seq: Seq,
    pub(super) checkpoint_seq: Option<Seq>,
}

/// Of a session's manifests, the one with the highest version counts.
pub(super) fn name(session: &str, version: i64) -> String {
    format!("manifests/{session}.{version}")
}

pub(super) fn parse_name(name: &str) -> Option<(SessionId, i64)> {
    let (session, version) = name.strip_prefix("manifests/")?.split_once('.')?;
    Some((session.parse().ok()?, version.parse().ok()?))
}

impl FleetStore {
    /// Does nothing if the latest is up to date.
    pub(super) async fn write_manifest(&self, session: &SessionId) -> Result<(), StoreError> {
        let rows = self.query("SELECT * FROM begin_manifest($1, $2)", &[&session.as_str()]).await?;
        let Some(row) = rows.first() else { return Ok(()) };
        let seq = |column| row.get::<_, Option<i64>>(column).map(i64::unsigned_abs);
        let state = State {
            head: Head { seq: seq("head_seq").unwrap_or(0), digest: digest(row.get("head_digest"))? },
            segments: row.try_get::<_, Json<_>>("segments").map_err(failed)?.0,
            image: row.get::<_, Option<&[u8]>>("image").map(digest).transpose()?,
            summary: row.get::<_, Option<&str>>("summary").and_then(|json| serde_json::from_str(json).ok()),
            base_seq: seq("base_seq").unwrap_or(0),
            checkpoint_seq: seq("checkpoint_seq"),
        };
        self.publish(
            session.as_str(),
            row.get("version"),
            row.get("changes"),
            Manifest::Session(state.into()),
        )
        .await
    }

    /// Those that a worker did not live to write.
    pub(super) async fn write_overdue_manifests(&self) -> Result<(), StoreError> {
        let sql = "SELECT id FROM sessions WHERE tenant = $1 AND changes > manifested
                   AND NOT EXISTS (SELECT FROM leases WHERE tenant = $1 AND session = id AND token IS NOT NULL)";
        for row in self.query(sql, &[]).await? {
            self.write_manifest(&row.get::<_, &str>(0).parse().map_err(failed)?).await?;
        }
        self.write_tombstones(None).await.map(drop)
    }

    /// Those that are due, for one session or for all. Returns how many.
    pub(super) async fn write_tombstones(&self, session: Option<&SessionId>) -> Result<usize, StoreError> {
        let sql = format!(
            "SELECT session, version FROM manifests WHERE tenant = $1 AND tombstone AND NOT written AND {}",
            if session.is_some() { "session = $2" } else { "$2::text IS NULL" }
        );
        let rows = self.query(&sql, &[&session.map(SessionId::as_str)]).await?;
        for row in &rows {
            self.publish(row.get(0), row.get(1), 0, Manifest::Tombstone).await?;
        }
        Ok(rows.len())
    }

    async fn publish(
        &self,
        session: &str,
        version: i64,
        changes: i64,
        manifest: Manifest,
    ) -> Result<(), StoreError> {
        let json = serde_json::to_vec(&manifest).map_err(failed)?;
        self.backend.bucket.put(&self.path(&name(session, version)), json.into()).await?;
        self.query("SELECT finish_manifest($1, $2, $3, $4)", &[&session, &version, &changes]).await.map(drop)
    }
}
