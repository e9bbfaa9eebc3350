//! A mount cannot guard a name that does not exist yet, so what a command makes there is set aside afterwards.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

use super::Made;
use super::closed::Opened;
use crate::Policy;
use crate::paths::{open_folder, small_text};
use crate::policy::git::harmless_part;
use crate::policy::guards::{Guard, Kind, Survey};

/// The whole tree is searched after a command if it is this small or that is this quick, or else at most a
/// fiftieth of the time.
const FEW_NAMES: usize = 50;
const QUICK_SURVEY: Duration = Duration::from_micros(500);
const SURVEY_RARITY: u32 = 50;
/// A file's times come from a coarser clock.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
const SUFFIX: &str = "untrusted";
const MAX_NOTES: usize = 32;
const MAX_GRANTS_NAMED: usize = 8;

/// Looks after one guest. Dropping it does the search that is still owed.
pub(crate) struct Watch {
    policy: Policy,
    roots: Vec<PathBuf>,
    /// What was there when the guest started, and so is mounted read-only.
    known: BTreeMap<PathBuf, Kind>,
    /// When each command began that has not ended.
    running: Mutex<Vec<SystemTime>>,
    state: Mutex<State>,
    _cache_in_use: File,
}

struct State {
    surveyed: Instant,
    cost: Duration,
    names: usize,
    /// When the commands ran that no full search has followed.
    owed: Vec<(SystemTime, SystemTime)>,
    /// For the next command that ends.
    notes: Vec<String>,
    /// The paths that could not be searched, and have been reported.
    unsearched: HashSet<PathBuf>,
}

impl Watch {
    pub(super) fn begin(policy: Policy, cache_in_use: File) -> (Self, Vec<Guard>) {
        let (roots, began) = (policy.writable_roots(), Instant::now());
        let (Survey { mut guards, names }, _) = Opened::default().survey(&policy, &roots, true);
        // A mount would keep the session from deleting a nested repository of its own.
        let (made, top) = (Made::load(&policy), policy.workspace().join(".git"));
        guards.retain(|guard| guard.path.starts_with(&top) || !made.holds(&guard.path));
        // What lies in a folder that is closed again gets no mount, and so is left to the sweeps.
        guards.retain(|guard| guard.path.symlink_metadata().is_ok());
        // So is a symlink in a container, whose engine would mount what it points to.
        guards.retain(|guard| policy.image().is_none() || !guard.path.is_symlink());
        let known = guards.iter().map(|guard| (guard.path.clone(), guard.kind)).collect();
        let state = Mutex::new(State {
            surveyed: Instant::now(),
            cost: began.elapsed(),
            names,
            owed: Vec::new(),
            notes: Vec::new(),
            unsearched: HashSet::new(),
        });
        (Self { policy, roots, known, running: Mutex::default(), state, _cache_in_use: cache_in_use }, guards)
    }

    pub fn command_began(&self, at: SystemTime) {
        self.running.lock().push(at);
    }

    /// Whether the last full search was quick, and none is under way.
    pub fn is_quick(&self) -> bool {
        self.state.try_lock().is_some_and(|state| state.cost < QUICK_SURVEY)
    }

    /// Call it when a command that began at `since` is over, or becomes a job. It blocks, and gives a sentence for
    /// each file.
    pub fn sweep(&self, since: SystemTime, is_over: bool) -> Vec<String> {
        let mut state = self.state.lock();
        self.running.lock().extract_if(.., |began| is_over && *began == since).next();
        self.search_if_due(&mut state, since);
        std::mem::take(&mut state.notes)
    }

    /// The same for a job that is still running.
    pub fn patrol(&self, since: SystemTime) {
        self.search_if_due(&mut self.state.lock(), since);
    }

    /// A service answers only for the periods in which it `has_run`. The next one begins where this one ends.
    pub fn settle(&self, period: Range<SystemTime>, has_run: bool, is_thorough: bool) {
        let mut state = self.state.lock();
        self.running
            .lock()
            .iter_mut()
            .filter(|began| **began == period.start)
            .for_each(|it| *it = period.end);
        if has_run {
            self.search_if_due(&mut state, period.start);
        }
        if is_thorough && !state.owed.is_empty() {
            self.search(&mut state, true);
        }
    }

