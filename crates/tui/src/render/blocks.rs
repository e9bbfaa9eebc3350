//! The block structure of Markdown, read one line at a time.
//!
//! A CommonMark parser needs the whole text, and a late line may change how an early one looks. Here a line
//! is read once, and only the open paragraph or table is held back.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::highlight::Highlighter;
use super::inline::{has_loose_mark, inline, skip};
use super::table::Table;
use super::wrap::{TAB, fold};
use super::{Lines, clip, theme, wrap};

/// A longer line, paragraph or table is set in parts, which bounds the cost of a frame.
pub const MAX_HELD_BYTES: usize = 16 * 1024;
const MAX_DEPTH: usize = 12;
/// A word that is still growing can change the row before its own.
const UNSETTLED_ROWS: usize = 2;

#[derive(Clone, Default)]
pub struct Blocks {
    containers: Vec<Container>,
    open: Open,
    /// A blank row is due before the next one.
    gap: bool,
    started: bool,
    /// The next text continues a line that was cut.
    cut: bool,
    /// How much of the open paragraph has left as rows, in characters that are not blank.
    settled: usize,
    width: u16,
    rows: Lines,
}

/// A quote or a list item.
#[derive(Clone)]
struct Container {
    /// For an item, the columns of its marker and of its text in the source.
    item: Option<(usize, usize)>,
    mark: String,
    shown: bool,
}

#[derive(Clone, Default)]
enum Open {
    #[default]
    Nothing,
    Paragraph(String),
    Table(Table),
    /// With the fence that opened it, and how far that was indented.
    Code(String, usize, Highlighter),
}

impl Blocks {
    pub fn take(&mut self) -> Lines {
        std::mem::take(&mut self.rows)
    }

    pub fn end(mut self, width: u16) -> Lines {
        self.width = width;
        self.leave(0);
        self.rows
    }

    pub fn line(&mut self, line: &str, complete: bool, width: u16) {
        self.width = width;
        if std::mem::replace(&mut self.cut, !complete) {
            return match self.open {
                Open::Code(..) => self.rows.extend(fold(line.into(), width, Line::default())),
                _ => self.paragraph(line),
            };
        }
        let body = line.trim_start_matches([' ', '\t']);
        let lead = &line[..line.len() - body.len()];
        let line = lead.replace('\t', &" ".repeat(TAB)) + body;
        let (mut depth, mut rest) = self.continued(&line);
        if depth == self.containers.len() && self.continue_leaf(rest) {
            return;
        }
        while depth < MAX_DEPTH
            && let Some((container, inside)) = container(rest, depth)
        {
            self.leave(depth);
            self.containers.push(container);
            (depth, rest) = (depth + 1, inside);
        }
        self.leaf(depth, rest);
    }

    pub fn in_paragraph(&self) -> bool {
        matches!(self.open, Open::Paragraph(_))
    }

    /// Adds to the open paragraph's last line.
    pub fn lengthen(&mut self, text: &str, complete: bool) {
        self.cut = !complete;
        if let Open::Paragraph(held) = &mut self.open {
            held.push_str(text);
        }
    }

    /// Lets the full rows of the open paragraph go, unless a mark in it may yet find its partner.
    pub fn settle(&mut self, width: u16) {
        self.width = width;
        let Open::Paragraph(held) = &self.open else { return };
        let (whole, margin) = (inline(held, theme::PLAIN), self.margin());
        if has_loose_mark(&whole) || margin.width() > usize::from(width) / 2 {
            return;
        }
        let mut rows = wrap(skip(whole, self.settled), self.room(), Line::default());
        // What is left begins at a character that is counted, so no blank row or indent is lost.
        let starts_text = |row: &Line| row.to_string().starts_with(|c: char| !c.is_whitespace());
        let full = (rows.len() + 1).saturating_sub(UNSETTLED_ROWS);
        let end = rows.iter().take(full).rposition(starts_text).unwrap_or(0);
        rows.truncate(if rows.first().is_some_and(starts_text) { end } else { 0 });
        for row in rows {
            self.settled += row.to_string().chars().filter(|c| !c.is_whitespace()).count();
            self.emit(row);
        }
    }

