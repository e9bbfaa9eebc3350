//! A task's private copy of its supervisor's workspace.
//!
//! Its folder holds the files in `tree`, and beside them, out of the task's reach, what outlives a restart.

mod files;
mod git;

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rutter_config::{Config, ConfigError};
use rutter_core::{Assignment, Digest, Env, Mode, Permission, SessionId};
use rutter_sandbox::{Places, Policy, Rules, real_path};
use rutter_snapshot::{Conflict, Entry, Reason, quoted};
use tokio::task::spawn_blocking;

use self::files::Copier;
use crate::host::Host;

const TREE: &str = "tree";
/// Written last, so it also dates the copy.
const NOTES: &str = "notes";
/// Symlinks: to the task's workspace in `tree`, to the supervisor's, and to the git objects that are borrowed.
const WORKSPACE: &str = "workspace";
const ORIGINAL: &str = "original";
const OBJECTS: &str = "objects";
const MAX_LISTED: usize = 50;

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Host {
    fn copies(&self) -> PathBuf {
        self.real_root.join("copies")
    }

    fn holder(&self, child: &SessionId) -> PathBuf {
        self.copies().join(child.as_str())
    }

    pub(crate) fn copy_of(&self, child: &SessionId) -> PathBuf {
        self.holder(child).join(WORKSPACE)
    }

    /// A copy has the rules of its original, and none that would let it write there.
    pub(crate) fn rules(
        &self,
        config: &Config,
        workspace: &Path,
        env: &Env,
    ) -> Result<(Rules, Vec<String>), ConfigError> {
        let copies = self.copies();
        let holder = workspace.ancestors().find(|folder| folder.parent() == Some(&copies));
        let link = |name| fs::read_link(holder?.join(name)).ok();
        let Some(original) = link(ORIGINAL) else { return config.rules(workspace, env) };
        let (mut rules, _) = config.rules(&original, env)?;
        let overlaps = |path: &Path| {
            real_path(path).is_ok_and(|it| it.starts_with(&original) || original.starts_with(it))
        };
        rules.grants.retain(|grant| !matches!(grant, Permission::Write(path) if overlaps(path)));
        rules.grants.extend(link(OBJECTS).map(Permission::Read));
        Ok((rules, Vec::new()))
    }

    /// Makes the copy afresh: the files of `workspace` as they are now, merged with `task.builds_on`.
    pub(crate) async fn make_copy(
        &self,
        workspace: &Path,
        task: &Assignment,
        env: &Env,
    ) -> Result<Digest, String> {
        self.remove_copy(&task.child).await;
        let made = self.fill(workspace, task, env).await;
        if made.is_err() {
            self.remove_copy(&task.child).await;
        }
        made.map_err(|error| format!("the workspace could not be copied for this task: {error}"))
    }

    async fn fill(&self, workspace: &Path, task: &Assignment, env: &Env) -> Result<Digest, Failure> {
        let (holder, env) = (self.holder(&task.child), env.clone());
        let session = self.scratch().join(task.child.as_str());
        let places = Places { workspace: workspace.into(), state_root: self.real_root.clone(), session };
        let (copy, left_out) = spawn_blocking(move || {
            let (rules, _) = Config::load(&places.state_root)?.rules(&places.workspace, &env)?;
            Ok::<_, Failure>(copy_files(&Policy::new(Mode::Workspace, places, &env, rules), &holder)?)
        })
        .await??;

        let mut notes = section("Left out of your copy of the workspace", left_out);
        let mut tree = self.snapshots.take(&copy, None, &self.closing).await?.tree;
        if !task.builds_on.is_empty() {
            let combined = self.snapshots.combine(&copy, tree, &task.builds_on).await?;
            self.snapshots.carry_out(self.snapshots.keep_plan(&combined.plan).await?).await?;
            tree = self.snapshots.take(&copy, None, &self.closing).await?.tree;
            let describe = |Conflict { path, beside, detail }: &Conflict| match beside {
                Some(other) => format!("{}: {detail}; the other version is {}", quoted(path), quoted(other)),
                None => format!("{}: it has conflict markers", quoted(path)),
            };
            let title =
                "The changes before yours conflict, and cannot be applied until a task resolves these";
            notes += &section(title, combined.conflicts.iter().map(describe).collect());
        }
        notes += &format!("\n\nYou work in a private copy of {}. Use relative paths.", workspace.display());
        let path = self.holder(&task.child).join(NOTES);
        spawn_blocking(move || fs::write(path, notes)).await??;
        Ok(tree)
    }

    /// What the child must be told of its copy, such as conflicts, to follow its message. It may be empty.
    pub(crate) async fn notes_on_copy(&self, task: &Assignment) -> String {
        let path = self.holder(&task.child).join(NOTES);
        spawn_blocking(move || fs::read_to_string(path).unwrap_or_default()).await.unwrap_or_default()
    }

    /// Snapshots the copy. Also gives what must follow the task's result, such as files that were too large.
    pub(crate) async fn save_copy(&self, task: &Assignment) -> Result<(Digest, String), String> {
        let place = self.holder(&task.child).join(TREE);
        self.save(task)
            .await
            .map_err(|error| format!("its files stay in {}, unsaved: {error}", place.display()))
    }

    async fn save(&self, task: &Assignment) -> Result<(Digest, String), Failure> {
        let holder = self.holder(&task.child);
        let copy = fs::read_link(holder.join(WORKSPACE))?;
        let tree = self.snapshots.take(&copy, None, &self.closing).await?.tree;
        let mut lost = Vec::new();
        for path in spawn_blocking(move || written_since(&holder.join(NOTES), &copy)).await?? {
            let why = match self.snapshots.entry(tree, &path).await? {
                Some(Entry::NotKept(Reason::Ignored)) => "ignored",
                Some(Entry::NotKept(Reason::TooLarge)) => "too large",
                Some(Entry::NotKept(Reason::Unreadable)) => "unreadable",
                _ => continue,
            };
            lost.push(format!("{} ({why})", quoted(&path)));
        }
        Ok((tree, section("It also wrote these, which were not kept and cannot be applied", lost)))
    }

    pub(crate) async fn remove_copy(&self, child: &SessionId) {
        let holder = self.holder(child);
        if let Ok(copy) = fs::read_link(holder.join(WORKSPACE)) {
            self.snapshots.forget(&copy);
        }
        if let Ok(Err(error)) = spawn_blocking(move || files::remove(&holder)).await {
            tracing::warn!(%child, %error, "cannot remove a task's copy");
        }
    }
}

