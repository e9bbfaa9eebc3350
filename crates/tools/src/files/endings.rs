//! Line endings. A model reads and writes LF, and a file keeps what it has.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use memchr::memmem;

/// A text with every CRLF as LF, and the way back.
pub(super) struct Flat<'a> {
    pub text: Cow<'a, str>,
    /// The places in `text` of the LFs that lost a CR.
    returns: Vec<usize>,
}

impl<'a> Flat<'a> {
    pub fn new(original: &'a str) -> Self {
        let pairs = memmem::find_iter(original.as_bytes(), b"\r\n");
        let returns: Vec<usize> = pairs.enumerate().map(|(earlier, place)| place - earlier).collect();
        let text = if returns.is_empty() { original.into() } else { original.replace("\r\n", "\n").into() };
        Self { text, returns }
    }

    /// The same place in the original. It never falls between a CR and its LF.
    pub fn original(&self, place: usize) -> usize {
        place + self.returns.partition_point(|&lf| lf < place)
    }

    /// How the line whose LF is at `place` really ends.
    pub fn ending_at(&self, place: usize) -> &'static str {
        if self.returns.binary_search(&place).is_ok() { "\r\n" } else { "\n" }
    }
}

fn split_ending(line: &str) -> (&str, &'static str) {
    let split = |ending| Some((line.strip_suffix(ending)?, ending));
    split("\r\n").or_else(|| split("\n")).unwrap_or((line, ""))
}

pub(super) fn first_ending(text: &str) -> &'static str {
    let line = text.split_inclusive('\n').next().unwrap_or_default();
    if line.ends_with("\r\n") { "\r\n" } else { "\n" }
}

/// `new`, which takes the place of `old`, with the file's line endings. A line that was there keeps its
/// own, and any other ends like the line before it, the first one like `neighbour`.
pub(super) fn follow<'a>(new: &'a str, old: &str, neighbour: &'static str) -> Cow<'a, str> {
    if !new.contains('\n') || (neighbour == "\n" && !old.contains("\r\n")) {
        return new.into();
    }
    let mut before: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for (content, ending) in old.split_inclusive('\n').map(split_ending).filter(|line| !line.1.is_empty()) {
        before.entry(content).or_default().push_back(ending);
    }
    let (mut text, mut last) = (String::with_capacity(new.len()), neighbour);
    for (content, ending) in new.split_inclusive('\n').map(split_ending) {
        text.push_str(content);
        if ending == "\n" {
            last = before.get_mut(content).and_then(VecDeque::pop_front).unwrap_or(last);
            text.push_str(last);
        } else {
            text.push_str(ending);
        }
    }
    text.into()
}
