//! Typed access to TOML. An error names the key and its line, but never the value: that may be a
//! secret, and serde's errors would quote it.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use rutter_core::text::{head, one_line};
use serde_json::{Map, Number, Value as Json};
use toml_edit::{Document, Item, Value};

use crate::ConfigError;

const MAX_ENTRIES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> Source<'a> {
    pub fn document(self) -> Result<Document<&'a str>, ConfigError> {
        if let Some(at) = self.text.find('\0') {
            return Err(self.error(at, "the file is not UTF-8 text; save it as UTF-8".into()));
        }
        Document::parse(self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let problem = one_line(error.message(), 200);
            match self.key_on_line(at) {
                Some(key) => self.error(at, format!("`{key}`: {problem}")),
                None => self.error(at, problem),
            }
        })
    }

    pub fn root(self, item: &'a Item) -> Field<'a> {
        Field { source: self, name: "", path: String::new(), at: 0, item }
    }

    fn key_on_line(self, at: usize) -> Option<String> {
        let start = head(self.text, at).rfind('\n').map_or(0, |newline| newline + 1);
        let (key, _) = self.text.get(start..)?.lines().next()?.split_once('=')?;
        let keys = toml_edit::Key::parse(key).ok()?;
        Some(one_line(keys.last()?, 80)).filter(|key| !looks_like_a_secret(key))
    }

    fn error(self, at: usize, problem: String) -> ConfigError {
        let line = head(self.text, at).matches('\n').count() + 1;
        ConfigError::Invalid { path: self.path.into(), line, problem }
    }
}

/// Tells a pasted key from the name of a setting or a variable.
pub(crate) fn looks_like_a_secret(text: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| text.as_bytes().iter().any(kind);
    text.len() >= 20 && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit)
}

pub struct Field<'a> {
    source: Source<'a>,
    pub name: &'a str,
    /// The dotted key, for messages.
    path: String,
    at: usize,
    item: &'a Item,
}

impl<'a> Field<'a> {
    pub fn bad(&self, problem: impl Display) -> ConfigError {
        self.source.error(self.at, format!("`{}`: {problem}", self.path))
    }

    pub fn unknown(&self, known: &str) -> ConfigError {
        let nested = self.item.is_table() && self.path.contains('.');
        let hint = if nested { " (a name that holds a dot needs quotes)" } else { "" };
        self.bad(format_args!("unknown key{hint}; expected one of: {known}"))
    }

    pub fn fields(&self) -> Result<Vec<Field<'a>>, ConfigError> {
        let table = self.item.as_table_like().ok_or_else(|| self.bad("expected a table"))?;
        let dot = if self.path.is_empty() { "" } else { "." };
        let fields = table.iter().map(|(name, item)| Field {
            source: self.source,
            name,
            path: format!("{}{dot}{}", self.path, one_line(name, 80)),
            at: table.key(name).and_then(toml_edit::Key::span).map_or(self.at, |span| span.start),
            item,
        });
        Ok(fields.collect())
    }

    pub fn text(&self) -> Result<&'a str, ConfigError> {
        let text = self.item.as_str().ok_or_else(|| self.bad("expected text in quotes"))?;
        self.intact(text).map(str::trim)
    }

    /// A list of texts. An error has the line of the entry.
    pub fn list<T>(&self, parse: impl Fn(&str) -> Result<T, &'static str>) -> Result<Vec<T>, ConfigError> {
        self.exact_list(|text| parse(text.trim()))
    }

    /// The same, where spaces around an entry count.
    pub fn exact_list<T>(
        &self,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, ConfigError> {
        const EXPECTED: &str = r#"expected a list of texts, such as ["one", "two"]"#;
        let values = self.item.as_array().ok_or_else(|| self.bad(EXPECTED))?;
        if values.len() > MAX_ENTRIES {
            return Err(self.bad(format_args!("there can be at most {MAX_ENTRIES} entries")));
        }
        let entries = values.iter().zip(1..).map(|(value, number)| {
            let text = self.intact(value.as_str().ok_or_else(|| self.bad(EXPECTED))?)?;
            parse(text).map_err(|problem| {
                let at = value.span().map_or(self.at, |span| span.start);
                self.source.error(at, format!("`{}`, entry {number}: {problem}", self.path))
            })
        });
        entries.collect()
    }

    fn intact<'t>(&self, text: &'t str) -> Result<&'t str, ConfigError> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.bad("this is not UTF-8 text; save the file as UTF-8"));
        }
        Ok(text)
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, ConfigError> {
        self.text()?.parse().map_err(|problem| self.bad(problem))
    }

    pub fn flag(&self) -> Result<bool, ConfigError> {
        self.item.as_bool().ok_or_else(|| self.bad("expected true or false, without quotes"))
    }

    /// One of a fixed set of words, in any letter case.
    pub fn keyword<T: FromStr<Err: Display>>(&self) -> Result<T, ConfigError> {
        self.text()?.to_ascii_lowercase().parse().map_err(|problem| self.bad(problem))
    }

    /// A whole number from 1 to `most`.
    pub fn count<T: TryFrom<i64> + PartialOrd + Display>(&self, most: T) -> Result<T, ConfigError> {
        let number = self.item.as_integer().filter(|&number| number > 0);
        let number = number.and_then(|number| T::try_from(number).ok()).filter(|number| *number <= most);
        number
            .ok_or_else(|| self.bad(format_args!("expected a whole number from 1 to {most}, without quotes")))
    }

    /// A number from 0 to a million, in millionths.
    pub fn millionths(&self) -> Result<u64, ConfigError> {
        let number = self.item.as_float().or(self.item.as_integer().map(|whole| whole as f64));
        let number = number.filter(|number| (0.0..=1e6).contains(number));
        number
            .map(|number| (number * 1e6).round() as u64)
            .ok_or_else(|| self.bad("expected a number, such as 2.5, without quotes"))
    }

    pub fn json_object(&self) -> Result<Map<String, Json>, ConfigError> {
        match self.item.clone().into_value().map(|value| self.json(&value)) {
            Ok(Ok(Json::Object(object))) => Ok(object),
            Ok(Err(error)) => Err(error),
            _ => Err(self.bad("expected a table")),
        }
    }

    /// The parser bounds the depth.
    fn json(&self, value: &Value) -> Result<Json, ConfigError> {
        Ok(match value {
            Value::String(text) => self.intact(text.value())?.into(),
            Value::Integer(number) => (*number.value()).into(),
            Value::Float(number) => {
                Number::from_f64(*number.value()).ok_or_else(|| self.bad("JSON has no inf or nan"))?.into()
            }
            Value::Boolean(flag) => (*flag.value()).into(),
            Value::Datetime(time) => time.value().to_string().into(),
            Value::Array(values) => values.iter().map(|value| self.json(value)).collect::<Result<_, _>>()?,
            Value::InlineTable(table) => {
                let pairs = table.iter().map(|(name, value)| Ok((name, self.json(value)?)));
                pairs.collect::<Result<_, ConfigError>>()?
            }
        })
    }
}
