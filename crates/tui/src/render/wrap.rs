//! Fitting styled text to a width, by graphemes and columns. A width of 0 counts as 1.

use ratatui::buffer::CellWidth;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rutter_core::text::printable;
use unicode_segmentation::UnicodeSegmentation;

use super::Lines;

pub(super) const TAB: usize = 4;

#[derive(Clone, Copy)]
struct Cell<'a> {
    text: &'a str,
    style: Style,
    columns: usize,
}

/// Wraps `line` between words, and at its newlines. Every row but the first starts with `indent`.
pub fn wrap(line: Line<'_>, width: u16, indent: Line<'_>) -> Lines {
    rows(&line, width, &indent, true)
}

/// Like [`wrap`], for code: rows are filled to the edge and no space is dropped.
pub(super) fn fold(line: Line<'_>, width: u16, indent: Line<'_>) -> Lines {
    rows(&line, width, &indent, false)
}

/// The start of `line` on one row, with an ellipsis if there was more.
pub fn clip(line: Line<'_>, width: u16) -> Line<'static> {
    let (spans, width) = (cleaned(&line), usize::from(width.max(1)));
    let mut cells = cells(&spans);
    if columns(&cells) > width || cells.iter().any(|cell| cell.text == "\n") {
        cells.truncate(cells.iter().position(|cell| cell.text == "\n").unwrap_or(cells.len()));
        cells.truncate(fitting(&cells, width - 1));
        let style = cells.last().map(|cell| cell.style).unwrap_or_default();
        cells.push(Cell { text: "…", style, columns: 1 });
    }
    joined(cells.iter())
}

fn rows(line: &Line<'_>, width: u16, indent: &Line<'_>, by_words: bool) -> Lines {
    let (spans, indent, width) = (cleaned(line), cleaned(indent), usize::from(width.max(1)));
    let mut indent = cells(&indent);
    indent.retain(|cell| cell.text != "\n");
    // Deep nesting gives way, so that the text always has room.
    indent.truncate(fitting(&indent, width * 2 / 3));
    let hanging = width - columns(&indent);
    let mut rows = Lines::new();
    for mut rest in cells(&spans).split(|cell| cell.text == "\n") {
        loop {
            let (lead, room) = if rows.is_empty() { (&[][..], width) } else { (&indent[..], hanging) };
            let mut end = fitting(rest, room);
            if by_words && end < rest.len() {
                end = word_end(rest, end, hanging);
            }
            let (mut row, after) = rest.split_at(end.max(1).min(rest.len()));
            rest = after;
            if by_words && !rest.is_empty() {
                row = &row[..row.iter().rposition(|cell| cell.text != " ").map_or(0, |last| last + 1)];
                rest = &rest[rest.iter().take_while(|cell| cell.text == " ").count()..];
            }
            let too_wide = [Cell { text: "…", style: Style::new(), columns: 1 }];
            rows.push(joined(lead.iter().chain(if columns(row) > room { &too_wide } else { row })));
            if rest.is_empty() {
                break;
            }
        }
    }
    rows
}

/// Where to end a row that has room for `full` cells. A word that no row could hold is split at the edge.
fn word_end(cells: &[Cell<'_>], full: usize, next_room: usize) -> usize {
    let may_break = |at: &usize| match cells.get(at - 1..=*at) {
        Some([before, after]) => {
            let gap = [before, after].iter().any(|cell| cell.text == " " || cell.columns > 1);
            gap && !"，。、；：！？）》」』”".contains(after.text) && !"（《「『“".contains(before.text)
        }
        _ => true,
    };
    let Some(end) = (1..=full).rev().find(may_break) else { return full };
    let word_fits = (end + 1..=end + fitting(&cells[end..], next_room)).any(|at| may_break(&at));
    if word_fits && cells[..end].iter().any(|cell| cell.text != " ") { end } else { full }
}

fn cleaned(line: &Line<'_>) -> Vec<(String, Style)> {
    line.iter().map(|span| (printable(&span.content), line.style.patch(span.style))).collect()
}

fn cells(spans: &[(String, Style)]) -> Vec<Cell<'_>> {
    let mut cells = Vec::new();
    for &(ref text, style) in spans {
        // Tab stops count from the start of a span, so that a margin does not shift them.
        let mut column = 0;
        for text in text.graphemes(true) {
            let (cell, times) = match text {
                "\t" => (Cell { text: " ", style, columns: 1 }, TAB - column % TAB),
                "\n" => (Cell { text, style, columns: 0 }, 1),
                _ => (Cell { text, style, columns: text.cell_width().into() }, 1),
            };
            column = if text == "\n" { 0 } else { column + cell.columns * times };
            cells.extend(std::iter::repeat_n(cell, times));
        }
    }
    cells
}

fn columns(cells: &[Cell<'_>]) -> usize {
    cells.iter().map(|cell| cell.columns).sum()
}

/// How many of the first cells fit in `room` columns.
fn fitting(cells: &[Cell<'_>], room: usize) -> usize {
    let fits = |left: &mut usize, cell: &Cell<'_>| left.checked_sub(cell.columns).map(|less| *left = less);
    cells.iter().scan(room, fits).count()
}

fn joined<'a>(cells: impl Iterator<Item = &'a Cell<'a>>) -> Line<'static> {
    let mut spans: Vec<Span<'static>> = Vec::new();
    for cell in cells {
        match spans.last_mut() {
            Some(last) if last.style == cell.style => last.content.to_mut().push_str(cell.text),
            _ => spans.push(Span::styled(cell.text.to_owned(), cell.style)),
        }
    }
    spans.into()
}
