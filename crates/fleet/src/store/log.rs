//! A tenant's logs.

use async_trait::async_trait;
use rutter_core::{Head, Input, InputId, Seq, SessionId, Status, Summary};
use rutter_store::{Base, Commit, Epoch, Filter, Log, Record, StoreError};

use super::commit::workspace_key;
use super::segment::{Entry, MAX_WEIGHT, Span};
use super::{FleetStore, bigint, digest, failed};
use crate::backend::channel;

const PAGE_RECORDS: usize = 2048;
const PAGE_BYTES: usize = 4 << 20;
/// So many segments are fetched together, as the next pages will need them.
const READ_AHEAD: i64 = 64;

impl FleetStore {
    /// Those that hold events after `after`, in order.
    pub(super) async fn spans(
        &self,
        session: &SessionId,
        after: Seq,
        limit: i64,
    ) -> Result<Vec<Span>, StoreError> {
        let sql = "SELECT later.* FROM sessions LEFT JOIN (
                       SELECT first_seq, last_seq, object, weight FROM segments
                       WHERE tenant = $1 AND session = $2 AND last_seq > $3 ORDER BY last_seq LIMIT $4
                   ) AS later ON true WHERE tenant = $1 AND id = $2 ORDER BY last_seq";
        let rows = self.query(sql, &[&session.as_str(), &bigint(after), &limit]).await?;
        if rows.is_empty() {
            return Err(StoreError::NoSession(session.clone()));
        }
        Ok(rows.iter().filter(|row| row.get::<_, Option<&str>>("object").is_some()).map(Span::of).collect())
    }

    async fn page(&self, spans: &[Span], after: Seq) -> Result<Vec<Record>, StoreError> {
        let spans = up_to(spans.iter().cloned(), MAX_WEIGHT, |span| span.weight);
        let segments = match self.segments(&spans).await {
            // The events before the damage can still be read.
            Err(StoreError::Damaged(_)) if spans.len() > 1 => self.segments(&spans[..1]).await,
            read => read,
        }?;
        let entries = spans.iter().zip(&segments).flat_map(|(span, entries)| span.within(entries));
        let entries = entries.skip_while(|entry| entry.record.seq <= after).take(PAGE_RECORDS);
        let page = up_to(entries, PAGE_BYTES, |entry| Entry::weight(entry));
        Ok(page.into_iter().map(|entry| self.offer(entry)).collect())
    }
}

/// The first items, with the one that reaches `limit`.
fn up_to<T>(items: impl Iterator<Item = T>, limit: usize, weight: impl Fn(&T) -> usize) -> Vec<T> {
    let mut total = 0;
    let has_room = |item: &T| {
        let before = total;
        total += weight(item);
        before < limit
    };
    items.take_while(has_room).collect()
}

#[async_trait]
impl Log for FleetStore {
    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError> {
        self.writer(session)?;
        if let Some(Base { session, head }) = &base {
            let after = head.seq.saturating_sub(1);
            let page = self.page(&self.spans(session, after, 1).await?, after).await?;
            if page.first().map(Record::head) != Some(*head) {
                return Err(StoreError::Conflict(self.head(session).await?.seq));
            }
        }
        let (from, head) = base.as_ref().map_or((None, Head::EMPTY), |base| (Some(&base.session), base.head));
        let creation = uuid::Uuid::new_v4().to_string();
        let sql = "SELECT create_session($1, $2, $3, $4, $5, $6)";
        let (from_id, seq, digest) = (from.map(SessionId::as_str), bigint(head.seq), &head.digest.0[..]);
        match self.about(session, sql, &[&creation, &from_id, &seq, &digest]).await?.get(0) {
            Some("done") => drop(self.created.lock().insert(session.clone())),
            Some("absent") => return Err(StoreError::NoSession(from.unwrap_or(session).clone())),
            _ => return Err(StoreError::Exists(session.clone())),
        }
        Ok(())
    }

    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        let row = self.change(session, "SELECT * FROM claim_session($1, $2, $3)", &[]).await?;
        Ok(row.get::<_, i64>("claimed").unsigned_abs())
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        commit: Commit,
    ) -> Result<(), StoreError> {
        self.commit(session, epoch, expected_seq, commit).await
    }

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError> {
        let sql = "SELECT head_seq, head_digest FROM sessions WHERE tenant = $1 AND id = $2";
        let row = self.about(session, sql, &[]).await?;
        Ok(Head { seq: row.get::<_, i64>(0).unsigned_abs(), digest: digest(row.get(1))? })
    }

    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError> {
        let mut spans = self.spans(session, after, READ_AHEAD).await?;
        loop {
            let page = self.page(&spans, after).await;
            let Err(StoreError::Damaged(_)) = page else { return page };
            // They may have been merged and collected while this reader was paused.
            let tried = std::mem::replace(&mut spans, self.spans(session, after, READ_AHEAD).await?);
            if tried.first() == spans.first() {
                return page;
            }
        }
    }

    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError> {
        let input = serde_json::to_string(input).map_err(failed)?;
        // An input may name images.
        self.store_now(self.pending()).await?;
        self.change(session, "SELECT * FROM post_input($1, $2, $3, $4, $5)", &[&id.as_str(), &input])
            .await
            .map(drop)
    }

    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError> {
        let sql = "SELECT ARRAY(SELECT id FROM inbox WHERE tenant = $1 AND session = $2 ORDER BY place),
                       ARRAY(SELECT input FROM inbox WHERE tenant = $1 AND session = $2 ORDER BY place)
                   FROM sessions WHERE tenant = $1 AND id = $2";
        let row = self.about(session, sql, &[]).await?;
        let entries = row.get::<_, Vec<&str>>(0).into_iter().zip(row.get::<_, Vec<&str>>(1));
        let entries = entries.map(|(id, input)| id.parse().ok().zip(serde_json::from_str(input).ok()));
        entries
            .collect::<Option<_>>()
            .ok_or_else(|| StoreError::Damaged("its inbox cannot be read".to_owned()))
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        let sql = "SELECT * FROM delete_session($1, $2, $3, $4)";
        match self.change(session, sql, &[&channel(&self.tenant, session)]).await {
            Ok(_) => self.write_tombstones(Some(session)).await.map(drop),
            // A tombstone that is still to be written shows that an earlier try went through.
            Err(StoreError::NoSession(_)) if self.write_tombstones(Some(session)).await? > 0 => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError> {
        // Spelled out for each case, so that the planner picks the index.
        let sql = format!(
            "SELECT id, summary FROM sessions WHERE tenant = $1 AND updated_at IS NOT NULL AND {} AND {} {} {} {}
             ORDER BY updated_at DESC LIMIT $4",
            if filter.workspace.is_some() { "workspace = $2" } else { "$2::bytea IS NULL" },
            if filter.status.is_some() { "status = $3" } else { "$3::text IS NULL" },
            if filter.hide_archived { "AND NOT archived" } else { "" },
            if filter.hide_tasks { "AND NOT is_task" } else { "" },
            if filter.with_wakeups { "AND has_wakeups" } else { "" },
        );
        let workspace = filter.workspace.map(|path| workspace_key(&path).0.to_vec());
        let (status, limit) = (filter.status.map(Status::as_str), filter.limit.map(i64::from));
        let rows = self.query(&sql, &[&workspace, &status, &limit]).await?;
        // One bad line hides no other. Opening the session writes it anew.
        let sessions = rows.iter().filter_map(|row| {
            Some((row.get::<_, &str>(0).parse().ok()?, serde_json::from_str(row.get(1)).unwrap_or_default()))
        });
        Ok(sessions.collect())
    }
}