    /// How many of the open containers `line` stays in, and what is left of it inside them.
    fn continued<'a>(&mut self, mut line: &'a str) -> (usize, &'a str) {
        for (depth, container) in self.containers.iter_mut().enumerate() {
            line = match (&mut container.item, line.trim_start().strip_prefix('>')) {
                (None, Some(quoted)) => unindent(quoted, 1),
                (Some((_, text)), _) if line.trim().is_empty() => unindent(line, *text),
                // Models often nest by two spaces, whatever the width of the marker.
                (Some((marker, text)), _) if indent(line) >= *marker + 2 => {
                    *text = indent(line).min(*text);
                    unindent(line, *text)
                }
                _ => return (depth, line),
            };
        }
        (self.containers.len(), line)
    }

    /// Gives `line` to the open block, if it has a special meaning there.
    fn continue_leaf(&mut self, line: &str) -> bool {
        let text = line.trim();
        let only = |mark: char| text.len() >= 3 && text.chars().all(|c| c == mark);
        match &mut self.open {
            Open::Code(fence, depth, _)
                if text.starts_with(&*fence) && (only('`') || only('~')) && indent(line) < *depth + 4 =>
            {
                self.close();
            }
            Open::Code(_, depth, highlighter) => {
                let code = highlighter.line(unindent(line, *depth));
                self.rows.extend(fold(code, self.width, Line::default()));
            }
            Open::Table(table) if text.contains('|') => {
                if let Some(full) = table.push(text) {
                    self.table(&full);
                }
            }
            Open::Paragraph(held)
                if (only('=') || only('-')) && self.settled == 0 && !held.contains('\n') =>
            {
                let title = std::mem::take(held);
                self.heading(&title, 2);
            }
            Open::Paragraph(held) => {
                let last_line = held.rfind('\n').map_or(0, |newline| newline + 1);
                let Some(table) = Table::start(&held[last_line..], text) else { return false };
                held.truncate(last_line);
                self.close();
                self.open = Open::Table(table);
            }
            _ => return false,
        }
        true
    }

    fn leaf(&mut self, depth: usize, line: &str) {
        let text = line.trim();
        let run = |mark: char| text.split_at(text.len() - text.trim_start_matches(mark).len());
        let (hashes, title) = run('#');
        let fence =
            [run('`'), run('~')].into_iter().find(|(run, info)| run.len() >= 3 && !info.contains('`'));
        let heading = (1..=6).contains(&hashes.len()) && title.starts_with(' ');
        let prose = !(text.is_empty() || heading || fence.is_some() || is_rule(text));
        if prose && matches!(self.open, Open::Paragraph(_)) {
            return self.paragraph(line);
        }
        self.leave(depth);
        if text.is_empty() {
            self.gap |= self.containers.last().is_none_or(|container| container.shown);
        } else if let Some((fence, info)) = fence {
            let language = info.trim().split([' ', ',', ':', '{']).next().unwrap_or_default();
            // Code stands at the left edge, even in a list, so that it can be copied as it is.
            self.show_marks();
            self.space();
            self.rows.push(clip(Line::styled(format!("╭─ {language}").trim_end(), theme::DIM), self.width));
            self.open = Open::Code(fence.into(), indent(line), Highlighter::new(language));
        } else if heading {
            self.heading(title.trim_end_matches('#').strip_suffix(' ').unwrap_or(title), hashes.len());
        } else if !prose {
            self.emit(Line::styled("─".repeat(self.room().min(40).into()), theme::DIM));
        } else if indent(line) >= 4 {
            self.emit(Line::styled(line, theme::CODE));
        } else {
            self.paragraph(line);
        }
    }

    fn paragraph(&mut self, line: &str) {
        match &mut self.open {
            Open::Paragraph(held) if held.len() + line.len() <= MAX_HELD_BYTES => held.extend(["\n", line]),
            _ => {
                self.close();
                self.open = Open::Paragraph(line.into());
            }
        }
    }

    fn heading(&mut self, title: &str, level: usize) {
        let style: Style = match level {
            1 => theme::ACCENT.underlined(),
            2 => theme::ACCENT,
            _ => theme::BOLD,
        };
        self.open = Open::Nothing;
        self.gap = true;
        self.emit(inline(title, style));
    }

    fn table(&mut self, table: &Table) {
        self.gap = true;
        for line in table.lines(self.room()) {
            self.emit(line);
        }
        self.gap = true;
    }

    fn close(&mut self) {
        let settled = std::mem::take(&mut self.settled);
        match std::mem::take(&mut self.open) {
            Open::Paragraph(text) if !text.is_empty() => {
                self.emit(skip(inline(&text, theme::PLAIN), settled))
            }
            Open::Table(table) => self.table(&table),
            Open::Code(..) => self.rows.push(clip(Line::styled("╰─", theme::DIM), self.width)),
            _ => {}
        }
    }

    /// Closes the open block, and all containers but the first `depth`.
    fn leave(&mut self, depth: usize) {
        self.close();
        if depth < self.containers.len() {
            self.show_marks();
            self.containers.truncate(depth);
        }
    }

    /// Gives an item with no text of its own a row for its marker.
    fn show_marks(&mut self) {
        if self.containers.iter().any(|container| !container.shown) {
            self.emit(Line::default());
        }
    }

    fn margin(&self) -> Line<'static> {
        self.containers.iter().map(Container::margin).collect()
    }

    fn room(&self) -> u16 {
        self.width.saturating_sub(u16::try_from(self.margin().width()).unwrap_or(u16::MAX))
    }

    fn space(&mut self) {
        if std::mem::take(&mut self.gap) && self.started {
            let around = self.containers.iter().rposition(|open| open.shown && open.item.is_none());
            let bars = self.containers.iter().take(around.map_or(0, |last| last + 1)).map(Container::margin);
            self.rows.push(clip(bars.collect(), self.width));
        }
        self.started = true;
    }

    fn emit(&mut self, line: Line<'_>) {
        self.space();
        let mut first = self.margin();
        self.containers.iter_mut().for_each(|container| container.shown = true);
        first.extend(
            line.spans.into_iter().map(|span| Span::styled(span.content, line.style.patch(span.style))),
        );
        self.rows.extend(wrap(first, self.width, self.margin()));
    }
}

