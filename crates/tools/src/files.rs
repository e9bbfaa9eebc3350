//! Read, Write, Edit, Glob and Grep.

mod calls;
mod charset;
mod edit;
mod endings;
mod error;
mod excerpt;
mod glob;
mod grep;
mod guess;
mod open;
mod picture;
mod read;
mod replace;
mod splice;
mod target;
#[cfg(test)]
mod tests;
mod walk;
mod write;

use std::sync::Arc;

use rutter_core::ToolSpec;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::charset::decode_text;
pub use self::open::probe_file;
pub use self::picture::{Picture, PictureError, fit_image};
pub use self::replace::remove_staged;
pub(crate) use self::target::real_path_of;
use crate::tool::{parse_arguments, spec_of};
use crate::{Call, Context, Tool, ToolError};

/// The largest file that is held in memory, and so the largest that can be changed.
const MAX_FILE_BYTES: usize = 64 << 20;

pub fn file_tools() -> Vec<Arc<dyn Tool>> {
    vec![
        tool(
            "Read",
            "Read a text file as numbered lines (number, tab, text), or view an image. \
             A long file comes in pages.",
            read::bind,
        ),
        tool(
            "Write",
            "Create a file and its folders, or replace a file that you have read whole. \
             Prefer Edit for changes.",
            write::bind,
        ),
        tool(
            "Edit",
            "Replace exact text in a file; no Read is needed first. Encoding and line endings are kept. \
             Edits in one batch apply in order.",
            edit::bind,
        ),
        tool("Glob", "List files by name, sorted. Includes dotfiles; honours .gitignore.", glob::bind),
        tool(
            "Grep",
            "Search file contents; gives path:line:text. Includes dotfiles; honours .gitignore.",
            grep::bind,
        ),
    ]
}

type Bind<A> = fn(A, &Context) -> Result<Box<dyn Call>, ToolError>;

struct FileTool<A> {
    spec: ToolSpec,
    bind: Bind<A>,
}

fn tool<A: DeserializeOwned + JsonSchema + 'static>(name: &str, about: &str, bind: Bind<A>) -> Arc<dyn Tool> {
    Arc::new(FileTool { spec: spec_of::<A>(name, about), bind })
}

impl<A: DeserializeOwned + JsonSchema> Tool for FileTool<A> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        // A complaint may quote an argument of any size.
        parse_arguments(arguments).and_then(|parsed| (self.bind)(parsed, context)).map_err(
            |error| match error {
                ToolError::Failed(cause) => ToolError::Failed(excerpt::abridged(&cause, 2_000)),
                halted => halted,
            },
        )
    }
}
