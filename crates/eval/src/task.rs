//! A task, in whichever format, and finding tasks in folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use rutter_config::{ConfigError, Field};
use rutter_core::Digest;

use crate::site::Site;
use crate::{Error, harbor, native, tree};

const MAX_TASKS: usize = 2000;
/// It must fit in one argument of a command.
const MAX_PROMPT_BYTES: usize = 120 << 10;
const MAX_SECONDS: u64 = 7 * 86_400;
const MAX_TOKENS: u64 = 1_000_000_000_000;

pub(crate) struct Task {
    pub name: String,
    /// A real path.
    pub folder: PathBuf,
    pub prompt: String,
    pub budget: Budget,
    /// Of all its files.
    pub digest: Digest,
    pub format: Box<dyn Format>,
}

/// What a format reads in a task's folder.
pub(crate) struct Loaded {
    pub prompt: String,
    pub budget: Budget,
    pub format: Box<dyn Format>,
}

#[async_trait]
pub(crate) trait Format: Send + Sync {
    /// Makes the empty site ready for a subject.
    async fn set_up(&self, site: &mut Site) -> Result<(), Error>;

    /// Applies the known solution, in place of a subject.
    async fn solve(&self, site: &Site, limit: Duration) -> Result<Judgement, Error>;

    async fn verify(&self, site: &Site, limit: Duration) -> Result<Judgement, Error>;
}

pub(crate) struct Judgement {
    /// `None`: it passed.
    pub failure: Option<String>,
    /// It failed without reaching a verdict. The machine may have caused that, or the subject may.
    pub is_broken: bool,
    pub output: String,
}

/// `None` leaves the choice to another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    pub seconds: Option<u64>,
    pub tokens: Option<u64>,
    pub verify_seconds: Option<u64>,
}

impl Budget {
    pub const KEYS: &str = "seconds, tokens, verify_seconds";

    /// Says whether the key is a budget's.
    pub fn read(&mut self, field: &Field) -> Result<bool, ConfigError> {
        match field.name {
            "seconds" => self.seconds = Some(field.count(MAX_SECONDS)?),
            "tokens" => self.tokens = Some(field.count(MAX_TOKENS)?),
            "verify_seconds" => self.verify_seconds = Some(field.count(MAX_SECONDS)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            seconds: self.seconds.or(other.seconds),
            tokens: self.tokens.or(other.tokens),
            verify_seconds: self.verify_seconds.or(other.verify_seconds),
        }
    }

    pub fn time(self) -> Duration {
        Duration::from_secs(self.seconds.unwrap_or(900))
    }

    pub fn token_limit(self) -> u64 {
        self.tokens.unwrap_or(1_000_000)
    }

    pub fn verify_time(self) -> Duration {
        Duration::from_secs(self.verify_seconds.unwrap_or(300))
    }

    pub fn out_of_time(self) -> String {
        format!("the budget of {} s was spent", self.time().as_secs())
    }
}

impl Task {
    /// Each path is a task, or a folder of them. `budget` overrides theirs.
    pub fn find(paths: &[PathBuf], budget: Budget) -> Result<Vec<Self>, Error> {
        let (mut tasks, mut names) = (Vec::new(), BTreeSet::new());
        for path in paths {
            for folder in folders_in(path)? {
                if tasks.len() == MAX_TASKS {
                    return Err(Error::Mistake(format!("there can be at most {MAX_TASKS} tasks")));
                }
                let task = Self::load(&folder, budget)?;
                if !names.insert(task.name.clone()) {
                    return Err(Error::Mistake(format!("two tasks are named {}; rename one", task.name)));
                }
                tasks.push(task);
            }
        }
        Ok(tasks)
    }

    fn load(given: &Path, budget: Budget) -> Result<Self, Error> {
        let folder = given.canonicalize().map_err(Error::unreadable(given))?;
        let bad = |problem| Error::Mistake(format!("the task {}: {problem}", folder.display()));
        let name = folder.to_str().filter(|path| !path.contains(char::is_control));
        let name = name.and_then(|path| path.rsplit('/').next());
        let name = name.ok_or_else(|| bad("its path is not plain UTF-8 text; rename it"))?.to_owned();
        let is_native = folder.join(native::PROMPT).exists();
        let loaded = if is_native { native::load(&folder) } else { harbor::load(&folder) }?;
        if !(1..=MAX_PROMPT_BYTES).contains(&loaded.prompt.trim().len()) {
            return Err(bad("its prompt must hold some text, and at most 120 KiB"));
        }
        if loaded.prompt.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(bad("its prompt is not UTF-8 text; save it as UTF-8"));
        }
        Ok(Self {
            name,
            prompt: loaded.prompt.trim().replace("\r\n", "\n"),
            budget: budget.or(loaded.budget),
            digest: tree::digest(&folder)?,
            format: loaded.format,
            folder,
        })
    }

    /// All that a result depends on.
    pub fn fingerprint(&self) -> Digest {
        let Self { budget, digest, .. } = self;
        let limits = [budget.time().as_secs(), budget.token_limit(), budget.verify_time().as_secs()];
        limits.iter().fold(*digest, |digest, limit| digest.chain(&limit.to_le_bytes()))
    }

    pub async fn check_unchanged(&self) -> Result<(), Error> {
        let folder = self.folder.clone();
        if tree::blocking(move || tree::digest(&folder)).await? == self.digest {
            return Ok(());
        }
        Err(Error::Mistake(format!("the task {} changed while the experiment ran; put it back", self.name)))
    }
}

fn folders_in(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let holds = |folder: &Path, names: &[&str]| names.iter().any(|name| folder.join(name).exists());
    let is_task = |folder: &Path| holds(folder, &[native::PROMPT, "instruction.md"]);
    if is_task(path) {
        return Ok(vec![path.into()]);
    }
    let lacking = |folder: &Path| {
        Error::Mistake(format!(
            "{} holds no task: a task has a prompt.md or an instruction.md",
            folder.display()
        ))
    };
    let mut folders = Vec::new();
    for entry in path.read_dir().map_err(Error::unreadable(path))? {
        let folder = entry.map_err(Error::unreadable(path))?.path();
        if is_task(&folder) {
            folders.push(folder);
        } else if holds(&folder, &["verify", "task.toml"]) {
            // Leaving it out would quietly change the score.
            return Err(lacking(&folder));
        }
    }
    folders.sort();
    if folders.is_empty() { Err(lacking(path)) } else { Ok(folders) }
}
