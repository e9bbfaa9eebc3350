//! What the model is told of the deferred tools before it searches.

use rutter_core::text::one_line;

use super::{Catalog, Shelf};

const HEADING: &str = "More tools, which you must find with tool_search before you call them:";
/// The bytes of tools' names in all, and on one shelf, so that a large shelf does not crowd out the others.
const NAMES_BYTES: usize = 1_000;
const SHELF_NAMES_BYTES: usize = 500;
const MAX_CATEGORIES: usize = 64;
const MAX_LABEL_CHARS: usize = 64;

impl Catalog {
    /// For the system text, and empty if there are no shelves. It depends only on categories and names, so a
    /// server that rewords or reorders its tools, or is slow to start, does not change it.
    pub fn inventory(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("{HEADING}\n{}", self.categories()) }
    }

    /// A line for each shelf: its tools' names while they fit, or else their number, if that is known.
    pub(super) fn categories(&self) -> String {
        let mut left = NAMES_BYTES;
        let mut lines = Vec::new();
        let shelves: Vec<_> = self.0.iter().filter(|shelf| !shelf.is_vacant()).collect();
        for shelf in shelves.iter().take(MAX_CATEGORIES) {
            let (category, names) = (label(shelf.category()), short_names(shelf.as_ref()));
            let listed = names.join(", ");
            lines.push(match names.len() {
                0 => format!("- {category}"),
                _ if listed.len() <= left.min(SHELF_NAMES_BYTES) => {
                    left -= listed.len();
                    format!("- {category}: {listed}")
                }
                1 => format!("- {category} (1 tool)"),
                count => format!("- {category} ({count} tools)"),
            });
        }
        if shelves.len() > MAX_CATEGORIES {
            lines.push(format!("- and {} more categories", shelves.len() - MAX_CATEGORIES));
        }
        lines.join("\n")
    }
}

fn short_names(shelf: &dyn Shelf) -> Vec<String> {
    let mut names: Vec<_> = shelf.tools().iter().map(|tool| label(short_name(&tool.spec().name))).collect();
    names.sort();
    names
}

/// A tool's name without its server's.
pub(super) fn short_name(name: &str) -> &str {
    name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")).map_or(name, |(_, short)| short)
}

pub(super) fn label(text: &str) -> String {
    one_line(text, MAX_LABEL_CHARS)
}
