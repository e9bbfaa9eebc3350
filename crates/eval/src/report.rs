//! Placeholder.

use std::path::Path;

use crate::{Attempt, Cell};

/// Writes `report.json` and `report.html` in the experiment's folder, and returns a summary for a terminal.
pub(crate) fn write(
    _folder: &Path,
    _name: &str,
    _planned: &[Cell],
    _attempts: &[Attempt],
) -> std::io::Result<String> {
    todo!()
}