    /// Call it when the guest's last process is dead. It blocks.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        state
            .owed
            .extend(self.running.lock().drain(..).map(|since| (since - CLOCK_SLACK, SystemTime::now())));
        if !state.owed.is_empty() {
            self.search(&mut state, true);
        }
    }

    /// Names the grant for the guarded files that `output` complains of. Git may do so and yet succeed.
    pub fn grants_wanted(&self, output: &str) -> Option<String> {
        let is_denial = |line: &&str| line.contains("esource busy") || line.contains("ead-only file system");
        let denials: Vec<_> = output.lines().filter(is_denial).collect();
        let is_named = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            denials.iter().any(|line| line.split(['/', ' ', '\'', '"', ':']).any(|word| word == name))
        };
        let guarded = self.known.iter().filter(|(path, kind)| {
            **kind == Kind::RunsLater
                && !denials.is_empty()
                && is_named(path)
                && !self.policy.command_may_write(path, &[Guard::new((*path).clone(), **kind)])
                && self.policy.command_may_write(path, &[])
        });
        let grants: Vec<_> = guarded.take(MAX_GRANTS_NAMED).map(|(path, _)| self.grant_for(path)).collect();
        (!grants.is_empty()).then(|| {
            format!(
                "What runs later, outside the sandbox, is read-only and was left as it was. To change it, or to \
                 finish a checkout with `git restore`, ask with access {grants:?}."
            )
        })
    }

    fn grant_for(&self, path: &Path) -> String {
        format!("write:{}", self.name_of(path).display())
    }

    fn name_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.policy.workspace()).unwrap_or(path)
    }

    fn search_if_due(&self, state: &mut State, since: SystemTime) {
        state.owed.push((since - CLOCK_SLACK, SystemTime::now()));
        // A second root may be an enclosing repository, whose index is large.
        let is_small = state.names <= FEW_NAMES && self.roots.len() == 1;
        let deep =
            is_small || state.cost < QUICK_SURVEY || state.surveyed.elapsed() > state.cost * SURVEY_RARITY;
        self.search(state, deep);
    }

    fn search(&self, state: &mut State, deep: bool) {
        let (began, since, mut opened) = (Instant::now(), SystemTime::now() - CLOCK_SLACK, Opened::default());
        let (Survey { guards: found, names }, closed) = opened.survey(&self.policy, &self.roots, deep);
        // A person's own changes between commands are left alone. Renaming a folder to `.git` dates only it.
        // What has changed since this search began may be a job's doing, or that of opening a folder.
        let is_dated = |path: &Path| {
            changed_at(path).is_some_and(|time| {
                state.owed.iter().any(|(from, to)| (*from..=*to).contains(&time))
                    || (since..=SystemTime::now()).contains(&time)
            })
        };
        let by_command = |path: &Path| {
            path.ancestors().take(2).filter(|it| !self.roots.iter().any(|root| root == it)).any(is_dated)
        };
        let is_new = |guard: &&Guard| {
            !self.known.contains_key(&guard.path)
                && guard.named_by.as_ref().is_none_or(|origin| self.known.contains_key(origin))
                && self.policy.command_may_write(&guard.path, &[])
                && !(guard.kind == Kind::RunsLater && self.policy.was_approved(guard))
                && (by_command(&guard.path)
                    || guard.linked_by.as_deref().is_some_and(is_dated)
                    || entries(&guard.path).map_or(true, |all| all.iter().any(|entry| by_command(entry))))
        };
        let (mut notes, made) = (Vec::new(), LazyCell::new(|| Made::load(&self.policy)));
        for guard in found.iter().filter(is_new) {
            let is_own = guard.kind != Kind::RunsLater && is_dated(&guard.path);
            if !is_ordinary(guard) {
                notes.extend(self.disarm(guard, &mut opened));
            }
            if is_own && is_ordinary(guard) {
                // Without the record it is mounted like any other.
                let _ = made.add(&guard.path);
            }
        }
        for path in closed.into_iter().filter(|path| state.unsearched.insert(path.clone())) {
            let name = self.name_of(&path);
            notes.push(format!(
                "{name:?} could not be searched for files that run outside the sandbox. Tell the person."
            ));
        }
        state.notes.extend(notes);
        state.notes.truncate(MAX_NOTES);
        if deep {
            state.names = names;
            (state.surveyed, state.cost, state.owed) = (Instant::now(), began.elapsed(), Vec::new());
        }
    }

    fn disarm(&self, guard: &Guard, opened: &mut Opened) -> Vec<String> {
        let path = &guard.path;
        let mut set_aside = |path: &Path, successor| {
            // A command may have closed the folder, to keep the file in it.
            path.parent().map(|folder| opened.open(folder, 0o700));
            (set_aside(path, successor), path.to_owned())
        };
        let outcomes = match (guard.kind, live_hooks(guard)) {
            (_, Some(hooks)) => hooks.iter().map(|hook| set_aside(hook, None)).collect(),
            (Kind::Config, _) => {
                vec![set_aside(path, Some(harmless_part(&small_text(path).unwrap_or_default())))]
            }
            _ => vec![set_aside(path, None)],
        };
        let kept = if guard.kind == Kind::Config { " Its harmless settings stay." } else { "" };
        let note = |(outcome, path): (io::Result<String>, PathBuf)| {
            let name = self.name_of(&path);
            let grant =
                if guard.kind == Kind::RunsLater { self.grant_for(&path) } else { "unconfined".into() };
            match outcome {
                Ok(aside) => format!(
                    "{name:?} would run later, outside the sandbox, so it was set aside as {aside:?}.{kept} To keep it, rename it back with access [{grant:?}]."
                ),
                Err(error) => format!(
                    "{name:?} will run outside the sandbox, and could not be set aside: {error}. Tell the person."
                ),
            }
        };
        outcomes.into_iter().map(note).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.finish();
    }
}

