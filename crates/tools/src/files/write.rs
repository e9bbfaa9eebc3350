//! Write: a new file, or new content for one that the model has seen.

use schemars::JsonSchema;
use serde::Deserialize;

use super::calls::{self, Old, Plan};
use super::charset::{Clues, is_binary};
use super::error::{FileError, invalid};
use super::target::Target;
use super::{endings, excerpt};
use crate::{Call, Context, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    path: String,
    content: String,
    /// Only if the guess is wrong or unsure.
    encoding: Option<String>,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let clues = Clues::new(arguments.encoding.as_deref(), context)?;
    let Arguments { path, content, .. } = arguments;
    if path.ends_with('/') {
        return Err(invalid("the path names a folder; add the file's name"));
    }
    let preview = format!("All of its content would be:\n{}", calls::marked('+', &content));
    Ok(calls::change(Target::resolve(&path, context)?, preview, move |name, old| {
        let lines = excerpt::count(content.lines().count(), "line");
        let verb = if old.is_some() { "Replaced" } else { "Created" };
        let before = old.map(text_to_follow).transpose()?.unwrap_or_default();
        successor(before, &content, clues, format!("{verb} {name} ({lines})."))
    }))
}

/// The bytes whose encoding and line endings carry over, which for an image are none.
fn text_to_follow(old: &Old) -> Result<&[u8], FileError> {
    if is_binary(&old.bytes) {
        return old.require_known().map(|()| &[][..]).map_err(|_| FileError::Binary);
    }
    old.require_known().map(|()| old.bytes.as_slice())
}

/// `content` in the encoding and with the line endings of `old`.
fn successor(old: &[u8], content: &str, clues: Clues, mut report: String) -> Result<Plan, FileError> {
    let charset = clues.charset(old)?;
    let (bom, body) = charset.split(old);
    let content = content.strip_prefix('\u{feff}').filter(|_| !bom.is_empty()).unwrap_or(content);
    let before = charset.decode(body).0;
    charset.require_sure_of(content, &before)?;
    let text = endings::follow(content, &before, endings::first_ending(&before));
    report.extend(charset.note().map(|note| format!("\n{note}")));
    if text != content {
        report += "\n[Its CRLF line endings were kept. To change them to LF, use Bash.]";
    }
    Ok(Plan { bytes: [bom, &charset.encode(&text)?].concat(), report })
}
