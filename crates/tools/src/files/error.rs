//! Why a file tool gave up, in words that tell the model what to do next.

use std::io;

use super::{MAX_FILE_BYTES, PictureError};
use crate::ToolError;
use crate::exec::MAX_DATA_BYTES;

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Picture(#[from] PictureError),
    #[error("no such file or folder. Glob finds files by name, and Write creates them.")]
    Missing,
    #[error("it is a folder, not a file. Glob lists what is in it.")]
    Folder,
    #[error("it is {0}, not a regular file.")]
    Special(&'static str),
    #[error("it is binary, or text in UTF-32 or in UTF-16 without a BOM. Use Bash (file, xxd, iconv).")]
    Binary,
    #[error("this tool takes at most {} MiB. Use Bash.", MAX_FILE_BYTES >> 20)]
    TooBig,
    #[error("a script is given at most {} MiB at a time. {}", MAX_DATA_BYTES >> 20, .0)]
    TooMuchData(&'static str),
    #[error("it is an image, which a script cannot see. Read it outside exec.")]
    PictureInScript,
    #[error("it is read-only. If it is meant to change, make it writable first.")]
    ReadOnly,
    #[error("something else changed it just now, so it was left alone. Read it again.")]
    Changed,
    #[error("it was left as it was, because writing failed: {0}")]
    Unwritten(io::Error),
    #[error("writing failed part of the way: {0}. Read it to see what it holds.")]
    Unsure(io::Error),
    #[error("offset {offset} is past the end: it has {lines} lines.")]
    PastEnd { offset: u64, lines: u64 },
    #[error("it exists and you have not read it. Read it first, or use Edit.")]
    Unseen,
    #[error("it has changed since you read it. Read it again first, or use Edit.")]
    Stale,
    #[error(
        "you have not seen all of it. Read on from offset {0} to the end, or use Edit. \
         If Read cuts a line of it, use Edit or delete the file first."
    )]
    PartlySeen(u64),
    #[error("its encoding, {encoding}, cannot hold {character:?}. Use an escape, or convert it with iconv.")]
    Unencodable { encoding: &'static str, character: char },
    #[error(
        "it has too little text to be sure of its encoding (perhaps {0}), so it was left alone. Find the encoding \
         in which Read shows it right, such as gbk, shift_jis or windows-1252, and repeat this call with `encoding`."
    )]
    UnsureEncoding(&'static str),
    #[error("it is {found}, not {named}. Leave out encoding, or convert it with iconv.")]
    WrongEncoding { named: &'static str, found: &'static str },
    #[error("the edit touches bytes that are not valid {0}. Edit the text on either side of them.")]
    Undecodable(&'static str),
    #[error("old_string was not found. {0}")]
    NoMatch(String),
    #[error("old_string matches in several places, on lines {0}. Add nearby text to it, or set replace_all.")]
    Ambiguous(String),
    #[error("it is a FIFO or a device, so the rules in it cannot be read. Remove it, or search with Bash.")]
    UnreadableRules,
    #[error("the sandbox denies this: {0}.")]
    Denied(&'static str),
    #[error("cancelled.")]
    Cancelled,
}

impl FileError {
    /// The error as the model sees it, for the file that it calls `name`.
    pub fn about(self, name: &str) -> ToolError {
        ToolError::Failed(format!("{name}: {self}"))
    }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> ToolError {
    ToolError::Failed(format!("invalid arguments: {cause}"))
}
