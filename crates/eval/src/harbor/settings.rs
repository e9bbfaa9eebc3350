//! A Harbor task's `task.toml`. A key that is not known here is refused, since it may change what the task means.

use std::path::Path;
use std::time::Duration;

use rutter_config::{ConfigError, Field, Source, read_text};

use crate::task::Budget;

const HARBORS_TIMEOUT: u64 = 600;
const MAX_MEMORY_MB: u64 = 1 << 24;
const UNSUPPORTED: &str = "`rutter eval` cannot provide this; leave the task out, or run it with Harbor";

pub(super) type Variable = (String, String);

#[derive(Default)]
pub(super) struct Settings {
    pub budget: Budget,
    pub build_time: Duration,
    pub image: Option<String>,
    pub workdir: Option<String>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub variables: Vec<Variable>,
    pub verifier_variables: Vec<Variable>,
    pub solution_variables: Vec<Variable>,
    network: Option<bool>,
    subject_network: Option<bool>,
    verifier_network: Option<bool>,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path)?;
        let source = Source { path, text: &text };
        let document = source.document()?;
        let mut settings = Self { build_time: Duration::from_secs(HARBORS_TIMEOUT), ..Self::default() };
        settings.budget.verify_seconds = Some(HARBORS_TIMEOUT);
        for table in source.root(document.as_item()).fields()? {
            match table.name {
                "version" | "schema_version" | "source" | "task" | "metadata" | "artifacts" => {}
                "agent" | "environment" | "solution" | "verifier" => {
                    table.fields()?.iter().try_for_each(|field| settings.take(table.name, field))?;
                }
                _ => return Err(table.bad(UNSUPPORTED)),
            }
        }
        Ok(settings)
    }

    pub fn subject_has_network(&self) -> bool {
        self.subject_network.or(self.network).unwrap_or(true)
    }

    pub fn verifier_has_network(&self) -> bool {
        self.verifier_network.or(self.network).unwrap_or(true)
    }

    fn take(&mut self, table: &str, field: &Field) -> Result<(), ConfigError> {
        match (table, field.name) {
            ("agent", "timeout_sec") => self.budget.seconds = Some(seconds(field)?),
            ("agent", "network_mode") => self.subject_network = Some(is_public(field)?),
            ("solution", "env") => self.solution_variables = variables(field)?,
            ("verifier", "timeout_sec") => self.budget.verify_seconds = Some(seconds(field)?),
            ("verifier", "network_mode") => self.verifier_network = Some(is_public(field)?),
            ("verifier", "env") => self.verifier_variables = variables(field)?,
            ("environment", "build_timeout_sec") => self.build_time = Duration::from_secs(seconds(field)?),
            ("environment", "docker_image") => self.image = Some(rutter_config::image_name(field)?),
            ("environment", "workdir") => self.workdir = Some(field.text()?.into()),
            ("environment", "cpus") => self.cpus = Some(field.millionths()? as f64 / 1e6),
            ("environment", "memory_mb") => self.memory_bytes = Some(field.count(MAX_MEMORY_MB)? << 20),
            ("environment", "memory") => self.memory_bytes = Some(size(field)?),
            ("environment", "env") => self.variables = variables(field)?,
            ("environment", "network_mode") => self.network = Some(is_public(field)?),
            ("environment", "allow_internet") => self.network = self.network.or(Some(field.flag()?)),
            ("environment", "storage" | "storage_mb" | "gpu_types") => {}
            _ if asks_for_nothing(field) => {}
            _ => return Err(field.bad(UNSUPPORTED)),
        }
        Ok(())
    }
}

/// Harbor's templates spell out its defaults.
fn asks_for_nothing(field: &Field) -> bool {
    let is = |word: &str| field.text().is_ok_and(|text| text.eq_ignore_ascii_case(word));
    let is_zero = field.millionths().is_ok_and(|number| number == 0);
    match field.name {
        "gpus" => is_zero,
        "user" => is_zero || is("0") || is("root"),
        "os" => is("linux"),
        "environment_mode" => is("shared"),
        _ => field.list(|_| Ok(())).is_ok_and(|entries| entries.is_empty()),
    }
}

fn seconds(field: &Field) -> Result<u64, ConfigError> {
    let seconds = field.millionths()?.div_ceil(1_000_000);
    if seconds == 0 { Err(field.bad("expected more than 0 seconds")) } else { Ok(seconds) }
}

fn size(field: &Field) -> Result<u64, ConfigError> {
    let text = field.text()?.to_ascii_uppercase();
    let bytes = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(unit, bytes)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * f64::from(bytes)));
    let bytes = bytes.map(|bytes| bytes as u64).filter(|bytes| (1..=MAX_MEMORY_MB).contains(&(bytes >> 20)));
    bytes.ok_or_else(|| field.bad(r#"expected a size, such as "2G""#))
}

fn is_public(field: &Field) -> Result<bool, ConfigError> {
    match field.text()? {
        "public" => Ok(true),
        "no-network" => Ok(false),
        _ => Err(field.bad(UNSUPPORTED)),
    }
}

fn variables(table: &Field) -> Result<Vec<Variable>, ConfigError> {
    let read = |field: &Field| {
        // An engine reads `NAME*` as all of its own variables that start so.
        if field.name.is_empty() || !field.name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
            return Err(field.bad("a variable's name holds only letters, digits and `_`"));
        }
        match field.text()? {
            value if value.starts_with("${") => {
                Err(field.bad("a task gets none of your variables; write a value"))
            }
            value => Ok((field.name.into(), value.into())),
        }
    };
    table.fields()?.iter().map(read).collect()
}
