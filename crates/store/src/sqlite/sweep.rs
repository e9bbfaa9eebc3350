//! What a collection needs: every reference, every blob, and a safe way to remove some.

use std::sync::atomic::Ordering;

use rutter_core::{Digest, Input};

use super::{MAX_SEQ, PAGE_RECORDS, SqliteStore};
use crate::{Record, StoreError};

/// Tells whether anything has been stored since.
#[derive(Clone, Copy, PartialEq)]
pub struct Moment(u64);

/// Where an event lies among those of all logs.
#[derive(Clone, Copy, Default)]
pub struct Position(u64);

impl Position {
    pub fn same_log(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

impl SqliteStore {
    pub fn moment(&self) -> Moment {
        Moment(self.0.writes.load(Ordering::SeqCst))
    }

    /// The next records, log after log, with those that only forks still share. None only at the end.
    pub async fn all_records(&self, after: Position) -> Result<Vec<(Position, Record)>, StoreError> {
        self.query(move |db| {
            let mut statement =
                db.prepare("SELECT place, digest, bytes FROM events WHERE place > ? ORDER BY place LIMIT ?")?;
            let rows = statement.query_map((after.0, PAGE_RECORDS), |row| {
                let (place, digest, bytes): (u64, _, _) = row.try_into()?;
                Ok((Position(place), Record { seq: place & MAX_SEQ, digest: Digest(digest), bytes }))
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    /// What waits in any inbox.
    pub async fn all_inputs(&self) -> Result<Vec<Input>, StoreError> {
        self.query(|db| {
            let mut statement = db.prepare("SELECT input FROM inbox")?;
            let rows: Vec<String> = statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok(rows.iter().filter_map(|input| serde_json::from_str(input).ok()).collect())
        })
        .await
    }

    /// Each with its compressed size.
    pub async fn all_blobs(&self) -> Result<Vec<(Digest, u64)>, StoreError> {
        self.query(|db| {
            let mut statement = db.prepare("SELECT digest, length(zstd) FROM blobs")?;
            Ok(statement
                .query_map([], |row| Ok((Digest(row.get(0)?), row.get(1)?)))?
                .collect::<Result<_, _>>()?)
        })
        .await
    }

    /// Removes the blobs and shrinks the file. Does nothing, and gives false, if anything has been stored `since`.
    pub async fn sweep(&self, blobs: Vec<Digest>, since: Moment) -> Result<bool, StoreError> {
        self.blocking(move |database| {
            // With the reader held too, no `put` can find a blob that is about to go.
            let (mut writer, _reader) = (database.writer.lock(), database.reader.lock());
            if Moment(database.writes.load(Ordering::SeqCst)) != since {
                return Ok(false);
            }
            let transaction = writer.transaction()?;
            for blob in blobs {
                transaction.prepare_cached("DELETE FROM blobs WHERE digest = ?")?.execute([blob.0])?;
            }
            transaction.commit()?;
            writer
                .execute_batch("PRAGMA wal_checkpoint(TRUNCATE); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?;
            Ok(true)
        })
        .await
    }
}
