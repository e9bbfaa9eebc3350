//! A full-text index of every session. It is a projection in a file of its own, which may be deleted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};
use rutter_core::{Event, Fact, Millis, Seq, SessionId, spoken, text};

use super::{Failure, MAX_SEQ, place};
use crate::StoreError;

/// Trigrams find any substring, in Chinese too, where words have no spaces between them.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS indexed (key INTEGER PRIMARY KEY, id TEXT UNIQUE, seq INTEGER, updated_at INTEGER);
    CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5 (text, tokenize = 'trigram');
";
const MAX_WORDS: usize = 16;

/// All its methods block.
pub struct SearchIndex {
    db: Connection,
    path: PathBuf,
}

/// How far a session has been indexed, and its summary's time when that was its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexed {
    pub seq: Seq,
    pub updated_at: Millis,
}

impl SearchIndex {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let db = Connection::open(path).and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
        Ok(Self { db: db.map_err(|error| Failure::from(error).at(path))?, path: path.to_owned() })
    }

    pub fn progress(&mut self) -> Result<BTreeMap<String, Indexed>, StoreError> {
        self.with(|db| {
            let mut statement = db.prepare("SELECT id, seq, updated_at FROM indexed")?;
            let rows = statement.query_map([], |row| {
                Ok((row.get(0)?, Indexed { seq: row.get(1)?, updated_at: row.get(2)? }))
            });
            rows?.collect()
        })
    }

    pub fn add<'a>(
        &mut self,
        session: &SessionId,
        events: impl Iterator<Item = &'a Event>,
        reached: Indexed,
    ) -> Result<(), StoreError> {
        self.with(|db| {
            let sql = "INSERT INTO indexed (id, seq, updated_at) VALUES (?1, ?2, ?3)
                       ON CONFLICT (id) DO UPDATE SET seq = ?2, updated_at = ?3 RETURNING key";
            let key =
                db.query_row(sql, params![session.as_str(), reached.seq, reached.updated_at], |row| {
                    row.get(0)
                })?;
            let mut insert = db.prepare_cached("REPLACE INTO texts (rowid, text) VALUES (?, ?)")?;
            for (seq, text) in events.filter_map(|event| Some((event.seq, searchable(&event.fact)?))) {
                insert.execute(params![place(key, seq), text])?;
            }
            Ok(())
        })
    }

    pub fn forget(&mut self, session: &SessionId) -> Result<(), StoreError> {
        self.with(|db| {
            let mut remove = db.prepare("DELETE FROM indexed WHERE id = ? RETURNING key")?;
            let keys =
                remove.query_map([session.as_str()], |row| row.get(0))?.collect::<Result<Vec<u64>, _>>()?;
            for key in keys {
                db.execute(
                    "DELETE FROM texts WHERE rowid BETWEEN ? AND ?",
                    [place(key, 0), place(key, MAX_SEQ)],
                )?;
            }
            Ok(())
        })
    }

    /// The sessions that hold every word, each with a line that holds the first.
    pub fn find(&mut self, query: &str) -> Result<BTreeMap<String, String>, StoreError> {
        self.with(|db| {
            let mut words = query.split_whitespace().take(MAX_WORDS);
            let Some(first) = words.next() else { return Ok(BTreeMap::new()) };
            let mut found = holders(db, first)?;
            for word in words {
                let also = holders(db, word)?;
                found.retain(|id, _| also.contains_key(id));
            }
            let mut read = db.prepare("SELECT text FROM texts WHERE rowid = ?")?;
            let excerpt =
                |(id, row)| Ok((id, around(&read.query_row([row], |row| row.get::<_, String>(0))?, first)));
            found.into_iter().map(excerpt).collect()
        })
    }

    fn with<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        let done =
            self.db.transaction().and_then(|db| work(&db).and_then(|value| db.commit().map(|()| value)));
        done.map_err(|error| Failure::from(error).at(&self.path))
    }
}

/// Each session that holds the word, with the first row that does.
fn holders(db: &Connection, word: &str) -> rusqlite::Result<BTreeMap<String, u64>> {
    // A word that is shorter than a trigram needs a scan. Either way it is quoted, and so only text.
    let (test, pattern) = if word.chars().count() < 3 {
        ("text || '' GLOB ?", any_case(word))
    } else {
        ("texts MATCH ?", format!("\"{}\"", text::printable(word).replace('"', "\"\"")))
    };
    let sql = format!(
        "SELECT id, first FROM indexed
         JOIN (SELECT rowid >> 32 AS holder, min(rowid) AS first FROM texts WHERE {test} GROUP BY 1) ON holder = key"
    );
    db.prepare(&sql)?.query_map([pattern], |row| row.try_into())?.collect()
}

/// A GLOB pattern for the word anywhere, in any letter case.
fn any_case(word: &str) -> String {
    let either = |c: char| match c {
        '^' | ']' => c.to_string(),
        _ => format!("[{c}{}{}]", c.to_lowercase(), c.to_uppercase()),
    };
    format!("*{}*", word.chars().map(either).collect::<String>())
}

fn searchable(fact: &Fact) -> Option<String> {
    match fact {
        Fact::UserMessage(message) => Some(message.text.clone()),
        Fact::SessionRenamed { title } => Some(title.clone()),
        Fact::ModelResponse { blocks, .. } => Some(spoken(blocks)),
        // Written anew, as a model may have sent its Chinese as escapes.
        Fact::FunctionCall { arguments, .. } => {
            Some(arguments.parse::<serde_json::Value>().ok()?.to_string())
        }
        Fact::FunctionResponse { output, .. } => Some(output.text.clone()),
        _ => None,
    }
}

fn around(whole: &str, word: &str) -> String {
    let at = whole.to_ascii_lowercase().find(&word.to_ascii_lowercase()).unwrap_or(0);
    let before = text::tail(text::head(whole, at), 30).rsplit('\n').next().unwrap_or_default();
    text::one_line(whole.get(at - before.len()..).unwrap_or_default(), 100)
}
