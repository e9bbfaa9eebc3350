//! Results go to stdout, all else to stderr. Neither panics when its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::failure::{Exit, Failure};

pub fn bytes(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(Exit::Quietly, ""),
        _ => Failure::failed(format!("cannot write to stdout: {error}")),
    })
}

pub fn line(line: impl Display) -> Result<(), Failure> {
    bytes(format!("{line}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string(value).map_err(Failure::failed)?)
}

pub fn note(line: impl Display) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}
