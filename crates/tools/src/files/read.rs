//! Read: a page of numbered lines, or a picture.

use std::io::{self, BufRead, BufReader, Read};

use rutter_core::text::head;
use rutter_core::{Digest, Seen};
use schemars::JsonSchema;
use serde::Deserialize;

use super::calls::{self, Found};
use super::charset::{Charset, Clues, is_binary};
use super::error::FileError;
use super::open::{self, Cancellable};
use super::target::Target;
use super::{MAX_FILE_BYTES, excerpt, picture};
use crate::exec::MAX_DATA_BYTES;
use crate::{Call, Context, Reach, ToolError};

/// The part of a result that is kept for the notes under the page.
const NOTES_BYTES: usize = 400;
/// Enough for a line's number, and the mark of a cut.
const LINE_MARKS_BYTES: usize = 32;
const MAX_LINE_BYTES: usize = 16_000;
const DEFAULT_LINES: u64 = 2_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    path: String,
    /// First line, from 1.
    offset: Option<u64>,
    /// Most lines (default 2000).
    limit: Option<u64>,
    /// Only if the guess is wrong or unsure.
    encoding: Option<String>,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let target = Target::resolve_to_read(&arguments.path, context)?;
    let first = arguments.offset.unwrap_or(1).max(1);
    let limit = arguments.limit.filter(|&limit| limit > 0);
    let clues = Clues::new(arguments.encoding.as_deref(), context)?;
    Ok(calls::lookup(Reach::ReadsFile(target.id()), target.clone(), move |context| {
        read(&target, first, limit, clues, context).map_err(|error| error.about(&target.name))
    }))
}

fn read(
    target: &Target,
    first: u64,
    limit: Option<u64>,
    clues: Clues,
    context: &Context,
) -> Result<Found, FileError> {
    let opened = open::to_read(target.path())?.ok_or(FileError::Missing)?;
    let mut bytes = opened.start()?;
    let is_picture = picture::is_picture(&bytes);
    if !is_picture && is_binary(&bytes) {
        return Err(FileError::Binary);
    }
    // A file that is too big to hold is too big to Write, so nobody needs its hash.
    let content = opened.finish(&mut bytes)?.then(|| Digest::of(&bytes));
    let seen = |content, lines| Seen { path: target.real.clone(), content, lines };
    if is_picture && context.is_nested() {
        return Err(FileError::PictureInScript);
    }
    if is_picture {
        let seen = seen(content.ok_or(FileError::TooBig)?, None);
        let picture = picture::fit_image(bytes)?;
        let text = format!("{}: {picture}", target.name);
        return Ok(Found { text, picture: Some(picture), seen: Some(seen), data: None });
    }

    let charset = clues.charset(&bytes)?;
    // What was hashed is all that is shown, even if the file has grown since.
    let rest = (&opened.file).take(if content.is_some() { 0 } else { u64::MAX });
    let mut lines = BufReader::new(Cancellable(charset.reader(&bytes, rest), &context.cancel));
    if context.is_nested() {
        let text = exact_lines(&mut lines, first, limit)?;
        let is_whole = first == 1 && lines.fill_buf()?.is_empty();
        // A script that wrote back a text with bad bytes replaced would destroy them.
        let seen = content.filter(|_| is_whole && str::from_utf8(&text).is_ok()).map(|it| seen(it, None));
        let doubt = charset.note().map(|note| format!("\n{note}")).unwrap_or_default();
        let summary = format!("{} of text.{doubt}", excerpt::count(text.len(), "byte"));
        return Ok(Found {
            text: summary,
            picture: None,
            seen,
            data: Some(String::from_utf8_lossy(&text).into()),
        });
    }
    let page = Page::read(&mut lines, first, limit.unwrap_or(DEFAULT_LINES), context.room)?;
    let seen = content.map(|content| {
        let earlier = context.session.seen(&target.real).filter(|earlier| earlier.content == content);
        seen(content, earlier.map_or(Some(0), |earlier| earlier.lines).and_then(|known| page.extend(known)))
    });
    Ok(Found { text: page.into_text(charset, opened.metadata.len()), picture: None, seen, data: None })
}

