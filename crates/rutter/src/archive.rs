//! A session as one file of JSON lines: a header, each event after the blobs it needs, and an end mark.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use rutter_core::{Head, SessionId, Status};
use rutter_protocol::{
    Binary, GetBlob, GetState, Import, MAX_FRAME_BYTES, PutBlob, ReadRecords, StoredRecord, Verify,
};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    RutterSession { format: u32, id: SessionId },
    Blob(Binary),
    Record(StoredRecord),
    End(Head),
}

pub async fn export(session: SessionId, here: &Surroundings) -> Result<(), Failure> {
    if io::stdout().is_terminal() {
        return Err(Failure::usage(format!(
            "send the export to a file: rutter export {session} > {session}.jsonl"
        )));
    }
    let mut client = here.connect().await?;
    let head = client.call(&Verify { session: session.clone() }).await?;
    let state = client.call(&GetState { session: session.clone() }).await?;
    if state.seq != head.seq || matches!(state.summary.status, Status::Running | Status::Waiting) {
        return Err(Failure::failed(format!(
            "session {session} is running a turn; export it when that has ended"
        )));
    }
    output::json(&Line::RutterSession { format: FORMAT, id: session.clone() })?;
    let (mut after, mut written) = (0, BTreeSet::new());
    while after < head.seq {
        let page = client.call(&ReadRecords { session: session.clone(), after }).await?;
        after = page.last().map_or(head.seq, |record| record.seq);
        for mut record in page.into_iter().take_while(|record| record.seq <= head.seq) {
            for digest in record.blobs.drain(..).filter(|digest| written.insert(*digest)) {
                output::json(&Line::Blob(client.call(&GetBlob { digest }).await?))?;
            }
            output::json(&Line::Record(record))?;
        }
    }
    output::json(&Line::End(head))
}

pub async fn import(path: &Path, here: &Surroundings) -> Result<(), Failure> {
    let bad =
        |why: &dyn std::fmt::Display| Failure::usage(format!("cannot import {}: {why}", path.display()));
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| bad(&error))?)
    };
    // A shell on Windows saves redirected output as UTF-16, or with a BOM.
    let mut source =
        BufReader::new(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(source));
    let mut number = 0;
    let mut next_line = || loop {
        let mut text = String::new();
        number += 1;
        match (&mut source).take(MAX_FRAME_BYTES as u64).read_line(&mut text).map_err(|error| bad(&error))? {
            0 => return Err(bad(&"it is cut short")),
            _ if text.trim().is_empty() => {}
            _ => {
                return serde_json::from_str(&text)
                    .map_err(|_| bad(&format!("line {number} is not from `rutter export`")));
            }
        }
    };

    let session = match next_line()? {
        Line::RutterSession { format: FORMAT, id } => id,
        Line::RutterSession { .. } => return Err(bad(&"a newer Rutter wrote it; upgrade")),
        _ => return Err(bad(&"its first line is missing")),
    };
    let mut client = here.connect().await?;
    let mut records = Vec::<StoredRecord>::new();
    loop {
        match next_line()? {
            Line::Blob(bytes) => drop(client.call(&PutBlob { bytes }).await?),
            Line::Record(record) => records.push(record),
            Line::End(head) if records.last().is_some_and(|last| last.digest == head.digest) => break,
            Line::End(_) | Line::RutterSession { .. } => return Err(bad(&"some of its events are missing")),
        }
    }
    client.call(&Import { session: session.clone(), records }).await?;
    output::line(session)
}
