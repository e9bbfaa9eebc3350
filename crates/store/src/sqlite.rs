//! The local back end: one SQLite database in WAL mode.

mod schema;
mod search;
mod sweep;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params};
use rutter_core::{Digest, Head, Input, InputId, Seq, SessionId, Status, Summary};
use tokio::runtime::{Handle, RuntimeFlavor};

pub use self::search::{Indexed, SearchIndex};
pub use self::sweep::{Moment, Position};
use crate::{Base, Blobs, Commit, Epoch, Filter, Log, MAX_BLOB_BYTES, Record, StoreError};

const PAGE_RECORDS: u32 = 512;
const TRANSACTION_BYTES: usize = 1 << 20;
const MAX_SEQ: Seq = u32::MAX as Seq;

pub struct SqliteStore(Arc<Database>);

struct Database {
    path: PathBuf,
    /// Its own connection, so that a long read never holds up a commit.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    /// Counts changes, and puts of what was there already.
    writes: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Failure {
    fn at(self, path: &Path) -> StoreError {
        match self {
            Self::Store(error) => error,
            Self::Sqlite(rusqlite::Error::SqliteFailure(error, _))
                if error.code == ErrorCode::DiskFull
                    || error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE =>
            {
                StoreError::Full(path.to_owned())
            }
            Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                StoreError::Damaged(format!("{} is damaged; restore it from a backup", path.display()))
            }
            other => StoreError::Backend(format!("cannot use {}: {other}", path.display())),
        }
    }
}

/// The WAL is written in order, so a synced transaction makes all before it durable too.
#[derive(Clone, Copy, PartialEq)]
enum Durable {
    Now,
    WithNextAppend,
}

struct Row {
    key: u64,
    epoch: Epoch,
    base: Option<u64>,
    base_seq: Seq,
    head: Head,
}

impl SqliteStore {
    /// Opens or creates the database, and brings it to the current format. It blocks.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let open = || {
            let mut writer = schema::connect(path)?;
            schema::migrate(&mut writer, path)?;
            let reader = schema::connect(path)?;
            Ok(Database {
                path: path.to_owned(),
                reader: reader.into(),
                writer: writer.into(),
                writes: 0.into(),
            })
        };
        open().map(|database| Self(Arc::new(database))).map_err(|failure: Failure| failure.at(path))
    }

    /// Folds the WAL into the database, so that a stopped Host leaves one whole file.
    pub async fn checkpoint(&self) -> Result<(), StoreError> {
        self.blocking(|db| Ok(db.writer.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.0.clone();
        let task = tokio::task::spawn_blocking(move || {
            work(&database).map_err(|failure| failure.at(&database.path))
        });
        task.await.map_err(|error| StoreError::Backend(error.to_string()))?
    }

    async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.blocking(|database| work(&database.reader.lock())).await
    }

    async fn change<T: Send + 'static>(
        &self,
        durable: Durable,
        work: impl FnOnce(&Transaction) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        // A step waits for its commit, so going to another thread and back would only add to it.
        if !self.0.writer.is_locked() && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            let changed = tokio::task::block_in_place(|| self.0.change(durable, work));
            return changed.map_err(|failure| failure.at(&self.0.path));
        }
        self.blocking(move |database| database.change(durable, work)).await
    }
}

