//! Edit: matches are found in the text that Read shows, and spliced into the file's own bytes.

use std::ops::Range;

use memchr::memmem::Finder;
use rutter_core::text::{head, tail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::calls::{self, Plan};
use super::charset::{Charset, is_binary};
use super::endings::{self, Flat};
use super::error::{FileError, invalid};
use super::target::Target;
use super::{MAX_FILE_BYTES, excerpt};
use crate::{Call, Context, ToolError};

/// How many matches a result names by their lines.
const NAMED_MATCHES: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    path: String,
    /// Must match once, with its whitespace and without line numbers.
    old_string: String,
    new_string: String,
    /// Replace every match.
    #[serde(default)]
    replace_all: bool,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let edit = Edit {
        old: arguments.old_string.replace("\r\n", "\n"),
        new: arguments.new_string.replace("\r\n", "\n"),
        all: arguments.replace_all,
    };
    if edit.old.is_empty() {
        return Err(invalid("old_string is empty. Write creates a file or fills an empty one."));
    }
    if edit.old == edit.new {
        return Err(invalid("old_string and new_string are the same, line endings aside."));
    }
    let target = Target::resolve(&arguments.path, context)?;
    let preview = calls::marked('-', &edit.old) + &calls::marked('+', &edit.new);
    Ok(calls::change(target, preview, move |name, old| {
        edit.plan(name, &old.ok_or(FileError::Missing)?.bytes)
    }))
}

struct Edit {
    old: String,
    new: String,
    all: bool,
}

impl Edit {
    fn plan(&self, name: &str, before: &[u8]) -> Result<Plan, FileError> {
        if is_binary(before) {
            return Err(FileError::Binary);
        }
        let charset = Charset::of(before);
        let (bom, body) = charset.split(before);
        let (text, has_bad_bytes) = charset.decode(body);
        let flat = Flat::new(&text);
        let finder = Finder::new(&self.old);
        let first = self.first_match(&finder, &flat.text, charset)?;
        let (changed, inserted) = self.difference();
        let undecodable = || FileError::Undecodable(charset.name());

        let (mut bytes, mut meant) = (bom.to_vec(), String::new());
        let (mut offsets, mut lines) = (charset.offsets(body, &text), LineEnds::new(&flat.text));
        let (mut bytes_done, mut text_done, mut matches, mut shown) = (0, 0, 0, 0..0);
        for place in finder.find_iter(flat.text.as_bytes()) {
            let range = flat.original(place + changed.start)..flat.original(place + changed.end);
            let removed = text.get(range.clone()).ok_or_else(undecodable)?;
            // The model cannot write a bad byte back: it only saw a stand-in.
            if has_bad_bytes && removed.contains('\u{fffd}') && inserted.contains('\u{fffd}') {
                return Err(undecodable());
            }
            let neighbour = flat.ending_at(lines.nearest(place + changed.start.saturating_sub(1)));
            let inserted = endings::follow(inserted, removed, neighbour);

            let kept = offsets.byte_at(range.start).and_then(|start| body.get(bytes_done..start));
            bytes.extend_from_slice(kept.ok_or_else(undecodable)?);
            bytes.extend_from_slice(&charset.encode(&inserted)?);
            meant.push_str(text.get(text_done..range.start).ok_or_else(undecodable)?);
            meant.push_str(&inserted);
            if bytes.len() > MAX_FILE_BYTES {
                return Err(FileError::TooBig);
            }
            if place == first {
                shown = range.start..meant.len();
            }
            (bytes_done, text_done) = (offsets.byte_at(range.end).ok_or_else(undecodable)?, range.end);
            matches += 1;
        }
        bytes.extend_from_slice(body.get(bytes_done..).ok_or_else(undecodable)?);
        meant.push_str(tail(&text, text.len() - text_done));
        // A stray lead byte can swallow the first byte of the new text.
        if charset.decode(charset.split(&bytes).1).0 != meant {
            return Err(undecodable());
        }

        let summary = match matches {
            1 => format!("Edited {name}:"),
            _ => {
                let lines = line_numbers(&flat.text, finder.find_iter(flat.text.as_bytes()));
                format!("Edited {name} in {matches} places, which were on lines {lines}. The first:")
            }
        };
        let now = if meant.is_empty() { "(now empty)".into() } else { excerpt::numbered(&meant, shown, 1) };
        Ok(Plan { bytes, report: format!("{summary}\n{now}") })
    }

    /// Fails if there is no match, or if there are several and only one may be replaced.
    fn first_match(&self, finder: &Finder, text: &str, charset: Charset) -> Result<usize, FileError> {
        // Matches that overlap are ambiguous too.
        let from = |start: usize| Some(start + finder.find(text.as_bytes().get(start..)?)?);
        let places = std::iter::successors(from(0), |place| from(place + 1));
        match places.clone().take(2).collect::<Vec<_>>()[..] {
            [] if charset.is_utf8() => Err(FileError::NoMatch(excerpt::near_miss(text, &self.old))),
            [] => {
                let (encoding, near) = (charset.name(), excerpt::near_miss(text, &self.old));
                Err(FileError::NoMatch(format!("The file was read as {encoding}. {near}")))
            }
            [_, _] if !self.all => Err(FileError::Ambiguous(line_numbers(text, places))),
            [first, ..] => Ok(first),
        }
    }

    /// The part of `old` that changes, and what it becomes. The context around it keeps its very bytes.
    fn difference(&self) -> (Range<usize>, &str) {
        fn common(pairs: impl Iterator<Item = (char, char)>) -> usize {
            pairs.take_while(|(old, new)| old == new).map(|(same, _)| same.len_utf8()).sum()
        }
        let start = common(self.old.chars().zip(self.new.chars()));
        let (old, new) = (tail(&self.old, self.old.len() - start), tail(&self.new, self.new.len() - start));
        let end = common(old.chars().rev().zip(new.chars().rev()));
        (start..self.old.len() - end, head(new, new.len() - end))
    }
}

/// Finds the ends of lines for places that only go forwards, in one pass over the text.
struct LineEnds<'a> {
    rest: memchr::Memchr<'a>,
    current: Option<usize>,
}

impl<'a> LineEnds<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: memchr::memchr_iter(b'\n', text.as_bytes()), current: None }
    }

    /// The LF that ends the line at `place`, or the one before if that line has none.
    fn nearest(&mut self, place: usize) -> usize {
        while self.current.is_none_or(|end| end < place)
            && let Some(next) = self.rest.next()
        {
            self.current = Some(next);
        }
        self.current.unwrap_or(0)
    }
}

fn line_numbers(text: &str, mut places: impl Iterator<Item = usize>) -> String {
    let (mut line, mut counted, mut numbers) = (1, 0, Vec::new());
    for place in places.by_ref().take(NAMED_MATCHES) {
        line += excerpt::newlines(text.get(counted..place).unwrap_or_default());
        counted = place;
        numbers.push(line.to_string());
    }
    numbers.extend(places.next().map(|_| "…".into()));
    numbers.join(", ")
}
