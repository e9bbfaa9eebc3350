//! An experiment's folder: what it is of, and its attempts.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rutter_core::Digest;
use rutter_protocol::{private_file, private_folder, read_json, write_json};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::spec::Spec;
use crate::{Attempt, Cell, Error, Verdict, report};

const MANIFEST: &str = "experiment.json";
const LOCK: &str = "experiment.lock";
const ATTEMPTS: &str = "attempts";
/// The record that stands for an attempt if it never ends.
const BEGUN: &str = "begun.json";
const ENDED: &str = "attempt.json";

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    name: String,
    tasks: Vec<String>,
    subjects: Vec<String>,
    repetitions: u32,
    /// By `task NAME` or `subject NAME`. They stay when the spec drops one, since its attempts do.
    fingerprints: BTreeMap<String, Digest>,
}

pub(crate) struct Results {
    /// A real path.
    pub folder: PathBuf,
    pub attempts: Vec<Attempt>,
    manifest: Manifest,
    _lock: File,
}

impl Results {
    /// Locks the folder, and records as interrupted the attempts that had not ended.
    pub fn open(given: &Path) -> Result<Self, Error> {
        let folder = given.canonicalize().map_err(Error::unreadable(given))?;
        let lock = private_file(&folder.join(LOCK)).map_err(Error::unwritable(&folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Mistake(format!("another `rutter eval` is using {}; wait for it", given.display()))
            }
            TryLockError::Error(error) => Error::unwritable(&folder)(error),
        })?;
        let path = folder.join(MANIFEST);
        let manifest = read_json(&path).map_err(Error::unreadable(&path))?;
        let mut results = Self { folder, attempts: Vec::new(), manifest, _lock: lock };
        results.reload()?;
        Ok(results)
    }

    /// The same, where the folder may also be missing or empty.
    pub fn open_for(spec: &Spec, given: &Path) -> Result<Self, Error> {
        let refuse =
            |problem| Err(Error::Mistake(format!("{} {problem}; give another --out", given.display())));
        let real = std::path::absolute(given).and_then(|path| rutter_sandbox::real_path(&path));
        let real = real.map_err(Error::unreadable(given))?;
        if spec.tasks.iter().any(|task| real.starts_with(&task.folder)) {
            return refuse("is inside a task");
        }
        if !is_results(given) && given.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return refuse("holds other files");
        }
        private_folder(given).map_err(Error::unwritable(given))?;
        Self::open(given)
    }

    pub fn reload(&mut self) -> Result<(), Error> {
        self.attempts.clear();
        let top = self.folder.join(ATTEMPTS);
        for entry in WalkDir::new(&top).min_depth(3).max_depth(3).into_iter().filter(|_| top.exists()) {
            let folder = entry.map_err(Error::unreadable(&top))?.into_path();
            let ended = folder.join(ENDED);
            if !ended.exists() && fs::rename(folder.join(BEGUN), &ended).is_err() {
                continue;
            }
            let bytes = fs::read(&ended).map_err(Error::unreadable(&ended))?;
            self.attempts.push(serde_json::from_slice(&bytes).map_err(Error::unreadable(&ended))?);
        }
        self.attempts.sort_by(|one, other| (&one.cell, one.number).cmp(&(&other.cell, other.number)));
        Ok(())
    }

    /// Refuses a spec that has changed a task or a subject which has a score here.
    pub fn adopt(&mut self, spec: &Spec) -> Result<(), Error> {
        let tasks = spec.tasks.iter().map(|task| (format!("task {}", task.name), task.fingerprint()));
        let subjects = spec.subjects.iter().map(|it| (format!("subject {}", it.name), it.fingerprint));
        let now: BTreeMap<_, _> = tasks.chain(subjects).collect();
        let manifest = &mut self.manifest;
        for Attempt { cell, .. } in self.attempts.iter().filter(|it| it.verdict != Verdict::Infrastructure) {
            for what in [format!("task {}", cell.task), format!("subject {}", cell.subject)] {
                if now.get(&what).is_some_and(|new| manifest.fingerprints.get(&what) != Some(new)) {
                    return Err(Error::Mistake(format!(
                        "the {what} or its settings have changed since it was scored in {}; \
                         change that back, rename it, or give another --out",
                        self.folder.display()
                    )));
                }
            }
        }
        manifest.fingerprints.extend(now);
        manifest.name.clone_from(&spec.name);
        manifest.tasks = spec.tasks.iter().map(|task| task.name.clone()).collect();
        manifest.subjects = spec.subjects.iter().map(|subject| subject.name.clone()).collect();
        manifest.repetitions = spec.repetitions;
        let path = self.folder.join(MANIFEST);
        write_json(&path, manifest).map_err(Error::unwritable(&path))
    }

    /// Subjects take turns, so that a provider's bad hour or an early stop favours none.
    pub fn planned(&self) -> Vec<Cell> {
        let Manifest { tasks, subjects, repetitions, .. } = &self.manifest;
        let mut cells = Vec::new();
        for repetition in 1..=*repetitions {
            for task in tasks {
                cells.extend(subjects.iter().map(|it| Cell {
                    task: task.clone(),
                    subject: it.clone(),
                    repetition,
                }));
            }
        }
        cells
    }

    /// The cells that have no score, each with the number of its last attempt, or 0.
    pub fn unscored(&self) -> Vec<(Cell, u32)> {
        let last: BTreeMap<_, _> = self.attempts.iter().map(|attempt| (&attempt.cell, attempt)).collect();
        let unscored = |cell: Cell| match last.get(&cell) {
            None => Some((cell, 0)),
            Some(attempt) => (attempt.verdict == Verdict::Infrastructure).then_some((cell, attempt.number)),
        };
        self.planned().into_iter().filter_map(unscored).collect()
    }

    pub fn begin(&self, cell: Cell, number: u32) -> Result<Attempt, Error> {
        let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let attempt = Attempt {
            folder: format!("{ATTEMPTS}/{}/{}/{}.{number}", cell.task, cell.subject, cell.repetition),
            cell,
            number,
            started_at: since_epoch.as_millis().try_into().unwrap_or_default(),
            seconds: 0.0,
            verdict: Verdict::Infrastructure,
            reason: Some("it was interrupted".into()),
            usage: None,
            dollars: None,
        };
        let folder = self.folder.join(&attempt.folder);
        let begun = private_folder(&folder).and_then(|()| write_json(&folder.join(BEGUN), &attempt));
        begun.map(|()| attempt).map_err(Error::unwritable(&folder))
    }

    /// The record comes last, so an attempt that has one is whole.
    pub fn end(&self, attempt: &Attempt, files: &[(&str, String)]) -> Result<(), Error> {
        let folder = self.folder.join(&attempt.folder);
        let write = || {
            for (name, text) in files.iter().filter(|(_, text)| !text.is_empty()) {
                write_once(&folder, name, text)?;
            }
            write_once(&folder, ENDED, &(serde_json::to_string_pretty(attempt)? + "\n"))?;
            File::open(&folder)?.sync_all()?;
            fs::remove_file(folder.join(BEGUN))
        };
        write().map_err(Error::unwritable(&folder))
    }

    pub fn report(&self) -> Result<String, Error> {
        report::write(&self.folder, &self.manifest.name, &self.planned(), &self.attempts)
            .map_err(Error::unwritable(&self.folder))
    }
}

fn write_once(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(folder.join(name))?;
    Ok(())
}

pub(crate) fn is_results(folder: &Path) -> bool {
    [MANIFEST, LOCK].iter().any(|name| folder.join(name).exists())
}

/// This folder and the experiments beside it, whose logs may show the same tasks solved.
pub(crate) fn with_neighbours(folder: &Path) -> Vec<PathBuf> {
    let beside = folder.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    beside.map(|entry| entry.path()).filter(|path| is_results(path)).chain([folder.into()]).collect()
}
