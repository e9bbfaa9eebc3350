//! The database's format, and the way from each older one.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::Failure;
use crate::StoreError;

/// Entry N takes format N to N + 1. A released entry is never changed.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY,
        id TEXT UNIQUE, -- NULL once deleted, while others still start from it
        epoch INTEGER NOT NULL DEFAULT 0,
        base INTEGER,
        base_seq INTEGER NOT NULL,
        head_seq INTEGER NOT NULL,
        head_digest BLOB NOT NULL
    ) STRICT;

    -- `place` is the session's key << 32 | seq, so that a session's events lie together in one tree.
    CREATE TABLE events (place INTEGER PRIMARY KEY, digest BLOB NOT NULL, bytes BLOB NOT NULL) STRICT;

    CREATE TABLE blobs (digest BLOB NOT NULL UNIQUE, zstd BLOB NOT NULL) STRICT;

    CREATE TABLE inbox (session INTEGER NOT NULL, id TEXT NOT NULL, input TEXT NOT NULL, UNIQUE (session, id)) STRICT;

    -- A projection of the events.
    CREATE TABLE summaries (
        session INTEGER PRIMARY KEY,
        status TEXT NOT NULL,
        workspace TEXT NOT NULL,
        updated_at INTEGER NOT NULL,
        archived INTEGER NOT NULL,
        is_task INTEGER NOT NULL,
        summary TEXT NOT NULL
    ) STRICT;
    CREATE INDEX by_time ON summaries (updated_at);
    CREATE INDEX by_status ON summaries (status, updated_at);
    CREATE INDEX by_workspace ON summaries (workspace, updated_at);
"];

pub(super) fn connect(path: &Path) -> Result<Connection, Failure> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // macOS needs `fullfsync` for a sync to reach the disk; elsewhere it does nothing.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON;",
    )?;
    Ok(connection)
}

pub(super) fn migrate(connection: &mut Connection, path: &Path) -> Result<(), Failure> {
    apply(connection, path, MIGRATIONS)
}

fn apply(connection: &mut Connection, path: &Path, migrations: &[&str]) -> Result<(), Failure> {
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format as usize > migrations.len() {
        return Err(StoreError::TooNew(path.display().to_string()).into());
    }
    for (migration, reached) in migrations.iter().zip(1u32..).skip(format as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", reached)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_run_once_each_and_whole_or_not_at_all() {
        let (mut db, path) = (Connection::open_in_memory().unwrap(), Path::new("db"));
        let steps = [
            "CREATE TABLE t (n); INSERT INTO t VALUES (1)",
            "UPDATE t SET n = n + 1",
            "DELETE FROM t; nonsense",
        ];
        assert!(apply(&mut db, path, &steps[..1]).is_ok());
        assert!(apply(&mut db, path, &steps).is_err());
        assert!(apply(&mut db, path, &steps[..2]).is_ok());
        assert_eq!(db.query_row("SELECT n FROM t", [], |row| row.get(0)), Ok(2));
        assert!(matches!(apply(&mut db, path, &steps[..1]), Err(Failure::Store(StoreError::TooNew(_)))));
    }
}
