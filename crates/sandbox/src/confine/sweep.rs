//! A mount cannot guard a name that does not exist yet, so what a command makes there is set aside afterwards.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

use crate::Policy;
use crate::paths::{open_folder, small_text};
use crate::policy::git::harmless_part;
use crate::policy::guards::{self, Guard, Kind};

/// The whole tree is searched after a command if that is this quick, or else at most a fiftieth of the time.
const QUICK_SURVEY: Duration = Duration::from_micros(500);
const SURVEY_RARITY: u32 = 50;
/// A file's times come from a coarser clock.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
const SUFFIX: &str = "untrusted";

/// Looks after one guest. Dropping it does the search that is still owed.
pub(crate) struct Watch {
    policy: Policy,
    roots: Vec<PathBuf>,
    /// What was there when the guest started, and so is mounted read-only.
    known: HashSet<PathBuf>,
    state: Mutex<State>,
    _cache_in_use: File,
}

struct State {
    surveyed: Instant,
    cost: Duration,
    /// When the commands ran that no full search has followed.
    owed: Vec<(SystemTime, SystemTime)>,
}

impl Watch {
    pub(super) fn begin(policy: Policy, cache_in_use: File) -> (Self, Vec<Guard>) {
        let (roots, began) = (policy.writable_roots(), Instant::now());
        let guards = guards::survey(&roots, true);
        let known = guards.iter().map(|guard| guard.path.clone()).collect();
        let state = Mutex::new(State { surveyed: Instant::now(), cost: began.elapsed(), owed: Vec::new() });
        (Self { policy, roots, known, state, _cache_in_use: cache_in_use }, guards)
    }

    /// Call it when a command that began at `since` has ended. It blocks, and gives a sentence for each file.
    pub fn sweep(&self, since: SystemTime) -> Vec<String> {
        let mut state = self.state.lock();
        state.owed.push((since - CLOCK_SLACK, SystemTime::now()));
        let deep = state.cost < QUICK_SURVEY || state.surveyed.elapsed() > state.cost * SURVEY_RARITY;
        self.search(&mut state, deep)
    }

    fn search(&self, state: &mut State, deep: bool) -> Vec<String> {
        let began = Instant::now();
        // A person's own changes between commands are left alone. Renaming a folder to `.git` dates only it.
        let by_command = |path: &Path| {
            let times = path.ancestors().take(2).filter(|it| !self.roots.iter().any(|root| root == it));
            let mut times = times.filter_map(changed_at);
            times.any(|time| state.owed.iter().any(|(from, to)| (*from..=*to).contains(&time)))
        };
        let is_new = |guard: &&Guard| {
            !self.known.contains(&guard.path)
                && guard.named_by.as_ref().is_none_or(|origin| self.known.contains(origin))
                && self.policy.command_may_write(&guard.path, &[])
                && !(guard.kind == Kind::RunsLater && self.policy.was_approved(guard))
                && (by_command(&guard.path) || entries(&guard.path).any(|entry| by_command(&entry)))
        };
        let found = guards::survey(&self.roots, deep);
        let armed = found.iter().filter(is_new).filter(|guard| !is_ordinary(guard));
        let notes = armed.flat_map(|guard| self.disarm(guard)).collect();
        if deep {
            *state = State { surveyed: Instant::now(), cost: began.elapsed(), owed: Vec::new() };
        }
        notes
    }

    fn disarm(&self, guard: &Guard) -> Vec<String> {
        let path = &guard.path;
        let outcomes = match guard.kind {
            Kind::Hooks if !path.is_symlink() => {
                let live = entries(path).filter(|hook| hook.extension().is_none());
                live.map(|hook| (set_aside(&hook, None), hook)).collect()
            }
            Kind::Config => {
                let harmless = harmless_part(&small_text(path).unwrap_or_default());
                vec![(set_aside(path, Some(&harmless)), path.clone())]
            }
            _ => vec![(set_aside(path, None), path.clone())],
        };
        let kept = if guard.kind == Kind::Config { " Its harmless settings stay." } else { "" };
        let note = |(outcome, path): (io::Result<String>, PathBuf)| {
            let name = path.strip_prefix(self.policy.workspace()).unwrap_or(&path);
            match outcome {
                Ok(aside) => format!(
                    "{name:?} would run later, outside the sandbox, so it was set aside as {aside:?}.{kept} Only a person can allow it."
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
        let mut state = self.state.lock();
        if !state.owed.is_empty() {
            self.search(&mut state, true);
        }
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
        Kind::Hooks | Kind::RunsLater => false,
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    let found = path.symlink_metadata().ok()?;
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?))
}

/// Gives the name that the file has now.
fn set_aside(path: &Path, successor: Option<&str>) -> io::Result<String> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_folder(parent)?;
    let mut aside = format!("{}.{SUFFIX}", name.display());
    if parent.join(&aside).symlink_metadata().is_ok() {
        aside = format!("{}.{:08x}.{SUFFIX}", name.display(), fastrand::u32(..));
    }
    // A command may have closed the folder, to keep the file in it.
    let mode = folder.metadata()?.mode();
    if mode & 0o300 != 0o300 {
        let open = Mode::from_raw_mode(mode as _) | Mode::RWXU;
        rustix::fs::chmodat(&folder, ".", open, rustix::fs::AtFlags::empty())?;
    }
    rustix::fs::renameat(&folder, name, &folder, &aside)?;
    if let Some(text) = successor {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(rustix::fs::openat(&folder, name, flags, Mode::from_raw_mode(0o644))?)
            .write_all(text.as_bytes())?;
    }
    Ok(aside)
}