impl Database {
    fn change<T>(
        &self,
        durable: Durable,
        work: impl FnOnce(&Transaction) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut writer = self.writer.lock();
        self.writes.fetch_add(1, Ordering::SeqCst);
        writer.pragma_update(None, "synchronous", if durable == Durable::Now { "FULL" } else { "NORMAL" })?;
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    /// Compresses with no lock held, and lets other writers in between its transactions.
    fn put_all(&self, blobs: &[(Digest, Vec<u8>)]) -> Result<(), Failure> {
        self.writes.fetch_add(1, Ordering::SeqCst);
        let (mut blobs, mut compressor) = (blobs.iter().peekable(), zstd::bulk::Compressor::new(3)?);
        while blobs.peek().is_some() {
            let (mut rows, mut size) = (Vec::new(), 0);
            while let Some((digest, bytes)) = blobs.next_if(|_| size < TRANSACTION_BYTES) {
                if bytes.len() > MAX_BLOB_BYTES {
                    return Err(StoreError::TooLarge.into());
                }
                // Sessions share blobs, so a damaged copy is replaced and not passed on.
                let stored = read_packed(&self.reader.lock(), *digest)?;
                if stored.and_then(|packed| unpack(&packed, *digest)).is_none() {
                    size += bytes.len();
                    rows.push((digest.0, compressor.compress(bytes)?));
                }
            }
            if !rows.is_empty() {
                self.change(Durable::WithNextAppend, |db| {
                    let mut insert = db.prepare_cached("REPLACE INTO blobs VALUES (?, ?)")?;
                    Ok(rows.into_iter().try_for_each(|row| insert.execute(row).map(drop))?)
                })?;
            }
        }
        Ok(())
    }
}

fn find(db: &Connection, session: &SessionId) -> Result<Row, Failure> {
    let sql = "SELECT key, epoch, base, base_seq, head_seq, head_digest FROM sessions WHERE id = ?";
    let row = db.prepare_cached(sql)?.query_row([session.as_str()], |row| {
        let head = Head { seq: row.get(4)?, digest: Digest(row.get(5)?) };
        Ok(Row { key: row.get(0)?, epoch: row.get(1)?, base: row.get(2)?, base_seq: row.get(3)?, head })
    });
    Ok(row.optional()?.ok_or_else(|| StoreError::NoSession(session.clone()))?)
}

fn place(key: u64, seq: Seq) -> u64 {
    key << 32 | seq.min(MAX_SEQ)
}

fn read_page(db: &Connection, session: &Row, after: Seq) -> Result<Vec<Record>, Failure> {
    let (mut key, mut base, mut base_seq, mut last) =
        (session.key, session.base, session.base_seq, session.head.seq);
    // A base is older than what starts from it, so this walk ends.
    while let Some(older) = base.filter(|older| after < base_seq && *older < key) {
        (key, last) = (older, last.min(base_seq));
        let mut statement = db.prepare_cached("SELECT base, base_seq FROM sessions WHERE key = ?")?;
        (base, base_seq) = statement.query_row([key], |row| row.try_into())?;
    }
    let sql = "SELECT place, digest, bytes FROM events WHERE place > ? AND place <= ? ORDER BY place LIMIT ?";
    let mut statement = db.prepare_cached(sql)?;
    let records = statement.query_map(params![place(key, after), place(key, last), PAGE_RECORDS], |row| {
        Ok(Record { seq: row.get::<_, u64>(0)? & MAX_SEQ, digest: Digest(row.get(1)?), bytes: row.get(2)? })
    })?;
    Ok(records.collect::<Result<_, _>>()?)
}

/// Spelled out for each case, so that SQLite picks the index.
fn list_sql(filter: &Filter) -> String {
    let conditions = [
        (filter.workspace.is_some(), "workspace = ?1"),
        (filter.status.is_some(), "status = ?2"),
        (filter.hide_archived, "NOT archived"),
        (filter.hide_tasks, "NOT is_task"),
        (filter.with_wakeups, "has_wakeups"),
    ];
    format!(
        "SELECT id, summary FROM summaries JOIN sessions ON key = session WHERE {}
         ORDER BY updated_at DESC, session DESC LIMIT ?3",
        conditions.map(|(wanted, condition)| if wanted { condition } else { "TRUE" }).join(" AND "),
    )
}

fn read_packed(db: &Connection, digest: Digest) -> Result<Option<Vec<u8>>, Failure> {
    let mut statement = db.prepare_cached("SELECT zstd FROM blobs WHERE digest = ?")?;
    Ok(statement.query_row([digest.0], |row| row.get(0)).optional()?)
}

/// `None`: it is altered.
fn unpack(packed: &[u8], digest: Digest) -> Option<Vec<u8>> {
    zstd::decode_all(packed).ok().filter(|bytes| Digest::of(bytes) == digest)
}

#[async_trait]
impl Log for SqliteStore {
    async fn create(&self, session: &SessionId, base: Option<Base>) -> Result<(), StoreError> {
        let session = session.clone();
        self.change(Durable::WithNextAppend, move |db| {
            let (mut base_key, mut head) = (None, Head::EMPTY);
            if let Some(base) = base {
                let row = find(db, &base.session)?;
                let page = read_page(db, &row, base.head.seq.saturating_sub(1))?;
                if page.first().map(Record::head) != Some(base.head) {
                    return Err(StoreError::Conflict(row.head.seq).into());
                }
                (base_key, head) = (Some(row.key), base.head);
            }
            let sql = "INSERT INTO sessions (id, base, base_seq, head_seq, head_digest)
                       VALUES (?1, ?2, ?3, ?3, ?4) ON CONFLICT DO NOTHING";
            match db.execute(sql, params![session.as_str(), base_key, head.seq, head.digest.0])? {
                0 => Err(StoreError::Exists(session).into()),
                _ => Ok(()),
            }
        })
        .await
    }

    /// A claim that a power cut loses is harmless: every writer it fenced was on this machine.
    async fn claim(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        let session = session.clone();
        self.change(Durable::WithNextAppend, move |db| {
            let row = find(db, &session)?;
            db.execute("UPDATE sessions SET epoch = epoch + 1 WHERE key = ?", [row.key])?;
            Ok(row.epoch + 1)
        })
        .await
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        expected_seq: Seq,
        commit: Commit,
    ) -> Result<(), StoreError> {
        let session = session.clone();
        self.change(Durable::Now, move |db| {
            let row = find(db, &session)?;
            commit.check(epoch, expected_seq, row.epoch, row.head)?;
            let mut insert = db.prepare_cached("INSERT INTO events VALUES (?, ?, ?)")?;
            for record in &commit.records {
                insert.execute(params![place(row.key, record.seq), record.digest.0, record.bytes])?;
            }
            if let Some(last) = commit.records.last() {
                db.prepare_cached("UPDATE sessions SET head_seq = ?, head_digest = ? WHERE key = ?")?
                    .execute(params![last.seq, last.digest.0, row.key])?;
            }
            if let Some(summary) = &commit.summary {
                db.prepare_cached("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
                    params![
                        row.key,
                        summary.status.as_str(),
                        summary.workspace.to_string_lossy(),
                        summary.updated_at,
                        summary.archived,
                        summary.parent.is_some(),
                        serde_json::to_string(summary)?,
                        summary.has_wakeups,
                    ],
                )?;
            }
            for input in &commit.taken {
                db.prepare_cached("DELETE FROM inbox WHERE session = ? AND id = ?")?
                    .execute(params![row.key, input.as_str()])?;
            }
            Ok(())
        })
        .await
    }

