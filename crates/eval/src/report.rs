//! What an experiment found: as JSON, as a page, and as a table for a terminal.

mod html;
mod markup;
mod results;
mod statistics;
mod terminal;
#[cfg(test)]
mod tests;
mod wording;

use std::io::{self, Write};
use std::path::Path;

use crate::{Attempt, Cell};
use results::Results;

/// Writes `report.json` and `report.html` in the experiment's folder, and returns a summary for a terminal.
pub(crate) fn write(folder: &Path, name: &str, planned: &[Cell], attempts: &[Attempt]) -> io::Result<String> {
    let results = Results::new(name, planned, attempts);
    replace(folder, "report.json", &serde_json::to_string_pretty(&results)?)?;
    replace(folder, "report.html", &html::Page { results: &results, folder }.to_string())?;
    Ok(terminal::summary(&results))
}

/// A reader sees the old file or the new one. Neither is synced, as the attempts can give both again.
fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{text}")?;
    file.persist(folder.join(name))?;
    Ok(())
}
