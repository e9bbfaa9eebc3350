//! The only ways by which outside text enters the page.

use std::fmt::{self, Display, Formatter, Write};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use rutter_core::text::printable;

/// Text for an element or a quoted attribute.
pub(super) struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        printable(self.0).chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ => f.write_char(character),
        })
    }
}

/// The address of a file beside the page. It cannot name a scheme or a host.
pub(super) struct Link<'a>(pub &'a str);

impl Display for Link<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("./")?;
        self.0.bytes().try_for_each(|byte| match byte {
            b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => f.write_char(byte.into()),
            _ => write!(f, "%{byte:02X}"),
        })
    }
}

/// A file, or its two ends if it has more than `limit` bytes. The rest is never read.
pub(super) fn excerpt(path: &Path, limit: u64) -> io::Result<String> {
    let mut file = File::open(path)?;
    let left_out = file.metadata()?.len().saturating_sub(limit);
    let mut bytes = Vec::new();
    (&file).take(limit / 2).read_to_end(&mut bytes)?;
    if left_out > 0 {
        bytes.extend(format!("\n[… {left_out} bytes left out …]\n").bytes());
        file.seek(SeekFrom::Start(limit / 2 + left_out))?;
    }
    file.take(limit.div_ceil(2)).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