    async fn head(&self, session: &SessionId) -> Result<Head, StoreError> {
        let session = session.clone();
        self.query(move |db| Ok(find(db, &session)?.head)).await
    }

    async fn read(&self, session: &SessionId, after: Seq) -> Result<Vec<Record>, StoreError> {
        let session = session.clone();
        self.query(move |db| read_page(db, &find(db, &session)?, after)).await
    }

    async fn post(&self, session: &SessionId, id: &InputId, input: &Input) -> Result<(), StoreError> {
        let (session, id, input) = (session.clone(), id.clone(), input.clone());
        self.change(Durable::Now, move |db| {
            let values = params![find(db, &session)?.key, id.as_str(), serde_json::to_string(&input)?];
            db.execute("INSERT INTO inbox VALUES (?, ?, ?) ON CONFLICT DO NOTHING", values)?;
            Ok(())
        })
        .await
    }

    async fn inbox(&self, session: &SessionId) -> Result<Vec<(InputId, Input)>, StoreError> {
        let session = session.clone();
        self.query(move |db| {
            let mut statement =
                db.prepare_cached("SELECT id, input FROM inbox WHERE session = ? ORDER BY rowid")?;
            let rows =
                statement.query_map([find(db, &session)?.key], |row| <(String, String)>::try_from(row))?;
            rows.map(|row| {
                let (id, input) = row?;
                let entry = id.try_into().ok().zip(serde_json::from_str(&input).ok());
                Ok(entry.ok_or_else(|| StoreError::Damaged("its inbox cannot be read".to_owned()))?)
            })
            .collect()
        })
        .await
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        let session = session.clone();
        self.change(Durable::Now, move |db| {
            let key = find(db, &session)?.key;
            db.execute("DELETE FROM summaries WHERE session = ?", [key])?;
            db.execute("DELETE FROM inbox WHERE session = ?", [key])?;
            db.execute("UPDATE sessions SET id = NULL WHERE key = ?", [key])?;
            // Its own base may be a deleted session that only it still needed.
            let mut next = Some(key);
            while let Some(key) = next.take() {
                let shared: Option<Seq> =
                    db.query_row("SELECT max(base_seq) FROM sessions WHERE base = ?", [key], |row| {
                        row.get(0)
                    })?;
                let range = [place(key, shared.unwrap_or(0)), place(key, MAX_SEQ)];
                db.execute("DELETE FROM events WHERE place > ? AND place <= ?", range)?;
                if shared.is_none() {
                    let base: Option<u64> =
                        db.query_row("DELETE FROM sessions WHERE key = ? RETURNING base", [key], |row| {
                            row.get(0)
                        })?;
                    next = db
                        .query_row("SELECT key FROM sessions WHERE key = ? AND id IS NULL", [base], |row| {
                            row.get(0)
                        })
                        .optional()?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<(SessionId, Summary)>, StoreError> {
        self.query(move |db| {
            let workspace = filter.workspace.as_deref().map(Path::to_string_lossy);
            let values =
                params![workspace, filter.status.map(Status::as_str), filter.limit.map_or(-1, i64::from)];
            let mut statement = db.prepare_cached(&list_sql(&filter))?;
            let mut sessions = Vec::new();
            for row in statement.query_map(values, |row| <(String, String)>::try_from(row))? {
                let (id, summary) = row?;
                // One bad line hides no other. Opening the session writes it anew.
                sessions
                    .extend(id.try_into().map(|id| (id, serde_json::from_str(&summary).unwrap_or_default())));
            }
            Ok(sessions)
        })
        .await
    }
}

#[async_trait]
impl Blobs for SqliteStore {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        self.blocking(move |database| {
            let digest = Digest::of(&bytes);
            database.put_all(&[(digest, bytes)]).map(|()| digest)
        })
        .await
    }

    async fn put_all(&self, blobs: Vec<Vec<u8>>) -> Result<(), StoreError> {
        let named = blobs.into_iter().map(|bytes| (Digest::of(&bytes), bytes));
        self.blocking(move |database| database.put_all(&Vec::from_iter(named))).await
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.blocking(move |database| {
            let packed = read_packed(&database.reader.lock(), digest)?;
            Ok(packed
                .and_then(|packed| unpack(&packed, digest))
                .ok_or_else(|| StoreError::bad_blob(digest))?)
        })
        .await
    }
}

#[cfg(test)]
mod tests;
