//! Replacing ranges of a file's decoded text, while every other byte stays as it is.

use std::ops::Range;

use super::MAX_FILE_BYTES;
use super::charset::{Charset, Offsets};
use super::error::FileError;

pub(super) struct Splicer<'a> {
    charset: Charset,
    body: &'a [u8],
    text: &'a str,
    offsets: Offsets<'a>,
    /// How much of `body` and of `text` has been dealt with.
    body_done: usize,
    text_done: usize,
    new_bytes: Vec<u8>,
    new_text: String,
}

impl<'a> Splicer<'a> {
    /// `text` is what the bytes of `file` decode to.
    pub fn new(charset: Charset, file: &'a [u8], text: &'a str) -> Self {
        let (bom, body) = charset.split(file);
        let (offsets, new_bytes) = (charset.offsets(body, text), bom.to_vec());
        Self { charset, body, text, offsets, body_done: 0, text_done: 0, new_bytes, new_text: String::new() }
    }

    /// Ranges must not go backwards. Returns where `inserted` lies in the new text.
    pub fn replace(&mut self, range: Range<usize>, inserted: &str) -> Result<Range<usize>, FileError> {
        self.keep_until(range.start).ok_or_else(|| self.undecodable())?;
        let start = self.new_text.len();
        self.new_bytes.extend_from_slice(&self.charset.encode(inserted)?);
        self.new_text.push_str(inserted);
        if self.new_bytes.len() > MAX_FILE_BYTES {
            return Err(FileError::TooBig);
        }
        self.body_done = self.offsets.byte_at(range.end).ok_or_else(|| self.undecodable())?;
        self.text_done = range.end;
        Ok(start..self.new_text.len())
    }

    /// The new file, and its text.
    pub fn finish(mut self) -> Result<(Vec<u8>, String), FileError> {
        self.keep_until(self.text.len()).ok_or_else(|| self.undecodable())?;
        // A stray lead byte can swallow the first byte of the new text.
        if self.charset.decode(self.charset.split(&self.new_bytes).1).0 != self.new_text {
            return Err(self.undecodable());
        }
        Ok((self.new_bytes, self.new_text))
    }

    fn keep_until(&mut self, place: usize) -> Option<()> {
        self.new_bytes.extend_from_slice(self.body.get(self.body_done..self.offsets.byte_at(place)?)?);
        self.new_text.push_str(self.text.get(self.text_done..place)?);
        Some(())
    }

    fn undecodable(&self) -> FileError {
        FileError::Undecodable(self.charset.name())
    }
}
