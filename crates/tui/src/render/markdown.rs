//! Markdown, whole or as it streams in. Both take one path, line by line, so they cannot differ.

use rutter_core::text::{head, printable};

use super::Lines;
use super::blocks::{Blocks, MAX_HELD_BYTES};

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
        self.taken = self.text.len() - feed(&mut self.blocks, &self.text[self.taken..], width).len();
        self.blocks.take()
    }

    /// What has not been taken, as it would look if the text ended here.
    pub fn live(&self, width: u16) -> Lines {
        let mut blocks = self.blocks.clone();
        let last = feed(&mut blocks, &self.text[self.taken..], width);
        if !last.is_empty() {
            blocks.line(&printable(last), true, width);
        }
        blocks.end(width)
    }

    /// Takes all the rest.
    pub fn finish(&mut self, width: u16) -> Lines {
        let lines = self.live(width);
        (self.taken, self.blocks) = (self.text.len(), Blocks::default());
        lines
    }
}

/// Feeds the complete lines and returns the rest. A huge line goes in pieces, cut where its text alone decides.
fn feed<'a>(blocks: &mut Blocks, mut text: &'a str, width: u16) -> &'a str {
    loop {
        let window = head(text, MAX_HELD_BYTES);
        let end = match window.find('\n') {
            Some(newline) => newline + 1,
            None if window.len() == text.len() => return text,
            None => window.rfind(' ').map_or(window.len(), |space| space + 1),
        };
        let (line, rest) = text.split_at(end);
        blocks.line(&printable(line.trim_end_matches('\n')), line.ends_with('\n'), width);
        text = rest;
    }
}
