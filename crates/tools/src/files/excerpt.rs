//! Short quotations from a file, and finding the text that a failed edit was after.

use std::ops::Range;

use rutter_core::text::{head, tail};

const MAX_LINES: usize = 24;
const MAX_LINE_BYTES: usize = 400;
/// How much of a long line is shown before the place of interest.
const LEAD_BYTES: usize = 120;

/// `text` without its middle, if it has more than `bytes` bytes.
pub(super) fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…{}", head(text, bytes / 2), tail(text, bytes / 2))
    }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// NUL is the one character that some providers refuse.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "␀")
}

/// `line`, or the part of it around `place` if it is long.
pub(super) fn around(line: &str, place: usize) -> String {
    let skip = if line.len() > MAX_LINE_BYTES { place.saturating_sub(LEAD_BYTES) } else { 0 };
    let rest = tail(line, line.len().saturating_sub(skip));
    let part = head(rest, MAX_LINE_BYTES);
    let mark = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", mark(rest.len() < line.len()), without_nul(part), mark(part.len() < rest.len()))
}

pub(super) fn newlines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// The numbered lines of `text` that `range` touches, with `margin` more on each side.
pub(super) fn numbered(text: &str, range: Range<usize>, margin: usize) -> String {
    let before = head(text, range.start);
    let line_start = |back| before.rmatch_indices('\n').nth(back).map_or(0, |(place, _)| place + 1);
    let (first, column) = (newlines(before) + 1, before.len() - line_start(0));
    let last = newlines(head(text, range.end.saturating_sub(1).max(range.start))) + 1;
    let (top, bottom) = (first.saturating_sub(margin).max(1), last + margin);
    let gap = top + MAX_LINES / 2..(bottom + 1).saturating_sub(MAX_LINES / 2);
    let lines = (top..=bottom).zip(tail(text, text.len() - line_start(margin)).lines());
    let shown = lines.filter_map(|(number, line)| match gap.contains(&number) {
        true => (number == gap.start).then(|| "…".into()),
        false => Some(format!("{number}\t{}", around(line, if number == first { column } else { 0 }))),
    });
    shown.collect::<Vec<_>>().join("\n")
}

/// What to tell a model whose `wanted` is not in `text`.
pub(super) fn near_miss(text: &str, wanted: &str) -> String {
    let Some(range) = nearest(text, wanted) else {
        return "Nothing in the file is close to it. Read the file.".into();
    };
    let near = text.get(range.clone()).unwrap_or_default();
    let hint = if inked(near).map(|(_, byte)| byte).eq(inked(wanted).map(|(_, byte)| byte)) {
        let start = text.get(..range.start).unwrap_or_default().trim_end_matches([' ', '\t']).len();
        let end =
            text.len() - text.get(range.end..).unwrap_or_default().trim_start_matches([' ', '\t']).len();
        let exact = abridged(text.get(start..end).unwrap_or_default(), MAX_LINE_BYTES);
        format!("\nIt differs only in whitespace or letter case. With escapes: {exact:?}")
    } else {
        String::new()
    };
    format!("The nearest text is:\n{}{hint}", numbered(text, range, 0))
}

/// The bytes that are not whitespace, in lower case, with their places.
fn inked(text: &str) -> impl Iterator<Item = (usize, u8)> + Clone {
    let bytes = text.bytes().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace());
    bytes.map(|(place, byte)| (place, byte.to_ascii_lowercase()))
}

/// A 16-bit hash of every three inked bytes in a row, with the range that they span.
fn trigrams(text: &str) -> impl Iterator<Item = (Range<usize>, usize)> {
    let grams = inked(text).scan((0, 0, 0u32), |(first, second, gram), (place, byte)| {
        *gram = (*gram << 8 | u32::from(byte)) & 0xff_ffff;
        let start = std::mem::replace(first, std::mem::replace(second, place));
        Some((start..place + 1, (gram.wrapping_mul(0x9e37_79b1) >> 16) as usize))
    });
    grams.skip(2)
}

/// Slides a window of `wanted`'s size over `text`, and keeps the place where they share most trigrams.
fn nearest(text: &str, wanted: &str) -> Option<Range<usize>> {
    // For each hash, how many more of it the window could use.
    let mut lacking = vec![0i32; 1 << 16];
    let mut size = 0;
    for (_, hash) in trigrams(wanted) {
        *lacking.get_mut(hash)? += 1;
        size += 1;
    }
    let (mut shared, mut best, mut place) = (0usize, size / 3, None);
    let mut leaving = trigrams(text).peekable();
    for (index, (entering, hash)) in trigrams(text).enumerate() {
        let lack = lacking.get_mut(hash)?;
        shared += usize::from(*lack > 0);
        *lack -= 1;
        if index >= size {
            let lack = lacking.get_mut(leaving.next()?.1)?;
            *lack += 1;
            shared -= usize::from(*lack > 0);
        }
        if shared > best {
            (best, place) = (shared, Some(leaving.peek()?.0.start..entering.end));
        }
    }
    place.map(|range| text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end))
}
