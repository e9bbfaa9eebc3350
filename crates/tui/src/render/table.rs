//! Markdown tables: aligned columns where they fit, one record after another where they do not.

use ratatui::text::{Line, Span};

use super::blocks::MAX_HELD_BYTES;
use super::inline::inline;
use super::{Lines, clip, theme, wrap};

const MAX_COLUMNS: usize = 64;
const GAP: &str = "  ";
/// A column is not squeezed below this.
const NARROWEST: usize = 10;

#[derive(Clone)]
pub struct Table {
    /// For each column, how many halves of the spare room go to the left of its text.
    alignments: Vec<usize>,
    header: Lines,
    body: Vec<Lines>,
    bytes: usize,
}

impl Table {
    /// The table that two lines start, if the second is a row of dashes that matches the first.
    pub fn start(header: &str, dashes: &str) -> Option<Self> {
        let alignment = |cell: &String| {
            let inner = cell.trim_matches(':');
            let halves = if cell.ends_with(':') { 2 - usize::from(cell.starts_with(':')) } else { 0 };
            (!inner.is_empty() && inner.chars().all(|c| c == '-')).then_some(halves)
        };
        let alignments: Vec<_> = cells(dashes, MAX_COLUMNS).iter().map(alignment).collect::<Option<_>>()?;
        let header: Lines = cells(header, MAX_COLUMNS).iter().map(|cell| inline(cell, theme::BOLD)).collect();
        let matches = dashes.contains('|') && header.len() == alignments.len();
        matches.then_some(Self { alignments, header, body: Vec::new(), bytes: 0 })
    }

    /// Adds a row. If the table was full, it starts again under the same header and returns what it held.
    pub fn push(&mut self, row: &str) -> Option<Self> {
        let full = (self.bytes > MAX_HELD_BYTES).then(|| {
            self.bytes = 0;
            Self { body: std::mem::take(&mut self.body), ..self.clone() }
        });
        self.bytes += row.len() + self.header.len();
        self.body.push(cells(row, self.header.len()).iter().map(|cell| inline(cell, theme::PLAIN)).collect());
        full
    }

    pub fn lines(&self, width: u16) -> Lines {
        let Some(widths) = self.widths(width) else { return self.records(width) };
        let rules: Vec<_> = widths.iter().map(|&width| "─".repeat(width.into())).collect();
        let mut lines = self.row(&self.header, &widths);
        lines.push(Line::styled(rules.join(GAP), theme::DIM));
        let rows: Vec<_> = self.body.iter().map(|row| self.row(row, &widths)).collect();
        let spaced = rows.iter().any(|row| row.len() > 1);
        lines.extend(rows.join(if spaced { vec![Line::default()] } else { Vec::new() }.as_slice()));
        lines
    }

    /// The widest columns give way first.
    fn widths(&self, width: u16) -> Option<Vec<u16>> {
        let room = usize::from(width).checked_sub(GAP.len() * self.header.len().saturating_sub(1))?;
        let widest = |column| {
            let cells = self.body.iter().chain([&self.header]).filter_map(|row| row.get(column));
            let rows = cells.flat_map(|cell: &Line<'_>| wrap(cell.clone(), u16::MAX, Line::default()));
            rows.map(|row| row.width()).fold(1, usize::max)
        };
        let natural: Vec<_> = (0..self.header.len()).map(widest).collect();
        let capped = |cap: usize| natural.iter().map(move |&width| width.min(cap));
        let cap = (NARROWEST..=room.max(NARROWEST)).rev().find(|&cap| capped(cap).sum::<usize>() <= room)?;
        capped(cap).map(|width| width.try_into().ok()).collect()
    }

    fn row(&self, cells: &[Line<'static>], widths: &[u16]) -> Lines {
        let mut lines = Lines::new();
        let mut left = 0;
        for ((cell, &width), halves) in cells.iter().zip(widths).zip(&self.alignments) {
            let parts = wrap(cell.clone(), width, Line::default());
            lines.resize(lines.len().max(parts.len()), Line::default());
            for (line, part) in lines.iter_mut().zip(parts).filter(|(_, part)| part.width() > 0) {
                let start = left + usize::from(width).saturating_sub(part.width()) * halves / 2;
                line.push_span(" ".repeat(start.saturating_sub(line.width())));
                line.extend(part);
            }
            left += usize::from(width) + GAP.len();
        }
        lines
    }

    fn records(&self, width: u16) -> Lines {
        if self.body.is_empty() {
            return self.header.clone();
        }
        let labels: Lines = self.header.iter().map(|label| clip(label.clone(), 40)).collect();
        let field = |(label, cell): (&Line<'static>, &Line<'static>)| {
            let spans = label.iter().cloned().chain([Span::raw(": ")]).chain(cell.iter().cloned());
            wrap(spans.collect(), width, GAP.into())
        };
        let record = |row: &Lines| labels.iter().zip(row).flat_map(field).collect::<Lines>();
        self.body.iter().map(record).collect::<Vec<_>>().join(&Line::default())
    }
}

/// At most `most` cells. The last keeps any surplus, so that no text is lost.
fn cells(row: &str, most: usize) -> Vec<String> {
    // The text is printable, so NUL is free to stand for an escaped bar.
    let row = row.trim().replace("\\|", "\0");
    let row = row.strip_prefix('|').unwrap_or(&row);
    let row = row.strip_suffix('|').unwrap_or(row);
    row.splitn(most, '|').map(|cell| cell.trim().replace('\0', "|")).collect()
}
