//! A command's output in bounded memory: for its result, for its spool file and for whoever watches.

mod plain;
mod spool;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rutter_core::text::{head, printable, tail};

use self::plain::{Unescaper, every_frame, last_frames};
use self::spool::Spool;
use crate::protocol::Stream;

/// A result's share of the start and of the end, where errors and summaries are.
const HEAD_BYTES: usize = 10_000;
const TAIL_BYTES: usize = 19_500;
const RESULT_BYTES: usize = HEAD_BYTES + TAIL_BYTES;
/// How much of the latest output stays in memory. Up to twice this does, so that trimming is rare.
const RECENT_BYTES: usize = 1 << 20;
/// The most that is shown live at a time.
const LIVE_BYTES: usize = 8 << 10;
/// The most that a person who asks is given at a time.
const GLIMPSE_BYTES: usize = 256 << 10;
const FLUSH_PAUSE: Duration = Duration::from_millis(50);
/// The pause once each flush rewrites the end of a full spool file.
const FLOOD_PAUSE: Duration = Duration::from_millis(500);

/// What a command printed, as printable text.
#[derive(Debug)]
pub struct Printed {
    /// All of it, or else its start.
    pub head: String,
    /// The count of bytes that are left out after the head, and the text after them.
    pub rest: Option<(u64, String)>,
    /// The spool file, for output that is cut or goes on; or why it could not be written.
    pub spool: Option<io::Result<PathBuf>>,
    /// If they were asked for, and did not outgrow their limit.
    pub streams: Option<Streams>,
}

/// The two streams apart and byte for byte, for a program to read.
#[derive(Debug, Default)]
pub struct Streams {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The end of a text of any length.
#[derive(Default)]
struct Recent {
    text: String,
    total: u64,
}

impl Recent {
    fn push(&mut self, text: &str) {
        if self.text.len() + text.len() > 2 * RECENT_BYTES {
            self.text.drain(..self.text.len() - tail(&self.text, RECENT_BYTES).len());
        }
        self.text.push_str(text);
        self.total += text.len() as u64;
    }

    /// All that came after the first `offset` bytes, if it is still here.
    fn since(&self, offset: u64) -> Option<&str> {
        let count = usize::try_from(self.total.checked_sub(offset)?).ok()?;
        self.text.get(self.text.len().checked_sub(count)?..)
    }
}

pub(crate) struct Capture {
    stdout: Unescaper,
    stderr: Unescaper,
    /// The start, set aside once `recent` may lose it.
    start: Option<String>,
    recent: Recent,
    spool: Spool,
    /// How much had come at the last flush.
    flushed: u64,
    /// How much had come when the model was last given any.
    read: u64,
    /// The most text that a result holds.
    room: usize,
    /// With the bytes that they may still grow by.
    streams: Option<(Streams, usize)>,
}

impl Capture {
    pub fn new(spool: PathBuf) -> Self {
        let (stdout, stderr) = (Unescaper::new(), Unescaper::new());
        Self {
            stdout,
            stderr,
            start: None,
            recent: Recent::default(),
            spool: Spool::new(spool),
            flushed: 0,
            read: 0,
            room: RESULT_BYTES,
            streams: None,
        }
    }

    pub fn fit(&mut self, room: usize) {
        self.room = room.min(RESULT_BYTES);
    }

    pub fn keep_streams(&mut self, limit: Option<usize>) {
        self.streams = limit.map(|limit| (Streams::default(), limit));
    }

    pub fn is_empty(&self) -> bool {
        self.recent.total == 0
    }

    pub fn len(&self) -> u64 {
        self.recent.total
    }

    pub fn last_words(&self) -> &str {
        tail(&self.recent.text, TAIL_BYTES)
    }

    /// Printable but for `\r`, as the line that one redraws may have been given out already.
    pub fn glimpse(&self, from: u64) -> (String, Range<u64>) {
        let news = tail(self.recent.since(from).unwrap_or(&self.recent.text), GLIMPSE_BYTES);
        let text = news.split('\r').map(printable).collect::<Vec<_>>().join("\r");
        (text, self.recent.total - news.len() as u64..self.recent.total)
    }

