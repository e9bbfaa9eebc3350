//! Where git finds its hooks and config, learned from its files: running git would run what they say.

use std::fs;
use std::path::{Path, PathBuf};

use rutter_core::Env;

use super::guards::{Guard, Kind, add, list, unreadable};
use super::index;
use crate::paths::{real_path, small_text};

/// Bounds the worktrees and submodules of one repository, and the files that one config includes.
const MAX_FOLDERS: usize = 2_000;
const MAX_INCLUDES: usize = 16;

/// What `init`, `clone` and everyday commands write. None of it names a program.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
    "core.symlinks", "core.precomposeunicode", "core.autocrlf", "core.eol", "core.sparsecheckout",
    "core.sparsecheckoutcone", "core.worktree", "extensions.objectformat", "extensions.refstorage",
    "extensions.worktreeconfig", "extensions.relativeworktrees", "user.name", "user.email",
    "init.defaultbranch", "commit.gpgsign", "tag.gpgsign", "pull.rebase", "pull.ff", "push.default",
    "gc.auto", "remote.url", "remote.fetch", "remote.tagopt", "remote.promisor", "remote.partialclonefilter",
    "branch.remote", "branch.merge", "branch.rebase", "submodule.url", "submodule.active",
    "lfs.repositoryformatversion",
];

/// What the user's own git config says about every repository.
#[derive(Debug, Default)]
pub(crate) struct Global {
    home: Option<PathBuf>,
    hooks: Vec<PathBuf>,
}

impl Global {
    pub(super) fn read(home: Option<&Path>, env: &Env) -> Self {
        let xdg = env.get("XDG_CONFIG_HOME").map(PathBuf::from).or(home.map(|home| home.join(".config")));
        let usual = [home.map(|it| it.join(".gitconfig")), xdg.map(|it| it.join("git/config"))];
        let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(|name| env.get(name).map(PathBuf::from));
        let configs = usual.into_iter().chain(named).flatten().chain(["/etc/gitconfig".into()]);
        let mut global = Self { home: home.map(Path::to_owned), hooks: Vec::new() };
        let hooks = global.hook_paths(configs.collect(), &mut Vec::new());
        global.hooks = hooks.into_iter().map(|(_, hooks)| hooks).collect();
        global
    }

    /// Guards the hooks of a repository at `tree`. Those at an absolute path matter even if there is none.
    pub(super) fn guard(&self, tree: &Path, is_repository: bool, guards: &mut Vec<Guard>) {
        let paths = self.hooks.iter().filter(|hooks| is_repository || hooks.is_absolute());
        guards.extend(paths.filter_map(|hooks| hooks_guard(tree, hooks, None)));
    }

    /// Each `core.hooksPath`, after the config that sets it. It guards the files that are included.
    fn hook_paths(&self, mut configs: Vec<PathBuf>, guards: &mut Vec<Guard>) -> Vec<(PathBuf, PathBuf)> {
        let mut hooks = Vec::new();
        for _ in 0..MAX_INCLUDES {
            let Some(config) = configs.pop() else { break };
            for (key, value) in settings(&small_text(&config).unwrap_or_default()).filter_map(|(_, it)| it) {
                let in_home = value.strip_prefix("~/").zip(self.home.as_ref());
                let path = in_home.map_or(PathBuf::from(&value), |(rest, home)| home.join(rest));
                match key.as_str() {
                    "core.hookspath" => hooks.push((config.clone(), path)),
                    "include.path" | "includeif.path" => {
                        let included = Guard::through(&config, &config.with_file_name(path), Kind::Config);
                        configs.extend(included.iter().map(|guard| guard.path.clone()));
                        guards.extend(included);
                    }
                    _ => {}
                }
            }
        }
        hooks
    }
}

fn hooks_guard(tree: &Path, hooks: &Path, named_by: Option<PathBuf>) -> Option<Guard> {
    let hooks = tree.join(hooks);
    // Husky's `.husky/_` only calls the scripts beside it.
    let hooks = hooks.parent().filter(|_| hooks.ends_with(".husky/_")).unwrap_or(&hooks);
    let path = real_path(hooks).ok().filter(|path| !tree.starts_with(path))?;
    Some(Guard { named_by, ..Guard::new(path, Kind::RunsLater) })
}

