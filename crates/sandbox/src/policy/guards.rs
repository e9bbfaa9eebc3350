//! Files in a writable folder that other programs run later, outside the sandbox.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::git::{self, Global};
use crate::real_path;

const RUNS_LATER: &[&str] = &[
    ".envrc",
    ".mcp.json",
    ".rutter",
    ".idea/workspace.xml",
    ".cursor/mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
];
/// Projects track these, so git must be free to write them, and editors ask before they trust them.
/// Only file tools ask.
const EDITORS: &[&str] = &[
    ".vscode/tasks.json",
    ".vscode/launch.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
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
    /// It could not be listed or read, so it may hide any of the others.
    Closed,
}

/// Its path is real, but for the last name, and need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub path: PathBuf,
    pub kind: Kind,
    /// The symlink or config that makes it matter, if its own name does not.
    pub named_by: Option<PathBuf>,
    /// The index in which its repository is a gitlink.
    pub linked_by: Option<PathBuf>,
}

impl Guard {
    pub fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind, named_by: None, linked_by: None }
    }

    /// Guards whatever `path` leads to, because `origin` names it.
    pub fn through(origin: &Path, path: &Path, kind: Kind) -> Option<Self> {
        Some(Self { named_by: Some(origin.into()), ..Self::new(real_path(path).ok()?, kind) })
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

/// At most `limit` entries of a folder. One that cannot be listed or entered is noted as [`Kind::Closed`].
pub(super) fn list(folder: &Path, limit: usize, guards: &mut Vec<Guard>) -> Vec<(OsString, FileType)> {
    let mut listed = Vec::new();
    let listing = folder.join(".").read_dir().and_then(|entries| {
        for entry in entries.take(limit) {
            match entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                entry => listed.push(entry?),
            }
        }
        Ok(())
    });
    listing.unwrap_or_else(|error| unreadable(folder, &error, guards));
    listed
}

/// Notes what stands in the way of `path`, unless it is simply absent.
pub(super) fn unreadable(path: &Path, error: &io::Error, guards: &mut Vec<Guard>) {
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
        let barrier = path.ancestors().find_map(|it| it.canonicalize().ok());
        guards.extend(barrier.map(|barrier| Guard::new(barrier, Kind::Closed)));
    }
}

/// The guards that one real folder gives rise to.
pub(super) fn at(folder: &Path, global: &Global) -> Vec<Guard> {
    let mut guards = Vec::new();
    for name in RUNS_LATER {
        add(&mut guards, folder, name, Kind::RunsLater);
    }
    global.guard(folder, false, &mut guards);
    git::guard(folder, global, &mut guards);
    guards
}

/// Every guard that might cover `path` from a file tool.
pub(super) fn above(path: &Path, global: &Global) -> Vec<Guard> {
    let mut guards = Vec::new();
    for folder in path.ancestors().skip(1) {
        guards.extend(at(folder, global).into_iter().filter(|guard| guard.kind != Kind::Closed));
        EDITORS.iter().for_each(|name| add(&mut guards, folder, name, Kind::RunsLater));
    }
    guards
}

pub(crate) struct Survey {
    pub guards: Vec<Guard>,
    /// How many names it met below the roots.
    pub names: usize,
}

/// The guards that exist at and above `roots`, and with `deep` also below them and in their gitlinks.
pub(crate) fn survey(roots: &[PathBuf], deep: bool, global: &Global) -> Survey {
    let mut guards: Vec<_> = roots.iter().flat_map(|root| at(root, global)).collect();
    let outers: HashSet<_> = roots.iter().flat_map(|root| root.ancestors().skip(1)).collect();
    for outer in &outers {
        git::guard(outer, global, &mut guards);
    }
    let mut budget = MAX_ENTRIES;
    if deep {
        let mut trees = walk(roots, global, &mut budget, &mut guards);
        trees.extend(outers.into_iter().map(Path::to_owned));
        follow_gitlinks(trees, roots, global, &mut guards);
    }
    guards.retain(|guard| guard.path.symlink_metadata().is_ok());
    // Of two guards on one path, the one that its own name gives stays, and with it any gitlink.
    let place = |guard: &Guard| (guard.path.clone(), guard.kind == Kind::Closed);
    guards.sort_by_cached_key(|guard| (place(guard), guard.named_by.is_some(), guard.linked_by.is_none()));
    guards.dedup_by_key(|guard| place(guard));
    Survey { guards, names: MAX_ENTRIES - budget }
}

fn follow_gitlinks(mut trees: Vec<PathBuf>, roots: &[PathBuf], global: &Global, guards: &mut Vec<Guard>) {
    let mut seen: HashSet<_> = trees.iter().cloned().collect();
    while let Some(tree) = trees.pop() {
        for (index, linked) in git::gitlinks(&tree, guards) {
            if roots.iter().any(|root| linked.starts_with(root)) {
                let mut found = Vec::new();
                git::guard(&linked, global, &mut found);
                guards
                    .extend(found.into_iter().map(|guard| Guard { linked_by: Some(index.clone()), ..guard }));
                trees.extend(seen.insert(linked.clone()).then_some(linked));
            }
        }
    }
}

/// Adds the guards below `roots`, and gives the folders that may be repositories.
fn walk(roots: &[PathBuf], global: &Global, budget: &mut usize, guards: &mut Vec<Guard>) -> Vec<PathBuf> {
    let mut trees = roots.to_vec();
    let mut queue: VecDeque<_> =
        roots.iter().filter(|root| !root.ends_with(".git") && root.is_dir()).cloned().collect();
    while *budget > 0
        && let Some(folder) = queue.pop_front()
    {
        let (mut folders, mut is_cache, mut is_notable) = (Vec::new(), false, false);
        for (name, kind) in list(&folder, *budget, guards) {
            *budget -= 1;
            is_cache |= name == "CACHEDIR.TAG";
            is_notable |= name.as_encoded_bytes().starts_with(b".")
                && RUNS_LATER
                    .iter()
                    .chain(&[".git"])
                    .filter_map(|it| it.split('/').next())
                    .any(|it| name.eq_ignore_ascii_case(it));
            if kind.is_dir() && !SKIPPED.iter().any(|skipped| name == *skipped) {
                folders.push(folder.join(name));
            }
        }
        if is_notable && !roots.contains(&folder) {
            guards.extend(at(&folder, global));
            trees.push(folder.clone());
        }
        if !is_cache || roots.contains(&folder) {
            queue.extend(folders);
        }
    }
    trees
}
