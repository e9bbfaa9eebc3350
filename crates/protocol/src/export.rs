//! A session as one file of JSON lines: a header, each event after the blobs it needs, and an end mark.

use std::io::{self, BufRead, Read};

use rutter_core::{Head, SessionId};
use serde::{Deserialize, Serialize};

use crate::{Binary, Import, MAX_FRAME_BYTES, StoredRecord};

pub const EXPORT_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportLine {
    RutterSession { format: u32, id: SessionId },
    Blob(Binary),
    Record(StoredRecord),
    End(Head),
}

/// It reads as a sentence after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is cut short")]
    CutShort,
    #[error("line {0} is not from `rutter export`")]
    Foreign(u64),
    #[error("a newer Rutter wrote it; upgrade")]
    TooNew,
    #[error("its first line is missing")]
    NoHeader,
    #[error("some of its events are missing")]
    Incomplete,
}

/// Hands out the blobs one at a time, and gathers the records. The Host checks their chain.
pub struct ExportReader<R> {
    lines: Lines<R>,
    import: Import,
}

impl<R: BufRead> ExportReader<R> {
    pub fn open(source: R) -> Result<Self, ExportError> {
        let mut lines = Lines { source, number: 0 };
        match lines.next()? {
            ExportLine::RutterSession { format: EXPORT_FORMAT, id } => {
                Ok(Self { lines, import: Import { session: id, records: Vec::new() } })
            }
            ExportLine::RutterSession { .. } => Err(ExportError::TooNew),
            _ => Err(ExportError::NoHeader),
        }
    }

    /// `None` at the end mark. Only then is [`Self::into_import`] whole.
    pub fn next_blob(&mut self) -> Result<Option<Binary>, ExportError> {
        let records = &mut self.import.records;
        loop {
            match self.lines.next()? {
                ExportLine::Blob(bytes) => return Ok(Some(bytes)),
                ExportLine::Record(record) => records.push(record),
                ExportLine::End(head) if records.last().is_some_and(|last| last.digest == head.digest) => {
                    return Ok(None);
                }
                ExportLine::End(_) | ExportLine::RutterSession { .. } => return Err(ExportError::Incomplete),
            }
        }
    }

    pub fn into_import(self) -> Import {
        self.import
    }
}

struct Lines<R> {
    source: R,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> Result<ExportLine, ExportError> {
        loop {
            let mut text = String::new();
            self.number += 1;
            match (&mut self.source).take(MAX_FRAME_BYTES as u64).read_line(&mut text)? {
                0 => return Err(ExportError::CutShort),
                _ if text.trim().is_empty() => {}
                _ => return serde_json::from_str(&text).map_err(|_| ExportError::Foreign(self.number)),
            }
        }
    }
}
