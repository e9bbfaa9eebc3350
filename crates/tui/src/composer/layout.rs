//! Soft wrap. Only the rows near the caret are ever laid out, so the size of the text hardly matters.

use std::collections::VecDeque;
use std::ops::Range;

use ratatui::buffer::CellWidth;
use ratatui::text::{Line, Span};
use rutter_core::text::one_line;
use unicode_segmentation::UnicodeSegmentation;

use super::View;
use super::editor::Editor;
use crate::render::theme;

pub const GUTTER: usize = 2;
/// A very long line starts a new row after every so many bytes, which bounds the work of wrapping it.
const BLOCK_BYTES: usize = 4096;

/// The places where the caret is on one row. The last row of a line ends one past the line.
type Row = Range<usize>;

/// What stands for a grapheme on the screen. It always takes at least a column.
fn glyph<'a>(editor: &'a Editor, grapheme: &'a str) -> &'a str {
    match grapheme {
        "\t" => "    ",
        "\n" => " ",
        _ => editor.label(grapheme).unwrap_or(if grapheme.cell_width() == 0 { "·" } else { grapheme }),
    }
}

/// The columns that printable text on one line takes.
pub fn width(text: &str) -> usize {
    text.graphemes(true).map(|grapheme| usize::from(grapheme.cell_width())).sum()
}

pub fn columns(editor: &Editor, range: Range<usize>) -> usize {
    editor.slice(range).graphemes(true).map(|grapheme| width(glyph(editor, grapheme))).sum()
}

/// The offset, grapheme and width of each place in `range`. The end of the text counts as a newline.
fn cells(editor: &Editor, range: Range<usize>) -> impl Iterator<Item = (usize, &str, usize)> {
    let text = editor.slice(range.clone());
    let end = (range.end > editor.text().len()).then_some((text.len(), "\n"));
    let graphemes = text.grapheme_indices(true).chain(end);
    graphemes.map(move |(offset, grapheme)| (range.start + offset, grapheme, width(glyph(editor, grapheme))))
}

pub fn row_at(editor: &Editor, offset: usize) -> Row {
    let line = editor.line(offset);
    let block = offset - (offset - line.start) % BLOCK_BYTES;
    let end =
        if block + BLOCK_BYTES > line.end { line.end + 1 } else { editor.boundary(block + BLOCK_BYTES) };
    let room = editor.columns.get().unwrap_or(usize::MAX);
    let mut start = editor.boundary(block);
    let (mut used, mut word_start, mut word_width) = (0, start, 0);
    for (at, grapheme, width) in cells(editor, start..end) {
        let blank = matches!(grapheme, " " | "\t" | "\n");
        // Rows break between words, and anywhere in scripts of wide characters, which have no spaces.
        if blank || width > 1 {
            (word_start, word_width) = (at, 0);
        }
        // The last column is kept for a space or the caret.
        while at > start && used + width + usize::from(!blank) > room {
            let (cut, carried) = if word_start > start { (word_start, word_width) } else { (at, 0) };
            if offset < cut {
                return start..cut;
            }
            (start, used) = (cut, carried);
        }
        used += width;
        word_width += width;
        if blank || width > 1 {
            (word_start, word_width) = (at + grapheme.len(), 0);
        }
    }
    start..end
}

pub fn neighbour(editor: &Editor, row: &Row, up: bool) -> Option<Row> {
    if up {
        (row.start > 0).then(|| row_at(editor, editor.previous(row.start)))
    } else {
        (row.end <= editor.text().len()).then(|| row_at(editor, row.end))
    }
}

/// The last place on `row` that is not to the right of `column`.
pub fn offset_at(editor: &Editor, row: Row, column: usize) -> usize {
    let mut used = 0;
    let reached = cells(editor, row.clone()).take_while(|(_, _, width)| {
        used += width;
        used - width <= column
    });
    reached.last().map_or(row.start, |(offset, ..)| offset)
}

pub fn view(editor: &Editor, width: usize, height: usize, placeholder: &str) -> View {
    if height == 0 {
        return View::default();
    }
    editor.columns.set(Some(width.saturating_sub(GUTTER)));
    let current = row_at(editor, editor.caret());
    let mut rows = VecDeque::from([current.clone()]);
    // Back to the first row of last time, so that the text stays put; then whatever else fits.
    for (up, limit) in [(true, editor.top.get()), (false, 0), (true, 0)] {
        while rows.len() < height
            && let Some(edge) = if up { rows.front().filter(|row| row.start > limit) } else { rows.back() }
            && let Some(row) = neighbour(editor, edge, up)
        {
            if up { rows.push_front(row) } else { rows.push_back(row) }
        }
    }
    editor.top.set(rows.front().map_or(0, |row| row.start));
    let lines = rows.iter().enumerate().map(|(index, row)| {
        let mut spans = vec![match index {
            _ if row.start == 0 => Span::styled("› ", theme::ACCENT),
            0 => Span::styled("↑ ", theme::DIM),
            _ if index + 1 == height && row.end <= editor.text().len() => Span::styled("↓ ", theme::DIM),
            _ => Span::raw("  "),
        }];
        for grapheme in editor.slice(row.clone()).trim_end_matches('\n').graphemes(true) {
            let style = if editor.label(grapheme).is_some() { theme::ACCENT } else { theme::PLAIN };
            spans.push(Span::styled(glyph(editor, grapheme).to_owned(), style));
        }
        if editor.text().is_empty() {
            spans.push(Span::styled(one_line(placeholder, width), theme::DIM));
        }
        clip(spans, width)
    });
    let column = (GUTTER + columns(editor, current.start..editor.caret())).min(width.saturating_sub(1));
    let row = rows.iter().position(|row| *row == current).unwrap_or(0);
    View { lines: lines.collect(), cursor: (column as u16, row as u16), popup: Vec::new() }
}

/// One line of at most `columns`, with an ellipsis where it was cut.
pub fn clip(spans: Vec<Span<'static>>, columns: usize) -> Line<'static> {
    if spans.iter().map(|span| width(&span.content)).sum::<usize>() <= columns {
        return spans.into();
    }
    let mut used = 0;
    let mut line = Line::default();
    for span in spans {
        let fitting = span.content.graphemes(true).take_while(|grapheme| {
            used += width(grapheme);
            used < columns
        });
        line.push_span(Span::styled(fitting.collect::<String>(), span.style));
    }
    line.spans.extend((columns > 0).then(|| Span::styled("…", theme::DIM)));
    line
}
