//! Differences as a unified diff that `git apply` takes. What it cannot carry is noted on `#` lines.

use std::time::{Duration, Instant};

use rutter_core::text::printable;
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, capture_diff_slices_deadline, group_diff_ops};
use tokio::task::spawn_blocking;

use crate::{Difference, Entry, Error, Snapshots};

const MAX_PATCH_BYTES: usize = 8 << 20;
/// After this, hunks are still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;
const SYMLINK: u32 = 0o120000;

#[derive(Debug, Default)]
pub struct Patch {
    pub text: String,
    /// How many files there was no room for.
    pub left_out: usize,
}

/// A file or symlink as git sees it.
struct Side {
    mode: u32,
    bytes: Vec<u8>,
}

/// A path on one printable line, in git's quotes if it needs them.
pub fn quoted(path: &[u8]) -> String {
    let is_plain = |text: &&str| !text.contains(['"', '\\', '\n', '\t']) && printable(text) == *text;
    if let Some(text) = str::from_utf8(path).ok().filter(is_plain) {
        return text.to_owned();
    }
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.iter().map(escape).collect::<String>())
}

impl Snapshots {
    pub async fn patch(&self, differences: &[Difference]) -> Result<Patch, Error> {
        let (mut patch, deadline) = (Patch::default(), Instant::now() + PATIENCE);
        for (path, was, is) in differences {
            let (old, new, name) = (self.side(was).await?, self.side(is).await?, path.clone());
            let mut text = spawn_blocking(move || file_patch(&name, old, new, deadline)).await?;
            if let (Some(Entry::File { mode: old, .. }), Some(Entry::File { mode: new, .. }))
            | (Some(Entry::Folder { mode: old }), Some(Entry::Folder { mode: new })) = (was, is)
                && old != new
            {
                text.insert_str(0, &format!("# mode {old:o} became {new:o}: {}\n", quoted(path)));
            }
            for (entry, way) in [(was, "from"), (is, "to")] {
                if let Some(Entry::Moved(_)) = entry {
                    text.insert_str(0, &format!("# not kept, but moved {way}: {}\n", quoted(path)));
                }
            }
            if patch.text.len() + text.len() <= MAX_PATCH_BYTES {
                patch.text += &text;
            } else {
                patch.left_out += 1;
            }
        }
        Ok(patch)
    }

    async fn side(&self, entry: &Option<Entry>) -> Result<Option<Side>, Error> {
        Ok(match entry {
            Some(Entry::File { mode, content }) => {
                let mode = if mode & 0o100 == 0 { 0o100644 } else { 0o100755 };
                Some(Side { mode, bytes: self.content(*content).await? })
            }
            Some(Entry::Symlink { target }) => Some(Side { mode: SYMLINK, bytes: target.clone() }),
            _ => None,
        })
    }
}

fn lines(side: &Option<Side>) -> Option<Vec<&str>> {
    let text = str::from_utf8(side.as_ref().map_or(&[], |side| &side.bytes)).ok()?;
    (!text.contains('\0')).then(|| text.split_inclusive('\n').collect())
}

fn file_patch(path: &[u8], old: Option<Side>, new: Option<Side>, deadline: Instant) -> String {
    let (verb, modes) = match (&old, &new) {
        (None, None) => return String::new(),
        (None, Some(new)) => ("created", format!("new file mode {:o}\n", new.mode)),
        (Some(old), None) => ("deleted", format!("deleted file mode {:o}\n", old.mode)),
        (Some(a), Some(b)) if (a.mode == SYMLINK) != (b.mode == SYMLINK) => {
            return file_patch(path, old, None, deadline) + &file_patch(path, None, new, deadline);
        }
        (Some(a), Some(b)) if a.mode != b.mode => {
            ("changed", format!("old mode {:o}\nnew mode {:o}\n", a.mode, b.mode))
        }
        (Some(a), Some(b)) if a.bytes == b.bytes => return String::new(),
        _ => ("changed", String::new()),
    };
    let (Some(before), Some(after)) = (lines(&old), lines(&new)) else {
        return format!("# {verb}, but binary or not UTF-8: {}\n", quoted(path));
    };
    let [a, b] = [b"a/", b"b/"].map(|side| quoted(&[side, path].concat()));
    let mut text = format!("diff --git {a} {b}\n{modes}");
    if before == after {
        return text;
    }
    // A tab marks the end of a name that has spaces.
    let end = if path.contains(&b' ') { "\t" } else { "" };
    let label =
        |side: &Option<Side>, name| side.as_ref().map_or("/dev/null".into(), |_| format!("{name}{end}"));
    text += &format!("--- {}\n+++ {}\n", label(&old, a), label(&new, b));
    let edits = capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(deadline));
    for hunk in group_diff_ops(edits, CONTEXT_LINES) {
        text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&before, &after)) {
            let line: &str = change.value();
            let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{line}{end}", change.tag());
        }
    }
    text
}