/// Gives the task's workspace, and a line for each path that was left out.
fn copy_files(policy: &Policy, holder: &Path) -> io::Result<(PathBuf, Vec<String>)> {
    let (original, tree) = (policy.workspace(), holder.join(TREE));
    let top = policy.enclosing().unwrap_or(original);
    let copy: PathBuf = tree.iter().chain(original.iter().skip(top.iter().count())).collect();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(holder)?;
    symlink(original, holder.join(ORIGINAL))?;
    symlink(&copy, holder.join(WORKSPACE))?;
    if let Some(objects) = git::objects(top).filter(|objects| policy.can_read(objects)) {
        symlink(objects, holder.join(OBJECTS))?;
    }
    let mut copier = Copier::new(top, &tree, policy);
    copier.copy_all()?;
    let line = |(path, why): &(PathBuf, String)| {
        format!("{} ({why})", quoted(path.strip_prefix(original).unwrap_or(path).as_os_str().as_bytes()))
    };
    Ok((copy, copier.left_out.iter().map(line).collect()))
}

/// The paths in `copy` that are newer than `marker`. An ignored folder stands for all that is in it.
fn written_since(marker: &Path, copy: &Path) -> io::Result<Vec<Vec<u8>>> {
    let made = marker.metadata()?.modified()?;
    let is_new = |found: &fs::Metadata| found.is_file() && found.modified().is_ok_and(|time| time >= made);
    let top = marker.with_file_name(TREE);
    let files::Sorted { mut kept, mut ignored } = files::sort(&top, |_| true)?;
    kept.retain(|path| path.symlink_metadata().is_ok_and(|found| is_new(&found)));
    ignored.retain(|path| !path.ends_with(".git") && files::below(path).any(|(_, found)| is_new(&found)));
    let inside = ignored.iter().chain(&kept).filter_map(|path| path.strip_prefix(copy).ok());
    Ok(inside.map(|path| path.as_os_str().as_bytes().to_vec()).collect())
}

fn section(title: &str, lines: Vec<String>) -> String {
    if lines.is_empty() { String::new() } else { format!("\n\n{title}:\n{}", listed(lines)) }
}

pub(crate) fn listed(lines: impl IntoIterator<Item = String>) -> String {
    let mut lines = lines.into_iter();
    let mut shown: Vec<_> = lines.by_ref().take(MAX_LISTED).collect();
    shown.extend(Some(lines.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    shown.join("\n")
}
