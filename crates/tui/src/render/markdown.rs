//! Markdown, whole or as it streams in. Both take one path, line by line, so they cannot differ.

use rutter_core::text::{head, printable};

use super::blocks::{Blocks, MAX_HELD_BYTES};
use super::{Lines, unescaped};

pub fn markdown(text: &str, width: u16) -> Lines {
    let mut stream = MarkdownStream::default();
    stream.push(text);
    stream.finish(width)
}

#[derive(Default)]
pub struct MarkdownStream {
    text: String,
    /// How many bytes of `text` have gone into `blocks`.
    taken: usize,
    /// And how many more, of a line of prose that has not ended.
    ahead: usize,
    blocks: Blocks,
}

impl MarkdownStream {
    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// All that was pushed, unchanged, so not safe to print.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The lines that later text can no longer change. Each is returned once.
    pub fn take_finished(&mut self, width: u16) -> Lines {
        let last = feed(&mut self.blocks, &self.text[self.taken..], &mut self.ahead, width);
        self.taken = self.text.len() - last.len();
        // The start of a long line shows what kind it is, unless a table or an escape sequence is in it.
        if last.len() > 2 * usize::from(width).max(20) && !last.contains(['|', '\x1b']) {
            let mut blocks = self.blocks.clone();
            give(&mut blocks, last, self.ahead, true, width);
            if blocks.in_paragraph() {
                self.blocks = blocks;
                self.ahead = last.len();
            }
        }
        self.blocks.settle(width);
        self.blocks.take()
    }

    /// What has not been taken, as it would look if the text ended here.
    pub fn live(&self, width: u16) -> Lines {
        let mut blocks = self.blocks.clone();
        let mut ahead = self.ahead;
        let last = feed(&mut blocks, &self.text[self.taken..], &mut ahead, width);
        if !last.is_empty() {
            give(&mut blocks, last, ahead, true, width);
        }
        blocks.end(width)
    }

    /// Takes all the rest.
    pub fn finish(&mut self, width: u16) -> Lines {
        let lines = self.live(width);
        *self = Self { taken: self.text.len(), text: std::mem::take(&mut self.text), ..Self::default() };
        lines
    }
}

/// Feeds the complete lines and returns the rest. A huge line goes in pieces, cut where its text alone decides.
fn feed<'a>(blocks: &mut Blocks, mut text: &'a str, ahead: &mut usize, width: u16) -> &'a str {
    loop {
        let window = head(text, MAX_HELD_BYTES);
        let end = match window.find('\n') {
            Some(newline) => newline + 1,
            None if window.len() == text.len() => return text,
            None => window.rfind(' ').map_or(window.len(), |space| space + 1),
        };
        let (line, rest) = text.split_at(end.max(*ahead));
        give(blocks, line.trim_end_matches('\n'), std::mem::take(ahead), line.ends_with('\n'), width);
        text = rest;
    }
}

/// `ahead`: so many bytes of the line were given before.
fn give(blocks: &mut Blocks, line: &str, ahead: usize, complete: bool, width: u16) {
    let text = printable(&unescaped(line.get(ahead..).unwrap_or_default()));
    match ahead {
        0 => blocks.line(&text, complete, width),
        _ => blocks.lengthen(&text, complete),
    }
}
