//! Write: a new file, or new content for one that the model has seen.

use schemars::JsonSchema;
use serde::Deserialize;

use super::calls::{self, Old, Plan};
use super::charset::{Charset, is_binary};
use super::error::{FileError, invalid};
use super::target::Target;
use super::{endings, excerpt};
use crate::{Call, Context, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    path: String,
    content: String,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let Arguments { path, content } = arguments;
    if path.ends_with('/') {
        return Err(invalid("the path names a folder; add the file's name"));
    }
    let preview = format!("All of its content would be:\n{}", calls::marked('+', &content));
    Ok(calls::change(Target::resolve(&path, context)?, preview, move |name, old| {
        let lines = excerpt::count(content.lines().count(), "line");
        Ok(match old {
            None => Plan { bytes: content.into_bytes(), report: format!("Created {name} ({lines}).") },
            Some(old) => {
                Plan { bytes: successor(old, content)?, report: format!("Replaced {name} ({lines}).") }
            }
        })
    }))
}

/// `content` in the encoding and with the line endings of `old`.
fn successor(old: &Old, content: String) -> Result<Vec<u8>, FileError> {
    if is_binary(&old.bytes) {
        return old.require_known().map(|()| content.into_bytes()).map_err(|_| FileError::Binary);
    }
    old.require_known()?;
    let charset = Charset::of(&old.bytes);
    let (bom, body) = charset.split(&old.bytes);
    let content = content.strip_prefix('\u{feff}').filter(|_| !bom.is_empty()).unwrap_or(&content);
    let before = charset.decode(body).0;
    let text = endings::follow(content, &before, endings::first_ending(&before));
    Ok([bom, &charset.encode(&text)?].concat())
}