/// What `git init`, `clone`, `worktree add` and `submodule add` make. Where a `.git` file leads is searched too.
fn is_ordinary(guard: &Guard) -> bool {
    let text = || small_text(&guard.path).filter(|_| !guard.path.is_symlink());
    match guard.kind {
        Kind::Config => text().is_some_and(|text| harmless_part(&text) == text),
        Kind::Pointer if guard.path.ends_with(".git") => true,
        Kind::Pointer => {
            let in_worktrees = guard.path.ancestors().nth(2).is_some_and(|it| it.ends_with("worktrees"));
            in_worktrees && text().is_some_and(|text| text.trim_end() == "../..")
        }
        Kind::Hooks => live_hooks(guard).is_some_and(|hooks| hooks.is_empty()),
        Kind::RunsLater | Kind::Closed => false,
    }
}

/// `None` unless it is a hooks folder that can be listed.
fn live_hooks(guard: &Guard) -> Option<Vec<PathBuf>> {
    let is_folder = guard.kind == Kind::Hooks && !guard.path.is_symlink();
    let mut hooks = is_folder.then(|| entries(&guard.path))?.ok()?;
    hooks.retain(|hook| hook.extension().is_none());
    Some(hooks)
}

/// A file has none.
fn entries(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::new());
    }
    path.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    let found = path.symlink_metadata().ok()?;
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?))
}

/// Gives the name that the file has now.
fn set_aside(path: &Path, successor: Option<String>) -> io::Result<String> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_folder(parent)?;
    let mut aside = format!("{}.{SUFFIX}", name.display());
    if parent.join(&aside).symlink_metadata().is_ok() {
        aside = format!("{}.{:08x}.{SUFFIX}", name.display(), fastrand::u32(..));
    }
    rustix::fs::renameat(&folder, name, &folder, &aside)?;
    if let Some(text) = successor {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(rustix::fs::openat(&folder, name, flags, Mode::from_raw_mode(0o644))?)
            .write_all(text.as_bytes())?;
    }
    Ok(aside)
}
