//! `rutter export` and `rutter import`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::Path;

use rutter_core::{SessionId, Status};
use rutter_protocol::{
    EXPORT_FORMAT, ExportLine, ExportReader, GetBlob, GetState, PutBlob, ReadRecords, Verify,
};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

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
    output::json(&ExportLine::RutterSession { format: EXPORT_FORMAT, id: session.clone() })?;
    let (mut after, mut written) = (0, BTreeSet::new());
    while after < head.seq {
        let page = client.call(&ReadRecords { session: session.clone(), after }).await?;
        after = page.last().map_or(head.seq, |record| record.seq);
        for mut record in page.into_iter().take_while(|record| record.seq <= head.seq) {
            for digest in record.blobs.drain(..).filter(|digest| written.insert(*digest)) {
                output::json(&ExportLine::Blob(client.call(&GetBlob { digest }).await?))?;
            }
            output::json(&ExportLine::Record(record))?;
        }
    }
    output::json(&ExportLine::End(head))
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
    let source = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
    let mut export = ExportReader::open(BufReader::new(source)).map_err(|error| bad(&error))?;
    let mut client = here.connect().await?;
    while let Some(bytes) = export.next_blob().map_err(|error| bad(&error))? {
        client.call(&PutBlob { bytes }).await?;
    }
    let import = export.into_import();
    client.call(&import).await?;
    output::line(import.session)
}
