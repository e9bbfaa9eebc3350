//! Where git finds its hooks and config, learned from its files: running git would run what they say.

use std::fs;
use std::path::{Path, PathBuf};

use super::guards::{Guard, Kind, add};
use crate::paths::{real_path, small_text};

/// Bounds the worktrees and submodules of one repository, and the files that one config includes.
const MAX_FOLDERS: usize = 2_000;
const MAX_INCLUDES: usize = 16;

/// What `init`, `clone` and everyday commands write. None of it names a program.
const HARMLESS: &str = "\
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks \
    core.precomposeunicode core.autocrlf core.eol core.sparsecheckout core.sparsecheckoutcone core.worktree \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees \
    user.name user.email init.defaultbranch commit.gpgsign tag.gpgsign pull.rebase pull.ff push.default gc.auto \
    remote.url remote.fetch remote.tagopt remote.promisor remote.partialclonefilter branch.remote branch.merge \
    branch.rebase submodule.url submodule.active lfs.repositoryformatversion";

pub(super) fn guard(folder: &Path, guards: &mut Vec<Guard>) {
    let dot_git = folder.join(".git");
    let found = dot_git.symlink_metadata();
    if !found.as_ref().is_ok_and(fs::Metadata::is_dir) {
        guards.push(Guard::new(dot_git, Kind::Pointer));
    }
    let Some(own) = found.ok().and_then(|_| git_folder(folder)) else { return };
    let common = pointer(&own, "commondir", "");
    let mut folders: Vec<_> = [own].into_iter().chain(common).collect();
    let mut next = 0;
    while let Some(git) = folders.get(next).filter(|_| next < MAX_FOLDERS).cloned() {
        // A submodule's name may hold slashes, so some folders on the way are no repositories.
        if !git.join("HEAD").exists() && git.ancestors().any(|it| it.ends_with("modules")) {
            folders.extend(subfolders(&git));
        } else {
            folders.extend(subfolders(&git.join("worktrees")).chain(subfolders(&git.join("modules"))));
            guard_git_folder(&git, folder, guards);
        }
        next += 1;
    }
}

fn guard_git_folder(git: &Path, tree: &Path, guards: &mut Vec<Guard>) {
    add(guards, git, "commondir", Kind::Pointer);
    add(guards, git, "hooks", Kind::Hooks);
    for hook in git.join("hooks").read_dir().into_iter().flatten().flatten() {
        if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
            guards.extend(Guard::through(&git.join("hooks"), &hook.path(), Kind::RunsLater));
        }
    }
    let mut configs = Vec::new();
    for name in ["config", "config.worktree"] {
        add(guards, git, name, Kind::Config);
        configs.push(git.join(name));
    }
    for _ in 0..MAX_INCLUDES {
        let Some(config) = configs.pop() else { break };
        for (key, value) in settings(&small_text(&config).unwrap_or_default()).filter_map(|(_, it)| it) {
            match key.as_str() {
                "core.hookspath" => {
                    let hooks = tree.join(value);
                    // Husky's `.husky/_` only calls the scripts beside it.
                    let hooks = hooks.parent().filter(|_| hooks.ends_with(".husky/_")).unwrap_or(&hooks);
                    let folder = Guard::through(&config, hooks, Kind::RunsLater);
                    guards.extend(folder.filter(|folder| !tree.starts_with(&folder.path)));
                }
                "include.path" | "includeif.path" => {
                    let included = Guard::through(&config, &config.with_file_name(value), Kind::Config);
                    configs.extend(included.iter().map(|guard| guard.path.clone()));
                    guards.extend(included);
                }
                _ => {}
            }
        }
    }
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_FOLDERS);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn git_folder(tree: &Path) -> Option<PathBuf> {
    let dot_git = tree.join(".git");
    if dot_git.is_dir() { dot_git.canonicalize().ok() } else { pointer(tree, ".git", "gitdir: ") }
}

fn pointer(folder: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    let text = small_text(&folder.join(file))?;
    real_path(&folder.join(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']))).ok()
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
fn settings(config: &str) -> impl Iterator<Item = (&str, Option<(String, &str)>)> {
    let mut section = String::new();
    config.split_inclusive('\n').map(move |line| {
        let text = line.trim_ascii();
        if text.is_empty() || text.starts_with(['#', ';']) {
            return (line, None);
        }
        if let Some(header) = text.strip_prefix('[') {
            let plain = header.strip_suffix(']').filter(|name| !name.contains([']', '\\']));
            section = plain.and_then(|name| name.split(' ').next()).unwrap_or("?").to_ascii_lowercase();
            return (line, plain.is_none().then(|| ("?".into(), "")));
        }
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        let key = if text.ends_with('\\') { "?" } else { key.trim_ascii() };
        (
            line,
            Some((format!("{section}.{}", key.to_ascii_lowercase()), value.trim_ascii().trim_matches('"'))),
        )
    })
}

/// `config` without the settings that might run a program.
pub(crate) fn harmless_part(config: &str) -> String {
    let is_harmless =
        |(key, value): &(String, &str)| HARMLESS.split(' ').any(|it| it == key) && !value.contains("ext::");
    settings(config)
        .filter(|(_, setting)| setting.as_ref().is_none_or(is_harmless))
        .map(|(line, _)| line)
        .collect()
}
