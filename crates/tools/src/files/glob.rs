//! Glob: files by name.

use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::calls::{self, Found};
use super::walk::{Findings, Scope};
use crate::{Call, Context, Reach, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Such as src/**/*.{ts,tsx}. With no slash it matches names at any depth; ./* is one level.
    pattern: String,
    /// Folder to search (default: the workspace).
    path: Option<String>,
}

pub(super) fn bind(arguments: Arguments, context: &Context) -> Result<Box<dyn Call>, ToolError> {
    let scope = Scope::new(arguments.path.as_deref(), Some(&arguments.pattern), context)?;
    Ok(calls::lookup(Reach::ReadsTree, scope.start().clone(), move |context| {
        let (findings, total) = (Findings::new(context), AtomicUsize::new(0));
        let note = scope.walk(context, || {
            |_: &ignore::DirEntry, path: String| {
                total.fetch_add(1, Ordering::Relaxed);
                let line =
                    if context.is_nested() { format!("{}\n", json!(path)) } else { format!("{path}\n") };
                findings.add(path, &line);
                true
            }
        })?;
        if context.is_nested() {
            return findings.for_script(&scope, &note);
        }
        let text = match (findings.text(), total.into_inner()) {
            (_, 0) => format!("No files match. To search an ignored folder, give it as path.{note}"),
            ((paths, true), _) => paths + &note,
            ((paths, false), total) => {
                let shown = paths.lines().count();
                format!(
                    "{paths}\n[The first {shown} of {total}. Narrow the pattern or path for the rest.]{note}"
                )
            }
        };
        Ok(Found { text, ..Found::default() })
    }))
}
