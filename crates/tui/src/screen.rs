//! Writes finished lines into the terminal's scrollback, and redraws the live area below them.
//!
//! Every move is relative, so the terminal is never asked where its cursor is.

use std::fmt::Write;

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The live area. It must fit the screen.
#[derive(Default)]
pub struct Frame {
    pub lines: Vec<Line<'static>>,
    /// Row and column. Without one, the cursor is hidden.
    pub caret: Option<(usize, usize)>,
}

impl Frame {
    pub fn append(&mut self, below: Frame) {
        let caret = below.caret.map(|(row, column)| (row + self.lines.len(), column));
        self.caret = caret.or(self.caret);
        self.lines.extend(below.lines);
    }

    /// Drops rows from the top, or from the bottom where that would lose the caret.
    pub fn fit(&mut self, rows: usize) {
        let excess = self.lines.len().saturating_sub(rows);
        let top = self.caret.map_or(excess, |(row, _)| excess.min(row));
        self.lines.drain(..top);
        self.lines.truncate(rows);
        self.caret = self.caret.map(|(row, column)| (row - top, column));
    }
}

#[derive(PartialEq)]
struct Row {
    bytes: String,
    width: usize,
}

pub struct Screen {
    colour: bool,
    /// Whether the terminal wraps its lines anew when it is made narrower.
    reflows: bool,
    size: Size,
    shown: Vec<Row>,
    caret: Option<(usize, usize)>,
}

/// Erases this row and all below. From the very top left, tmux would first copy the screen to its history.
const ERASE_DOWN: &str = "\r\x1b[2K\x1b[C\x1b[J\r";

impl Screen {
    pub fn new(colour: bool, reflows: bool, size: Size) -> Self {
        Self { colour, reflows, size, shown: Vec::new(), caret: None }
    }

    /// What to send to the terminal: nothing, if nothing has changed.
    pub fn update(&mut self, finished: &[Line], frame: &Frame, size: Size) -> String {
        let rows: Vec<Row> = frame.lines.iter().map(|line| self.encode(line)).collect();
        let starts_over = size != self.size || !finished.is_empty();
        if !starts_over && rows == self.shown && frame.caret == self.caret {
            return String::new();
        }
        let mut out = String::from("\x1b[?2026h\x1b[?25l\r");
        up(&mut out, self.rows_above_cursor(size.columns));
        if starts_over {
            out.push_str(ERASE_DOWN);
            self.shown.clear();
        }
        for line in finished {
            out.push_str(&self.encode(line).bytes);
            out.push_str("\r\n");
        }
        // A live row never wraps, even where the terminal counts a character wider than we do.
        out.push_str("\x1b[?7l");
        for (index, row) in rows.iter().enumerate() {
            out.push_str(if index > 0 { "\r\n" } else { "" });
            if self.shown.get(index) != Some(row) {
                out.push_str("\x1b[2K");
                out.push_str(&row.bytes);
            }
        }
        if rows.len() < self.shown.len() {
            out.push_str(if rows.is_empty() { "" } else { "\n" });
            out.push_str(ERASE_DOWN);
            up(&mut out, rows.len().min(1));
        }
        // A hidden cursor rests at the top, which no resize can move it from.
        let (row, column) = frame.caret.unwrap_or_default();
        up(&mut out, rows.len().saturating_sub(row + 1));
        let show = if frame.caret.is_some() { "\x1b[?25h" } else { "" };
        write!(out, "\x1b[?7h\x1b[{}G{show}\x1b[?2026l", column + 1).ok();
        self.shown = rows;
        self.caret = frame.caret;
        self.size = size;
        out
    }

    /// Paints a whole alternate screen, which leaves the live area as it is.
    pub fn cover(&self, lines: &[Line]) -> String {
        let rows: Vec<_> = lines.iter().map(|line| format!("\x1b[2K{}", self.encode(line).bytes)).collect();
        format!("\x1b[?2026h\x1b[?25l\x1b[?7l\x1b[H{}\x1b[?7h\x1b[?2026l", rows.join("\r\n"))
    }

    fn rows_above_cursor(&self, columns: usize) -> usize {
        let (row, column) = self.caret.unwrap_or_default();
        if !self.reflows || columns >= self.size.columns {
            return row;
        }
        let height = |row: &Row| row.width.min(self.size.columns).div_ceil(columns).max(1);
        let own = self.shown.get(row).map_or(0, |own| (column / columns).min(height(own) - 1));
        self.shown.iter().take(row).map(height).sum::<usize>() + own
    }

    fn encode(&self, line: &Line) -> Row {
        let (mut bytes, mut current) = (String::new(), String::new());
        for span in line.spans.iter().filter(|span| !span.content.is_empty()) {
            let codes = self.codes(line.style.patch(span.style));
            if codes != current {
                write!(bytes, "\x1b[0{codes}m").ok();
                current = codes;
            }
            // Whatever was missed on the way here, no text drives the terminal.
            bytes.extend(span.content.chars().filter(|character| !character.is_control()));
        }
        bytes.push_str(if current.is_empty() { "" } else { "\x1b[0m" });
        Row { bytes, width: line.width() }
    }

    fn codes(&self, style: Style) -> String {
        let modifiers = [
            (Modifier::BOLD, ";1"),
            (Modifier::DIM, ";2"),
            (Modifier::ITALIC, ";3"),
            (Modifier::UNDERLINED, ";4"),
            (Modifier::REVERSED, ";7"),
            (Modifier::CROSSED_OUT, ";9"),
        ];
        let set = modifiers.into_iter().filter(|(modifier, _)| style.add_modifier.contains(*modifier));
        let colours = [(style.fg, 30), (style.bg, 40)].into_iter().filter(|_| self.colour);
        let colours = colours.filter_map(|(colour, base)| colour_code(colour?, base));
        set.map(|(_, code)| code.to_owned()).chain(colours).collect()
    }
}

fn colour_code(colour: Color, base: usize) -> Option<String> {
    use Color::*;
    let normal = [Black, Red, Green, Yellow, Blue, Magenta, Cyan, Gray];
    let bright = [DarkGray, LightRed, LightGreen, LightYellow, LightBlue, LightMagenta, LightCyan, White];
    match colour {
        Rgb(red, green, blue) => Some(format!(";{};2;{red};{green};{blue}", base + 8)),
        Indexed(index) => Some(format!(";{};5;{index}", base + 8)),
        named => {
            let mut codes = normal.into_iter().zip(base..).chain(bright.into_iter().zip(base + 60..));
            codes.find(|(known, _)| *known == named).map(|(_, code)| format!(";{code}"))
        }
    }
}

fn up(out: &mut String, rows: usize) {
    if rows > 0 {
        write!(out, "\x1b[{rows}A").ok();
    }
}
