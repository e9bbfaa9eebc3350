//! How a file spells its text. Read, Write, Edit and Grep all ask here, so they agree.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::error::{FileError, invalid};
use super::guess::{Country, guess};
use crate::{Context, ToolError};

/// As for git, a NUL this early makes a file binary.
const BINARY_SAMPLE_BYTES: usize = 8_000;

#[derive(Clone, Copy)]
pub(super) struct Charset {
    encoding: &'static Encoding,
    bom_bytes: usize,
    /// False for a guess from little evidence.
    sure: bool,
}

/// What a call knows of a file's encoding, apart from its bytes.
#[derive(Clone, Copy)]
pub(super) struct Clues {
    named: Option<&'static Encoding>,
    country: Country,
}

impl Clues {
    pub fn new(label: Option<&str>, context: &Context) -> Result<Self, ToolError> {
        let unknown = || invalid("encoding must be a name such as utf-8, gbk, shift_jis or windows-1252");
        let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown);
        let named = label.filter(|label| !label.is_empty()).map(find).transpose()?;
        Ok(Self { named, country: Country::of(&context.env) })
    }

    pub fn charset(self, bytes: &[u8]) -> Result<Charset, FileError> {
        let found = Charset::of(bytes, self.country);
        let Some(encoding) = self.named else { return Ok(found) };
        let named = Charset { encoding, sure: true, ..found };
        // Some models fill in every optional argument, so a name does not overrule plain evidence.
        let misfit = || {
            found.bom_bytes > 0 || !encoding.is_ascii_compatible() || (found.sure && named.decode(bytes).1)
        };
        if encoding != found.encoding && misfit() {
            return Err(FileError::WrongEncoding { named: named.name(), found: found.name() });
        }
        Ok(named)
    }
}

pub(super) fn is_binary(start: &[u8]) -> bool {
    match start {
        [0xff, 0xfe, 0, 0, ..] => true,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => false,
        _ => memchr::memchr(0, start.get(..BINARY_SAMPLE_BYTES).unwrap_or(start)).is_some(),
    }
}

/// The text that a file with these bytes would be read as. `None`: it is binary.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    (!is_binary(bytes)).then(|| Charset::of(bytes, Country::default()).encoding.decode(bytes).0.into_owned())
}

impl Charset {
    pub fn of(bytes: &[u8], country: Country) -> Self {
        if let Some((encoding, bom_bytes)) = Encoding::for_bom(bytes) {
            return Self { encoding, bom_bytes, sure: true };
        }
        let (encoding, sure) = guess(bytes, country);
        Self { encoding, bom_bytes: 0, sure }
    }

    /// A line for the end of a result, unless the file is plainly UTF-8.
    pub fn note(self) -> Option<String> {
        match (self.sure, self.name()) {
            (true, _) if self.is_utf8() => None,
            (true, name) => Some(format!("[Not UTF-8: the encoding is {name}.]")),
            (false, name) => {
                Some(format!("[Encoding guessed from little text: {name}. If it looks wrong, set encoding.]"))
            }
        }
    }

    /// Fails if a wrong guess could mix encodings. What the `old` text holds is spelled as before in any case.
    pub fn require_sure_of(self, new: &str, old: &str) -> Result<(), FileError> {
        if self.sure {
            return Ok(());
        }
        let beyond_ascii = |text: &str| text.chars().filter(|c| !c.is_ascii()).collect::<HashSet<_>>();
        if beyond_ascii(new).is_subset(&beyond_ascii(old)) {
            Ok(())
        } else {
            Err(FileError::UnsureEncoding(self.name()))
        }
    }

    pub fn name(self) -> &'static str {
        self.encoding.name()
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    /// The byte order mark and what follows it.
    pub fn split(self, bytes: &[u8]) -> (&[u8], &[u8]) {
        bytes.split_at(self.bom_bytes.min(bytes.len()))
    }

    /// The text of `body`, and whether U+FFFD stands for bad bytes in it.
    pub fn decode(self, body: &[u8]) -> (Cow<'_, str>, bool) {
        self.encoding.decode_without_bom_handling(body)
    }

    /// A file's `start` and `rest` as UTF-8 with no BOM. Bad bytes in a UTF-8 file pass through.
    pub fn reader<'a>(self, start: &'a [u8], rest: impl Read + 'a) -> Box<dyn Read + 'a> {
        let body = self.split(start).1.chain(rest);
        if self.is_utf8() {
            return Box::new(body);
        }
        Box::new(
            DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).bom_sniffing(false).build(body),
        )
    }

    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, FileError> {
        if self.encoding == UTF_16LE {
            return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        if self.encoding == UTF_16BE {
            return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        // Encoders substitute, some silently (Shift_JIS makes ¥ a backslash), so only a round trip tells.
        let bytes = self.encoding.encode(text).0;
        let back = self.decode(&bytes).0;
        if back != text {
            let lost = text.chars().zip(back.chars()).find(|(meant, got)| meant != got);
            let character = lost.map_or(char::REPLACEMENT_CHARACTER, |(meant, _)| meant);
            return Err(FileError::Unencodable { encoding: self.name(), character });
        }
        Ok(bytes)
    }

    /// Maps places in `text` back to the `body` that it was decoded from.
    pub fn offsets<'a>(self, body: &'a [u8], text: &'a str) -> Offsets<'a> {
        let decoder = self.encoding.new_decoder_without_bom_handling();
        let scratch = vec![0; 4 * Offsets::MAX_STEP];
        Offsets { charset: self, decoder, body, text, scratch, read: 0, written: 0 }
    }
}

/// Decodes the file once more, in step with the edits. Encoding the text again would not do:
/// bad bytes, and characters with two spellings, do not come back the same.
pub(super) struct Offsets<'a> {
    charset: Charset,
    decoder: Decoder,
    body: &'a [u8],
    text: &'a str,
    scratch: Vec<u8>,
    read: usize,
    written: usize,
}

impl Offsets<'_> {
    const MAX_STEP: usize = 4096;

    /// Where the character at `place` starts in the body. Places must not go backwards.
    pub fn byte_at(&mut self, place: usize) -> Option<usize> {
        if place == self.text.len() {
            return Some(self.body.len());
        }
        while self.written < place {
            // A byte makes at most three of UTF-8, so only the last single steps can pass the place.
            let step = ((place - self.written) / 8).clamp(1, Self::MAX_STEP);
            let rest = self.body.get(self.read..).filter(|rest| !rest.is_empty())?;
            let input = rest.get(..step).unwrap_or(rest);
            let (_, read, written, _) = self.decoder.decode_to_utf8(input, &mut self.scratch, false);
            self.read += read;
            self.written += written;
        }
        // A bad byte is known to be bad only with the character after it.
        let beyond = self.charset.encode(self.text.get(place..self.written)?).ok()?;
        self.read.checked_sub(beyond.len())
    }
}