impl Container {
    fn margin(&self) -> Span<'static> {
        match self.item {
            Some(_) if self.shown => " ".repeat(self.mark.chars().count()).into(),
            _ => Span::styled(self.mark.clone(), theme::DIM),
        }
    }
}

/// The quote or list item that `line` starts, and what is left of the line inside it.
fn container(line: &str, depth: usize) -> Option<(Container, &str)> {
    let text = line.trim_start_matches(' ');
    if let Some(quoted) = text.strip_prefix('>') {
        return Some((Container { item: None, mark: "│ ".into(), shown: false }, unindent(quoted, 1)));
    }
    let (marker, inside) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    let is_number = |digits: &str| digits.len() <= 3 && digits.parse::<u16>().is_ok();
    let inside = unindent(inside, 3);
    let item = Some((indent(line), line.len() - inside.len()));
    let (mark, inside) = match (marker, inside.split_at_checked(4)) {
        _ if is_rule(text) => return None,
        ("-" | "*" | "+", Some(("[ ] ", task))) => ("○ ".into(), task),
        ("-" | "*" | "+", Some(("[x] " | "[X] ", task))) => ("✓ ".into(), task),
        ("-" | "*" | "+", _) => (if depth.is_multiple_of(2) { "• " } else { "◦ " }.into(), inside),
        _ if marker.strip_suffix(['.', ')']).is_some_and(is_number) => (format!("{marker} "), inside),
        _ => return None,
    };
    Some((Container { item, mark, shown: false }, inside))
}

fn is_rule(text: &str) -> bool {
    let made_of = |mark: char| text.chars().all(|c| c == mark || c == ' ') && text.matches(mark).count() >= 3;
    ['-', '*', '_'].into_iter().any(made_of)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn unindent(line: &str, most: usize) -> &str {
    &line[indent(line).min(most)..]
}
