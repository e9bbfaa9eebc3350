//! From bytes that were meant for a terminal to plain text.

use encoding_rs::{Decoder, UTF_8};
use rutter_core::text::printable;

/// Decodes one stream and drops its escape sequences, wherever the chunks happen to be cut.
pub struct Unescaper {
    decoder: Decoder,
    parser: vte::Parser,
    /// The parser may be in the middle of a sequence.
    in_sequence: bool,
}

impl Unescaper {
    pub fn new() -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            parser: vte::Parser::new(),
            in_sequence: false,
        }
    }

    pub fn feed(&mut self, bytes: &[u8], last: bool) -> String {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut text, last);
        if !self.in_sequence && !text.contains('\x1b') {
            return text;
        }
        let mut kept = Kept(String::with_capacity(text.len()));
        for (number, line) in text.split('\n').enumerate() {
            if number > 0 {
                // CAN aborts a sequence, so that a stray start of one hides no more than its own line.
                self.parser.advance(&mut kept, b"\x18\n");
                self.in_sequence = false;
            }
            self.parser.advance(&mut kept, line.as_bytes());
            self.in_sequence |= line.contains('\x1b');
        }
        kept.0
    }
}

struct Kept(String);

impl vte::Perform for Kept {
    fn print(&mut self, character: char) {
        self.0.push(character);
    }

    fn execute(&mut self, control: u8) {
        if matches!(control, b'\n' | b'\r' | b'\t') {
            self.0.push(control.into());
        }
    }
}

/// Printable text in which a line that was redrawn with `\r` has its last state only.
pub fn last_frames(text: &str) -> String {
    let last_frame = |line: &'_ str| line.rsplit('\r').find(|frame| !frame.is_empty()).map(printable);
    if !text.contains('\r') {
        return printable(text);
    }
    text.split('\n').map(|line| last_frame(line).unwrap_or_default()).collect::<Vec<_>>().join("\n")
}

/// Printable text with a line for each state of a redrawn line, for a reader who cannot take text back.
pub fn every_frame(text: &str) -> String {
    printable(&text.replace("\r\n", "\n").replace('\r', "\n"))
}
