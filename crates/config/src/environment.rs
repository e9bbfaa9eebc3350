//! The `[environment]` table: variables for turns whose client brings none.

use rutter_core::Env;

use crate::fields::Field;
use crate::mcp::fill;
use crate::{Config, ConfigError};

const MAX_VARIABLES: usize = 1024;

pub(crate) fn read(table: &Field) -> Result<Env, ConfigError> {
    let fields = table.fields()?;
    if fields.len() > MAX_VARIABLES {
        return Err(table.bad(format_args!("there can be at most {MAX_VARIABLES} variables")));
    }
    fields.iter().map(variable).collect()
}

fn variable<'a>(field: &Field<'a>) -> Result<(&'a str, &'a str), ConfigError> {
    if field.name.is_empty() || !field.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(field.bad("a variable's name has only letters, digits and underscores"));
    }
    match field.text()? {
        value if value.contains('\0') => Err(field.bad("a variable cannot hold a NUL character")),
        value => Ok((field.name, value)),
    }
}

impl Config {
    /// Lays the table over `base`, whose variables a value may use as `${NAME}`.
    pub fn environment(&self, mut base: Env) -> Env {
        let filled = |value: &String| fill(value, &base).unwrap_or_else(|_| value.clone());
        let own: Env = self.environment.0.iter().map(|(name, value)| (name, filled(value))).collect();
        base.0.extend(own.0);
        base
    }
}
