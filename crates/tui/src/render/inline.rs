//! Emphasis, code and links inside one block of Markdown.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rutter_core::text::printable;

use super::theme;

/// Put before the text, with an indent before its later lines, so that the parser sees one paragraph.
const LEAD: &str = ". ";

/// The line keeps the newlines of `text`: a model that breaks a line means it.
pub fn inline(text: &str, base: Style) -> Line<'static> {
    let source = text.lines().map(str::trim).collect::<Vec<_>>().join("\n    ");
    let source = format!("{LEAD}{source}");
    let mut spans: Vec<Span<'static>> = Vec::new();
    let mut styles = Vec::new();
    let mut links = Vec::new();
    for event in Parser::new_ext(&source, Options::ENABLE_STRIKETHROUGH) {
        let style = styles.last().copied().unwrap_or(base);
        match event {
            Event::Start(Tag::Emphasis) => styles.push(style.italic()),
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(Tag::Strikethrough) => styles.push(style.crossed_out()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push((dest_url, spans.len()));
                styles.push(style.patch(theme::LINK));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                styles.pop();
                if let Some((url, start)) = links.pop()
                    && !spans.iter().skip(start).take(3).any(|label| *label.content == *url)
                {
                    spans.push(Span::styled(format!(" ({})", printable(&url)), theme::DIM));
                }
            }
            Event::End(_) => drop(styles.pop()),
            Event::Code(code) => {
                // The ticks stay, for a terminal without colour.
                let tick = Span::styled("`", theme::DIM);
                spans.extend([tick.clone(), Span::styled(code.to_string(), style.patch(theme::CODE)), tick]);
            }
            Event::InlineHtml(tag) if matches!(&*tag, "<br>" | "<br/>" | "<br />") => spans.push("\n".into()),
            Event::Text(text) | Event::InlineHtml(text) => {
                let text = if spans.is_empty() { text.get(LEAD.len()..).unwrap_or_default() } else { &text };
                spans.push(Span::styled(printable(text), style));
            }
            Event::SoftBreak | Event::HardBreak => spans.push("\n".into()),
            _ => {}
        }
    }
    spans.into()
}

/// Whether more text could turn some of `line` into emphasis, code, a link or a table.
pub fn has_loose_mark(line: &Line<'_>) -> bool {
    let is_code = |span: &&Span| span.style.fg == theme::CODE.fg || span.style == theme::DIM;
    let loose =
        |text: &str| text.contains(['*', '`', '[', '<', '|']) || text.contains("~~") || text.starts_with('_');
    line.iter().filter(|span| !is_code(span)).any(|span| loose(&span.content))
}

/// `line` without its first `characters` that are not blank, and the blanks around them.
pub fn skip(mut line: Line<'static>, mut characters: usize) -> Line<'static> {
    if characters == 0 {
        return line;
    }
    for span in &mut line.spans {
        let rest = span.content.trim_start_matches(|c: char| {
            let skipped = characters > 0 || c.is_whitespace();
            characters = characters.saturating_sub(usize::from(!c.is_whitespace()));
            skipped
        });
        span.content = rest.to_owned().into();
        if !span.content.is_empty() {
            break;
        }
    }
    line
}