pub(super) fn guard(folder: &Path, global: &Global, guards: &mut Vec<Guard>) {
    let dot_git = folder.join(".git");
    let found = dot_git.symlink_metadata();
    if !found.as_ref().is_ok_and(fs::Metadata::is_dir) {
        guards.push(Guard::new(dot_git, Kind::Pointer));
    }
    let Some(own) = found.ok().and_then(|_| git_folder(folder)) else { return };
    global.guard(folder, true, guards);
    let common = pointer(&own, "commondir", "");
    let mut folders: Vec<_> = [own].into_iter().chain(common).collect();
    let mut next = 0;
    while let Some(git) = folders.get(next).filter(|_| next < MAX_FOLDERS).cloned() {
        // A submodule's name may hold slashes, so some folders on the way are no repositories.
        if !git.join("HEAD").exists() && git.ancestors().any(|it| it.ends_with("modules")) {
            folders.extend(subfolders(&git, guards));
        } else {
            folders
                .extend(["worktrees", "modules"].iter().flat_map(|name| subfolders(&git.join(name), guards)));
            guard_git_folder(&git, folder, global, guards);
        }
        next += 1;
    }
}

fn guard_git_folder(git: &Path, tree: &Path, global: &Global, guards: &mut Vec<Guard>) {
    add(guards, git, "commondir", Kind::Pointer);
    add(guards, git, "hooks", Kind::Hooks);
    let hooks = git.join("hooks");
    for (name, _) in list(&hooks, usize::MAX, guards).iter().filter(|(_, kind)| kind.is_symlink()) {
        guards.extend(Guard::through(&hooks, &hooks.join(name), Kind::RunsLater));
    }
    let mut configs = Vec::new();
    for name in ["config", "config.worktree"] {
        add(guards, git, name, Kind::Config);
        configs.push(git.join(name));
    }
    for (config, hooks) in global.hook_paths(configs, guards) {
        guards.extend(hooks_guard(tree, &hooks, Some(config)));
    }
}

fn subfolders(folder: &Path, guards: &mut Vec<Guard>) -> Vec<PathBuf> {
    let entries = list(folder, MAX_FOLDERS, guards).into_iter();
    entries.filter(|(_, kind)| kind.is_dir()).map(|(name, _)| folder.join(name)).collect()
}

/// The real folders that the index of `tree` names as repositories, each after that index.
pub(super) fn gitlinks(tree: &Path, guards: &mut Vec<Guard>) -> Vec<(PathBuf, PathBuf)> {
    let Some((own, common)) = git_folders(tree) else { return Vec::new() };
    let configs =
        [common.join("config"), own.join("config.worktree")].map(|it| small_text(&it).unwrap_or_default());
    let (mut trees, mut hash_bytes) = (vec![tree.to_owned()], 20);
    for (key, value) in configs.iter().flat_map(|config| settings(config)).filter_map(|(_, it)| it) {
        match key.as_str() {
            "core.worktree" => trees.push(own.join(value)),
            "extensions.objectformat" => hash_bytes = if value == "sha256" { 32 } else { 20 },
            _ => {}
        }
    }
    let mut links = Vec::new();
    for (name, _) in list(&own, usize::MAX, guards) {
        if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
            let file = own.join(name);
            let found = index::gitlinks(&file, hash_bytes);
            links.extend(found.inspect_err(|error| unreadable(&file, error, guards)).unwrap_or_default());
        }
    }
    let mut found = Vec::new();
    for folder in trees.iter().flat_map(|tree| links.iter().map(|link| tree.join(link))) {
        match folder.join(".git").symlink_metadata().and_then(|_| folder.canonicalize()) {
            Ok(real) => found.push((own.join("index"), real)),
            Err(error) => unreadable(&folder, &error, guards),
        }
    }
    found
}

