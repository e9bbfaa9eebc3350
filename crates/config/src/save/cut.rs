//! Removal from TOML text. The parser's own removal takes comments along, even a neighbour's.

use std::ops::Range;

use toml_edit::{Array, Item};

/// Without the lines that define `item`, which is in no inline table.
pub(super) fn item(text: &str, item: &Item) -> String {
    let mut spans = Vec::new();
    gather(item, &mut spans);
    let lines = spans.into_iter().map(|span| {
        let cut = line_start(text, span.start)..past_blanks(text, span.end);
        // A header takes with it the empty line that set it apart.
        let parted = text[cut.start..].starts_with('[') && text[..cut.start].ends_with("\n\n");
        with_empty_line(text, cut.start - usize::from(parted)..cut.end)
    });
    without(text, lines.collect())
}

fn gather(item: &Item, spans: &mut Vec<Range<usize>>) {
    let tables = match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter().collect(),
        value => return spans.extend(value.span()),
    };
    for table in tables {
        spans.extend(table.span().filter(|_| !table.is_implicit() && !table.is_dotted()));
        table.iter().for_each(|(_, item)| gather(item, spans));
    }
}

/// Without the entries of `list` that are `unwanted`.
pub(super) fn entries(text: &str, list: &Array, unwanted: impl Fn(&str) -> bool) -> String {
    let found = list.iter().filter(|entry| entry.as_str().is_some_and(|entry| unwanted(entry.trim())));
    let cuts = found.filter_map(toml_edit::Value::span).map(|span| {
        let before = text[..span.start].trim_end_matches([' ', '\t']);
        match text[span.end..].trim_start().strip_prefix(',') {
            Some(rest) => with_empty_line(text, span.start..past_blanks(text, text.len() - rest.len())),
            None if before.ends_with(',') => before.len() - 1..span.end,
            None => with_empty_line(text, span),
        }
    });
    without(text, cuts.collect())
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

fn past_blanks(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches([' ', '\t']).len()
}

/// Widens `cut` to its whole lines, if nothing else is on them.
fn with_empty_line(text: &str, cut: Range<usize>) -> Range<usize> {
    let start = line_start(text, cut.start);
    let rest = text[cut.end..].split_inclusive('\n').next().unwrap_or_default();
    if text[start..cut.start].trim().is_empty() && rest.trim().is_empty() {
        start..cut.end + rest.len()
    } else {
        cut
    }
}

/// The cuts may overlap.
fn without(text: &str, mut cuts: Vec<Range<usize>>) -> String {
    cuts.sort_by_key(|cut| cut.start);
    let (mut kept, mut from) = (String::new(), 0);
    for cut in cuts {
        kept += &text[from..cut.start.max(from)];
        from = from.max(cut.end);
    }
    kept + &text[from..]
}
