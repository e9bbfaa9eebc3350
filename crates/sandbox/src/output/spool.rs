//! The file that holds a command's output: all of it up to a limit, and beyond that its start and its end.
//!
//! Writes go to the page cache and are never synced, so they are made in place on the async threads.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use super::plain::every_frame;
use super::{RECENT_BYTES, Recent};

pub const MAX_BYTES: u64 = 16_000_000;
/// About this much of the start stays when the file is full.
const KEPT_START: u64 = MAX_BYTES / 2;

pub struct Spool {
    path: PathBuf,
    /// `None` until there is a file.
    end: Option<Place>,
    /// Where the kept start ends.
    start: Option<Place>,
    failure: Option<io::ErrorKind>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    in_file: u64,
    in_output: u64,
}

impl Spool {
    pub fn new(path: PathBuf) -> Self {
        Self { path, end: None, start: None, failure: None }
    }

    pub fn path(&self) -> io::Result<PathBuf> {
        self.failure.map_or_else(|| Ok(self.path.clone()), |kind| Err(kind.into()))
    }

    /// Writes before `recent` can forget anything, for as long as the file can hold it all.
    pub fn keep_up(&mut self, recent: &Recent) {
        let unwritten = recent.total - self.end.unwrap_or_default().in_output;
        if recent.total <= MAX_BYTES && unwritten >= RECENT_BYTES as u64 / 4 {
            self.write(recent);
        }
    }

    /// Brings the file up to date, and says whether that left something out.
    pub fn write(&mut self, recent: &Recent) -> bool {
        self.failure.is_none()
            && self.try_write(recent).unwrap_or_else(|error| {
                self.failure = Some(error.kind());
                false
            })
    }

    fn try_write(&mut self, recent: &Recent) -> io::Result<bool> {
        let end = *self.end.get_or_insert_default();
        let news = recent.since(end.in_output).filter(|news| end.in_file + news.len() as u64 <= MAX_BYTES);
        let (from, text) = match news {
            Some(news) => (end, every_frame(news)),
            None => {
                let start = self.start.unwrap_or(end);
                let left_out = (recent.total - start.in_output).saturating_sub(recent.text.len() as u64);
                (start, format!("\n[{left_out} bytes were not kept]\n{}", every_frame(&recent.text)))
            }
        };

        // It is opened for each write, since `prune` may have removed it and its folder.
        self.path
            .parent()
            .map(|dir| DirBuilder::new().recursive(true).mode(0o700).create(dir))
            .transpose()?;
        let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(&self.path)?;
        if file.metadata()?.len() > from.in_file {
            file.set_len(from.in_file)?;
        }
        file.write_all(text.as_bytes())?;

        self.end = Some(Place { in_file: from.in_file + text.len() as u64, in_output: recent.total });
        if self.start.is_none() && recent.total >= KEPT_START {
            self.start = self.end;
        }
        Ok(news.is_none())
    }

    pub fn remove(&mut self) {
        if self.end.take().is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
