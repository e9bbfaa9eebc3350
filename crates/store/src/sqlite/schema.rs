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
",
    r#"
    ALTER TABLE summaries ADD COLUMN has_wakeups INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX with_wakeups ON summaries (updated_at) WHERE has_wakeups;

    -- Until it has run here, an imported session is listed under no folder: a stranger named that.
    UPDATE summaries SET workspace = '', summary = json_set(summary, '$.workspace', '')
    WHERE json_valid(summary) AND (
        SELECT instr(bytes, CAST('"type":"session_imported"' AS BLOB)) FROM events
        WHERE place BETWEEN session << 32 AND (session << 32) + 0xffffffff
            AND (instr(bytes, CAST('"type":"session_imported"' AS BLOB))
                OR instr(bytes, CAST('"workspace_id":' AS BLOB)))
        ORDER BY place DESC LIMIT 1
    );
"#];

pub(super) fn connect(path: &Path) -> Result<Connection, Failure> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // macOS needs `fullfsync` for a sync to reach the disk; elsewhere it does nothing.
    // A sync is cheaper where the file need not grow, so the WAL is written over early.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA wal_autocheckpoint = 400; PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON;",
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

    #[tokio::test]
    async fn format_1_keeps_its_sessions_and_finds_sleepers_by_an_index() {
        use crate::{Filter, Log, SqliteStore};

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let mut db = connect(&path).unwrap();
        apply(&mut db, &path, &MIGRATIONS[..1]).unwrap();
        let old = "INSERT INTO sessions VALUES (1, 's', 0, NULL, 0, 0, zeroblob(32));
                   INSERT INTO summaries VALUES (1, 'idle', '/w', 1, 0, 0, '{}')";
        db.execute_batch(old).unwrap();

        let store = SqliteStore::open(&path).unwrap();
        let sleepers = Filter { with_wakeups: true, ..Filter::default() };
        assert_eq!(store.list(Filter::default()).await.unwrap().len(), 1);
        assert_eq!(store.list(sleepers.clone()).await.unwrap(), []);
        let explain = format!("EXPLAIN QUERY PLAN {}", crate::sqlite::list_sql(&sleepers));
        let plan: String = connect(&path).unwrap().query_row(&explain, [0, 0, 1], |row| row.get(3)).unwrap();
        assert!(plan.contains("INDEX with_wakeups"), "{plan}");
    }

    #[test]
    fn format_2_takes_the_folder_only_from_an_import_that_has_not_run() {
        let (mut db, path) = (Connection::open_in_memory().unwrap(), Path::new("db"));
        apply(&mut db, path, &MIGRATIONS[..1]).unwrap();
        let (turn, import) = (r#"{"workspace_id":"1"}"#, r#"{"type":"session_imported"}"#);
        for (key, events) in (1..).zip([[turn, "{}", "{}"], [turn, import, "{}"], [turn, import, turn]]) {
            let summary = r#"INSERT INTO summaries VALUES (?, 'idle', '/w', 1, 0, 0, '{"workspace":"/w"}')"#;
            db.execute(summary, [key]).unwrap();
            for (seq, event) in (1..).zip(events) {
                let insert = "INSERT INTO events VALUES ((? << 32) + ?, x'', ?)";
                db.execute(insert, (key, seq, event.as_bytes())).unwrap();
            }
        }

        apply(&mut db, path, MIGRATIONS).unwrap();
        let both =
            "SELECT group_concat(workspace || (summary ->> 'workspace') ORDER BY session) FROM summaries";
        assert_eq!(db.query_row(both, [], |row| row.get::<_, String>(0)).unwrap(), "/w/w,,/w/w");
    }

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