/// Lines as they are, for a script. Past the end there are none, so that a loop can page until it gets nothing.
fn exact_lines(lines: &mut impl BufRead, first: u64, limit: Option<u64>) -> Result<Vec<u8>, FileError> {
    skip_lines(lines, first - 1)?;
    let (mut lines, mut text) = (lines.take(MAX_DATA_BYTES as u64 + 1), Vec::new());
    for _ in 0..limit.unwrap_or(u64::MAX) {
        if lines.read_until(b'\n', &mut text)? == 0 {
            break;
        }
    }
    if text.len() > MAX_DATA_BYTES {
        return Err(FileError::TooMuchData("Read it in parts, with offset and limit."));
    }
    Ok(text)
}

struct Page {
    text: String,
    max_bytes: usize,
    max_line_bytes: usize,
    first: u64,
    /// The first line after the page.
    next: u64,
    /// The lines of which only the start is shown.
    cut: Vec<u64>,
    ends_file: bool,
    has_crlf: bool,
}

impl Page {
    fn read(lines: &mut impl BufRead, first: u64, limit: u64, room: usize) -> Result<Self, FileError> {
        let skipped = skip_lines(lines, first - 1)?;
        if first > 1 && lines.fill_buf()?.is_empty() {
            return Err(FileError::PastEnd { offset: first, lines: skipped });
        }
        let max_bytes = room.saturating_sub(NOTES_BYTES);
        let mut page = Self {
            text: String::new(),
            max_bytes,
            max_line_bytes: MAX_LINE_BYTES.min(max_bytes.saturating_sub(LINE_MARKS_BYTES)),
            first,
            next: first,
            cut: Vec::new(),
            ends_file: false,
            has_crlf: false,
        };
        let mut line = Vec::new();
        loop {
            page.ends_file = lines.fill_buf()?.is_empty();
            if page.ends_file || page.next - first == limit {
                return Ok(page);
            }
            line.clear();
            // Room for the longest whole line and its ending, or for a character that straddles the cut.
            let room = page.max_line_bytes + 4;
            lines.take(room as u64).read_until(b'\n', &mut line)?;
            if !page.add(&line) {
                return Ok(page);
            }
            if line.len() == room && !line.ends_with(b"\n") {
                let passed = lines.take(MAX_FILE_BYTES as u64).skip_until(b'\n')?;
                // The end of a line this long is sought only if the next page is asked for.
                if passed == MAX_FILE_BYTES {
                    return Ok(page);
                }
            }
        }
    }

    /// Says whether there was room for the line.
    fn add(&mut self, line: &[u8]) -> bool {
        self.has_crlf |= line.ends_with(b"\r\n");
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        let line = excerpt::without_nul(&String::from_utf8_lossy(line));
        let (number, shown) = (self.next.to_string(), head(&line, self.max_line_bytes));
        let is_cut = shown.len() < line.len();
        let parts = [number.as_str(), "\t", shown, if is_cut { "…[cut]\n" } else { "\n" }];
        if self.text.len() + parts.iter().map(|part| part.len()).sum::<usize>() > self.max_bytes {
            return false;
        }
        self.text.extend(parts);
        self.cut.extend(is_cut.then_some(self.next));
        self.next += 1;
        true
    }

    /// How many lines from the top a model knows now, if it knew `known`. `None`: all of them.
    fn extend(&self, known: u64) -> Option<u64> {
        match self.cut.iter().find(|&&cut| cut > known) {
            _ if self.first > known + 1 => Some(known),
            Some(cut) => Some(cut - 1),
            None if self.ends_file => None,
            None => Some(known.max(self.next - 1)),
        }
    }

    fn into_text(self, charset: Charset, file_bytes: u64) -> String {
        let Self { mut text, next, cut, ends_file, has_crlf, max_line_bytes: width, .. } = self;
        if text.is_empty() {
            return "[The file is empty.]".into();
        }
        text.extend(charset.note().map(|note| note + "\n"));
        if has_crlf {
            text += "[It has CRLF line endings, which Edit and Write keep.]\n";
        }
        if let Some(line) = cut.first() {
            let more = format!("sed -n {line}p FILE | cut -b {}-{}", width + 1, 2 * width);
            text += &format!("[Lines are cut at {width} bytes. For more use Grep, or Bash: {more}]\n");
        }
        if !ends_file {
            text +=
                &format!("[The file goes on ({file_bytes} bytes in all). Continue with offset={next}.]\n");
        }
        text.pop();
        text
    }
}

/// Passes up to `count` lines, and says how many there were.
fn skip_lines(lines: &mut impl BufRead, count: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while skipped < count && lines.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    Ok(skipped)
}