/// The git folder of the checkout at `tree`, and the one that it shares with its other worktrees.
pub fn git_folders(tree: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = git_folder(tree)?;
    let common = pointer(&own, "commondir", "").unwrap_or_else(|| own.clone());
    Some((own, common))
}

fn git_folder(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    if dot_git.is_dir() { real_path(&dot_git).ok() } else { pointer(tree, ".git", "gitdir: ") }
}

fn pointer(folder: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    let text = small_text(&folder.join(file))?;
    real_path(&folder.join(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']))).ok()
}

/// The top of the repository that the workspace is a subfolder of. One that holds the home folder is the user's
/// dotfiles, and no project's.
pub(super) fn enclosing(workspace: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let top = workspace.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
    (top != workspace && home.is_some_and(|home| !home.starts_with(top))).then(|| top.into())
}

/// The git folder that a commit anywhere below `top` writes to.
pub(super) fn repository_of(top: &Path) -> Option<PathBuf> {
    let own = top.join(".git");
    if own.join("HEAD").exists() && !own.is_symlink() { Some(own) } else { repository_elsewhere(top) }
}

/// The git folder outside a linked worktree or a submodule that a commit writes to. It must point back at the
/// workspace, or a planted `.git` file would open any repository.
pub(super) fn repository_elsewhere(workspace: &Path) -> Option<PathBuf> {
    let own = pointer(workspace, ".git", "gitdir: ").filter(|own| !own.starts_with(workspace))?;
    if pointer(&own, "gitdir", "").is_some_and(|back| back == workspace.join(".git")) {
        return own.parent().filter(|it| it.ends_with("worktrees"))?.parent().map(Path::to_owned);
    }
    let config = small_text(&own.join("config"))?;
    let (_, tree) = settings(&config).filter_map(|(_, it)| it).find(|(key, _)| key == "core.worktree")?;
    (real_path(&own.join(tree)).ok()? == workspace).then_some(own)
}

/// Each line, with its `section.key` and value. Blank lines, comments and plain headers have none.
/// A line that git might read in another way gets a key that is not [`HARMLESS`].
fn settings(config: &str) -> impl Iterator<Item = (&str, Option<(String, String)>)> {
    let mut section = String::new();
    config.split_inclusive('\n').map(move |line| {
        let text = line.trim_start_matches('\u{feff}').trim_ascii();
        if text.is_empty() || text.starts_with(['#', ';']) {
            return (line, None);
        }
        if let Some(header) = text.strip_prefix('[') {
            let header = header
                .split_inclusive(']')
                .next()
                .filter(|it| unquote(&header.replacen(it, "", 1)).is_empty())
                .unwrap_or(header);
            let plain = header.strip_suffix(']').filter(|name| !name.contains([']', '\\']));
            section = plain.and_then(|name| name.split(' ').next()).unwrap_or("?").to_ascii_lowercase();
            return (line, plain.is_none().then(|| ("?".into(), String::new())));
        }
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        let key = if text.ends_with('\\') { "?" } else { key.trim_ascii() };
        (line, Some((format!("{section}.{}", key.to_ascii_lowercase()), unquote(value))))
    })
}

/// A value as git reads it: without its quotes, its escapes and a comment after it.
fn unquote(raw: &str) -> String {
    let (mut value, mut is_quoted, mut firm) = (String::new(), false, 0);
    let mut letters = raw.trim_ascii_start().chars();
    while let Some(letter) = letters.next() {
        match letter {
            '#' | ';' if !is_quoted => break,
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(letters.next().map(|next| match next {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            _ => value.push(letter),
        }
        if is_quoted || !letter.is_ascii_whitespace() {
            firm = value.len();
        }
    }
    value.truncate(firm);
    value
}

/// `config` without the settings that might run a program.
pub(crate) fn harmless_part(config: &str) -> String {
    let is_harmless =
        |(key, value): &(String, String)| HARMLESS.contains(&key.as_str()) && !value.contains("ext::");
    settings(config)
        .filter(|(_, setting)| setting.as_ref().is_none_or(is_harmless))
        .map(|(line, _)| line)
        .collect()
}