    pub fn ends_mid_line(&self) -> bool {
        !self.is_empty() && !self.recent.text.ends_with(['\n', '\r'])
    }

    pub fn has_news(&self) -> bool {
        self.recent.total > self.flushed
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        self.streams = self.streams.take().and_then(|(mut streams, left)| {
            let left = left.checked_sub(bytes.len())?;
            let kept = if stream == Stream::Stdout { &mut streams.stdout } else { &mut streams.stderr };
            kept.extend_from_slice(bytes);
            Some((streams, left))
        });
        let text = match stream {
            Stream::Stdout => self.stdout.feed(bytes, false),
            Stream::Stderr => self.stderr.feed(bytes, false),
        };
        self.recent.push(&text);
        if self.start.is_none() && self.recent.text.len() > RECENT_BYTES {
            self.start = Some(head(&last_frames(&self.recent.text), HEAD_BYTES).into());
        }
        self.spool.keep_up(&self.recent);
    }

    /// Writes and shows what is new, and says how long to wait before doing so again.
    pub fn flush(&mut self, show: &dyn Fn(String)) -> Duration {
        self.show(show);
        if self.spool.write(&self.recent) { FLOOD_PAUSE } else { FLUSH_PAUSE }
    }

    fn show(&mut self, show: &dyn Fn(String)) {
        let news = self.recent.since(self.flushed).unwrap_or(&self.recent.text);
        let text = every_frame(tail(news, LIVE_BYTES));
        if !text.is_empty() {
            show(text);
        }
        self.flushed = self.recent.total;
    }

    /// The output so far. The spool file stays only if there is more to it, or if more `goes_on`.
    pub fn conclude(&mut self, goes_on: bool, show: &dyn Fn(String)) -> Printed {
        if !goes_on {
            self.recent.push(&(self.stdout.feed(&[], true) + &self.stderr.feed(&[], true)));
        }
        if self.flushed > 0 {
            self.show(show);
        }
        let (head, rest) = self.take_unread();
        let spool = if goes_on || rest.is_some() {
            self.spool.write(&self.recent);
            Some(self.spool.path())
        } else {
            self.spool.remove();
            None
        };
        Printed { head, rest, spool, streams: self.streams.take().map(|(streams, _)| streams) }
    }

    /// What a job has printed since its result, or since this was last asked.
    pub fn unread(&mut self) -> Printed {
        if self.has_news() {
            self.flush(&drop);
        }
        let (head, rest) = self.take_unread();
        Printed { head, rest, spool: Some(self.spool.path()), streams: None }
    }

    fn take_unread(&mut self) -> (String, Option<(u64, String)>) {
        let from = std::mem::replace(&mut self.read, self.recent.total);
        let held = self.recent.since(from);
        let text = last_frames(held.unwrap_or(&self.recent.text));
        if held.is_some() && text.len() <= self.room {
            return (text, None);
        }
        let head_bytes = self.room * HEAD_BYTES / RESULT_BYTES;
        let (first, whole) = match held {
            Some(_) => (first_lines(&text, head_bytes), text.len() as u64),
            None => {
                let start = self.start.as_deref().filter(|_| from == 0);
                (first_lines(start.unwrap_or_default(), head_bytes), self.recent.total - from)
            }
        };
        let last = last_lines(&text, self.room - head_bytes);
        (first.into(), Some((whole.saturating_sub((first.len() + last.len()) as u64), last.into())))
    }
}

/// A cut falls between lines unless that would lose this much more, or half of what is kept.
const LONG_LINE: usize = 1000;

fn first_lines(text: &str, bytes: usize) -> &str {
    let text = head(text, bytes);
    text.rsplit_once('\n')
        .filter(|(_, partial)| partial.len() < LONG_LINE.min(bytes / 2))
        .map_or(text, |(lines, _)| lines)
}

fn last_lines(text: &str, bytes: usize) -> &str {
    let end = tail(text, bytes);
    let cut = end
        .split_once('\n')
        .filter(|(partial, _)| end.len() < text.len() && partial.len() < LONG_LINE.min(bytes / 2));
    cut.map_or(end, |(_, lines)| lines)
}

#[cfg(test)]
mod tests;
