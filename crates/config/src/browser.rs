//! The `[browser]` table.

use crate::ConfigError;
use crate::fields::Field;

/// The program that it names.
pub(crate) fn read(table: &Field) -> Result<Option<String>, ConfigError> {
    let mut program = None;
    for field in table.fields()? {
        if field.name != "program" {
            return Err(field.unknown("program"));
        }
        let text = field.text()?;
        // A relative path would let a workspace supply the program.
        if text.is_empty() || text.contains('\0') || (text.contains('/') && !text.starts_with('/')) {
            return Err(field.bad("expected a program's name or its absolute path"));
        }
        program = Some(text.into());
    }
    Ok(program)
}
