//! The terminal's own colours, without black, white or a background, so that any theme stays readable.
//! Colour never carries meaning alone: a mark or an attribute goes with it.

use ratatui::style::{Color, Modifier, Style};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const DIM: Style = PLAIN.add_modifier(Modifier::DIM);
pub const ACCENT: Style = BOLD.fg(Color::Cyan);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const BAD: Style = PLAIN.fg(Color::Red);
pub const WARN: Style = PLAIN.fg(Color::Yellow);
pub const CODE: Style = PLAIN.fg(Color::Cyan);
pub const KEYWORD: Style = PLAIN.fg(Color::Magenta);
pub const LINK: Style = CODE.add_modifier(Modifier::UNDERLINED);
pub const USER: Style = BOLD;
