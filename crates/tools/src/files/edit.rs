//! Edit: matches are found in the text that Read shows, and spliced into the file's own bytes.

use std::ops::Range;

use memchr::memmem::Finder;
use rutter_core::text::{head, tail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::calls::{self, Plan};
use super::charset::{Charset, Clues, is_binary};
use super::endings::{self, Flat};
use super::error::{FileError, invalid};
use super::excerpt;
use super::splice::Splicer;
use super::target::Target;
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
    /// Only if the guess is wrong or unsure.
    encoding: Option<String>,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let edit = Edit {
        old: arguments.old_string.replace("\r\n", "\n"),
        new: arguments.new_string.replace("\r\n", "\n"),
        all: arguments.replace_all,
        clues: Clues::new(arguments.encoding.as_deref(), context)?,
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
    clues: Clues,
}

impl Edit {
    fn plan(&self, name: &str, before: &[u8]) -> Result<Plan, FileError> {
        if is_binary(before) {
            return Err(FileError::Binary);
        }
        let charset = self.clues.charset(before)?;
        let (text, has_bad_bytes) = charset.decode(charset.split(before).1);
        let flat = Flat::new(&text);
        let finder = Finder::new(&self.old);
        self.require_match(&finder, &flat.text, charset)?;
        let (changed, inserted) = self.difference();
        charset.require_sure_of(inserted, &text)?;
        let undecodable = || FileError::Undecodable(charset.name());

        let (mut splicer, mut lines) = (Splicer::new(charset, before, &text), LineEnds::new(&flat.text));
        let (mut matches, mut first) = (0, None);
        for place in finder.find_iter(flat.text.as_bytes()) {
            let range = flat.original(place + changed.start)..flat.original(place + changed.end);
            let removed = text.get(range.clone()).ok_or_else(undecodable)?;
            // The model cannot write a bad byte back: it only saw a stand-in.
            if has_bad_bytes && removed.contains('\u{fffd}') && inserted.contains('\u{fffd}') {
                return Err(undecodable());
            }
            let neighbour = flat.ending_at(lines.nearest(place + changed.start.saturating_sub(1)));
            first.get_or_insert(splicer.replace(range, &endings::follow(inserted, removed, neighbour))?);
            matches += 1;
        }
        let (bytes, meant) = splicer.finish()?;

        let summary = match matches {
            1 => format!("Edited {name}:"),
            _ => {
                let lines = line_numbers(&flat.text, finder.find_iter(flat.text.as_bytes()));
                format!("Edited {name} in {matches} places, which were on lines {lines}. The first:")
            }
        };
        let now = if meant.is_empty() {
            "(now empty)".into()
        } else {
            excerpt::numbered(&meant, first.unwrap_or_default(), 1)
        };
        let note = charset.note().map(|note| format!("\n{note}")).unwrap_or_default();
        Ok(Plan { bytes, report: format!("{summary}\n{now}{note}") })
    }

    /// Fails if there is no match, or if there are several and only one may be replaced.
    fn require_match(&self, finder: &Finder, text: &str, charset: Charset) -> Result<(), FileError> {
        // Matches that overlap are ambiguous too.
        let from = |start: usize| Some(start + finder.find(text.as_bytes().get(start..)?)?);
        let places = std::iter::successors(from(0), |place| from(place + 1));
        match places.clone().take(2).collect::<Vec<_>>()[..] {
            [] if charset.is_utf8() => Err(FileError::NoMatch(excerpt::near_miss(text, &self.old))),
            [] => {
                let (encoding, near) = (charset.name(), excerpt::near_miss(text, &self.old));
                Err(FileError::NoMatch(format!(
                    "The file was read as {encoding}; if that is wrong, set encoding. {near}"
                )))
            }
            [_, _] if !self.all => Err(FileError::Ambiguous(line_numbers(text, places))),
            _ => Ok(()),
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
