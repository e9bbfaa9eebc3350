//! The file that describes an experiment.

use std::path::{Path, PathBuf};

use rutter_config::{ConfigError, Field, Source, read_text};

use crate::subject::Subject;
use crate::task::{Budget, Task};
use crate::{Error, Machine};

const KEYS: &str = "tasks, subjects, repetitions, seconds, tokens, verify_seconds";
const MAX_SUBJECTS: usize = 64;
const MAX_REPETITIONS: u32 = 1000;
const MAX_CELLS: usize = 100_000;

pub(crate) struct Spec {
    pub name: String,
    pub tasks: Vec<Task>,
    pub subjects: Vec<Subject>,
    pub repetitions: u32,
}

impl Spec {
    pub fn load(path: &Path, machine: &Machine) -> Result<Self, Error> {
        let real = path.canonicalize().map_err(Error::unreadable(path))?;
        let base = real.parent().unwrap_or(&real);
        let source = Source { path, text: &read_text(path)? };
        let document = source.document()?;
        let (mut folders, mut tables) = (Vec::new(), Vec::new());
        let (mut budget, mut repetitions) = (Budget::default(), 1);
        for field in source.root(document.as_item()).fields()? {
            match field.name {
                "tasks" => folders = field.list(|entry| existing(entry, base, machine))?,
                "subjects" => tables = subject_tables(&field)?,
                "repetitions" => repetitions = field.count(MAX_REPETITIONS)?,
                _ if budget.read(&field)? => {}
                _ => return Err(field.unknown(KEYS).into()),
            }
        }
        let subjects = tables.iter().map(|table| Subject::read(table, base, machine));
        let subjects: Vec<_> = subjects.collect::<Result<_, _>>()?;
        let tasks = Task::find(&folders, budget)?;
        let problem = match tasks.len() * subjects.len() * repetitions as usize {
            0 => r#"it needs `tasks = ["FOLDER"]`, and at least one table `[subjects.NAME]`"#.to_owned(),
            1..=MAX_CELLS => {
                let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                return Ok(Self { name, tasks, subjects, repetitions });
            }
            cells => format!("it has {cells} cells, and there can be at most {MAX_CELLS}"),
        };
        Err(Error::Mistake(format!("{}: {problem}", path.display())))
    }
}

pub(crate) fn existing(entry: &str, base: &Path, machine: &Machine) -> Result<PathBuf, &'static str> {
    let path = rutter_config::anchor(entry.as_ref(), base, &machine.env).ok();
    let real = path.filter(|_| !entry.is_empty()).and_then(|path| path.canonicalize().ok());
    real.ok_or("there is no such path; a relative one starts at the spec's folder")
}

fn subject_tables<'a>(field: &Field<'a>) -> Result<Vec<Field<'a>>, ConfigError> {
    let tables = field.fields()?;
    if tables.len() > MAX_SUBJECTS {
        return Err(field.bad(format_args!("there can be at most {MAX_SUBJECTS} subjects")));
    }
    let is_name = |name: &str| {
        name.len() <= 64
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it))
    };
    match tables.iter().find(|table| !is_name(table.name)) {
        Some(table) => {
            Err(table.bad("a name is a letter or digit, then up to 63 of them, dots, dashes and underscores"))
        }
        None => Ok(tables),
    }
}
