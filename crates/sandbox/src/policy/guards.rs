//! Files in a writable folder that other programs run later, outside the sandbox.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::git;
use crate::real_path;

const RUNS_LATER: [&str; 13] = [
    ".envrc",
    ".mcp.json",
    ".rutter",
    ".vscode/tasks.json",
    ".vscode/launch.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
    ".idea/workspace.xml",
    ".cursor/mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
];
/// A survey goes breadth first, and stops after this many names.
const MAX_ENTRIES: usize = 200_000;
/// A survey does not enter installed packages, nor a folder that is tagged as a cache.
const SKIPPED: [&str; 3] = [".git", "node_modules", "site-packages"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A person can allow it. A `core.hooksPath` folder is one of these, being the project's own.
    RunsLater,
    Hooks,
    Config,
    /// A `.git` or `commondir` file, which says where the hooks and the config are.
    Pointer,
}

/// Its path is real, but for the last name, and need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub path: PathBuf,
    pub kind: Kind,
    /// The symlink or config that makes it matter, if its own name does not.
    pub named_by: Option<PathBuf>,
}

impl Guard {
    pub fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind, named_by: None }
    }

    /// Guards whatever `path` leads to, because `origin` names it.
    pub fn through(origin: &Path, path: &Path, kind: Kind) -> Option<Self> {
        Some(Self { path: real_path(path).ok()?, kind, named_by: Some(origin.into()) })
    }

    /// Letter case is ignored, as some file systems ignore it.
    pub fn covers(&self, path: &Path) -> bool {
        let mut names = path.iter();
        self.path.iter().all(|name| names.next().is_some_and(|other| other.eq_ignore_ascii_case(name)))
    }
}

/// Guards `name` in a real folder, and if it goes through a symlink, that link and what it leads to.
pub(super) fn add(guards: &mut Vec<Guard>, folder: &Path, name: &str, kind: Kind) {
    let (path, names) = (folder.join(name), name.split('/').count());
    match path.ancestors().take(names).filter(|it| it.is_symlink()).last() {
        Some(link) => {
            guards.extend(Guard::through(link, &path, kind));
            guards.push(Guard::new(link.into(), kind));
        }
        None => guards.push(Guard::new(path, kind)),
    }
}

/// The guards that one real folder gives rise to.
pub(crate) fn at(folder: &Path) -> Vec<Guard> {
    let mut guards = Vec::new();
    for name in RUNS_LATER {
        add(&mut guards, folder, name, Kind::RunsLater);
    }
    git::guard(folder, &mut guards);
    guards
}

/// Every guard that might cover `path`.
pub(super) fn above(path: &Path) -> Vec<Guard> {
    path.ancestors().skip(1).flat_map(at).collect()
}

/// The guards that exist at and above `roots`, and with `deep` also below them.
pub(crate) fn survey(roots: &[PathBuf], deep: bool) -> Vec<Guard> {
    let mut guards: Vec<_> = roots.iter().flat_map(|root| at(root)).collect();
    for outer in roots.iter().flat_map(|root| root.ancestors().skip(1)) {
        git::guard(outer, &mut guards);
    }
    let mut queue: VecDeque<_> = roots.iter().filter(|_| deep).cloned().collect();
    let mut budget = MAX_ENTRIES;
    while budget > 0
        && let Some(folder) = queue.pop_front()
    {
        let (mut folders, mut is_cache, mut is_notable) = (Vec::new(), false, false);
        for entry in folder.read_dir().into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let name = entry.file_name();
            is_cache |= name == "CACHEDIR.TAG";
            is_notable |= name.as_encoded_bytes().starts_with(b".")
                && RUNS_LATER
                    .iter()
                    .chain(&[".git"])
                    .filter_map(|it| it.split('/').next())
                    .any(|it| name.eq_ignore_ascii_case(it));
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !SKIPPED.iter().any(|skipped| name == *skipped)
            {
                folders.push(entry.path());
            }
        }
        if is_notable && !roots.contains(&folder) {
            guards.extend(at(&folder));
        }
        if !is_cache || roots.contains(&folder) {
            queue.extend(folders);
        }
    }
    guards.retain(|guard| guard.path.symlink_metadata().is_ok());
    // Of two guards on one path, the one that its own name gives stays.
    guards.sort_by_cached_key(|guard| (guard.path.clone(), guard.named_by.is_some()));
    guards.dedup_by(|one, other| one.path == other.path);
    guards
}
