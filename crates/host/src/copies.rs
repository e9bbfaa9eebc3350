//! A task's private copy of its supervisor's workspace.
//!
//! Its folder holds the files in `tree`, and beside them, out of the task's reach, what outlives a restart.

mod files;
mod git;
mod images;
mod leftovers;
mod links;
mod save;
mod written;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rutter_config::{Config, ConfigError};
use rutter_core::{Assignment, Digest, Env, Mode, Permission, SessionId, Work};
use rutter_sandbox::{Places, Policy, Rules, real_path};
use rutter_snapshot::{Combined, Conflict, quoted};
use tokio::task::spawn_blocking;

use self::files::Copier;
pub(crate) use self::files::remove as remove_tree;
pub(crate) use self::images::refusal;
use self::links::Links;
use self::written::Outset;
use crate::host::Host;

const TREE: &str = "tree";
/// Written last, so it also dates the copy.
const NOTES: &str = "notes";
/// Symlinks: to the task's workspace in `tree`, to the supervisor's, and to the git objects that are borrowed.
const WORKSPACE: &str = "workspace";
const ORIGINAL: &str = "original";
const OBJECTS: &str = "objects";
const LEFT_OUT: &str = "Left out of your copy of the workspace";
const MAX_LISTED: usize = 50;

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Host {
    fn copies(&self) -> PathBuf {
        self.home.join("copies")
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
    /// If the child's last copy holds work that was never saved, the child goes on in that one.
    pub(crate) async fn make_copy(
        &self,
        workspace: &Path,
        task: &Assignment,
        env: &Env,
    ) -> Result<Digest, String> {
        if let Some(base) = self.base_of_unsaved_copy(&task.child).await.map_err(|error| error.message)? {
            return Ok(base);
        }
        self.remove_copy(&task.child).await;
        let made = self.fill(workspace, task, env).await;
        if made.is_err() {
            self.remove_copy(&task.child).await;
        }
        made.map_err(not_copied)
    }

    async fn fill(&self, workspace: &Path, task: &Assignment, env: &Env) -> Result<Digest, Failure> {
        let (holder, env) = (self.holder(&task.child), env.clone());
        let session = self.scratch().join(task.child.as_str());
        let places = Places { workspace: workspace.into(), state_root: self.real_root.clone(), session };
        let Copied { copy, left_out, mut links } = spawn_blocking(move || {
            let (rules, _) = Config::load(&places.state_root)?.rules(&places.workspace, &env)?;
            Ok::<_, Failure>(copy_files(&Policy::new(Mode::Workspace, places, &env, rules), &holder)?)
        })
        .await??;

        let mut notes = section(LEFT_OUT, left_out);
        if !task.builds_on.is_empty() {
            let (written, conflicts) = self.lay_over(&copy, &task.builds_on).await?;
            links.extend(written);
            notes += &conflicts;
        }
        notes += &whereabouts(workspace);

        let holder = self.holder(&task.child);
        let paths = Links::of(&holder)?;
        spawn_blocking(move || links.iter().try_for_each(|link| paths.lead_into_copy(link))).await??;
        let tree = self.snapshots.take(&copy, None, &self.closing).await?.tree;
        let seq = self.store.head(&task.child).await.map_or(0, |head| head.seq);
        spawn_blocking(move || {
            Outset::note(&holder, &holder.join(TREE), &copy, seq)
                .and_then(|()| fs::write(holder.join(NOTES), notes))
        })
        .await??;
        Ok(tree)
    }

    /// Lays earlier work over a copy. Gives the paths that it wrote, and a note of the conflicts that it left.
    async fn lay_over(&self, copy: &Path, works: &[Work]) -> Result<(Vec<PathBuf>, String), Failure> {
        let Combined { plan, conflicts, .. } = self.snapshots.combine(copy, works, &self.closing).await?;
        self.snapshots.carry_out(self.snapshots.keep_plan(&plan).await?).await?;
        // Its deletion must show, even if its name is ignored.
        for beside in conflicts.iter().filter_map(|conflict| conflict.beside.as_deref()) {
            self.snapshots.take(copy, Some(as_path(beside)), &self.closing).await?;
        }
        let title = "The changes before yours conflict, and cannot be applied until a task resolves these";
        let written = plan.steps.iter().map(|(path, ..)| plan.full_path(path)).collect();
        Ok((written, section(title, conflicts.iter().map(describe).collect())))
    }

    /// What the child must be told of its copy, such as conflicts, to follow its message. It may be empty.
    pub(crate) async fn notes_on_copy(&self, task: &Assignment) -> String {
        let path = self.holder(&task.child).join(NOTES);
        spawn_blocking(move || fs::read_to_string(path).unwrap_or_default()).await.unwrap_or_default()
    }

    pub(crate) async fn remove_copy(&self, child: &SessionId) {
        let holder = self.holder(child);
        let copy = fs::read_link(holder.join(WORKSPACE)).ok();
        self.remove_tracked(holder, copy).await;
    }

    /// Removes a folder, and what the snapshots remember of the copy in it.
    async fn remove_tracked(&self, folder: PathBuf, copy: Option<PathBuf>) {
        copy.iter().for_each(|copy| self.snapshots.forget(copy));
        if let Ok(Err(error)) = spawn_blocking(move || files::remove(&folder)).await {
            tracing::warn!(?copy, %error, "cannot remove a task's copy");
        }
    }
}

struct Copied {
    /// The task's workspace.
    copy: PathBuf,
    /// A line for each path.
    left_out: Vec<String>,
    links: Vec<PathBuf>,
}

fn copy_files(policy: &Policy, holder: &Path) -> io::Result<Copied> {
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
    Ok(Copied { copy, left_out: copier.left_out.iter().map(line).collect(), links: copier.links })
}

fn not_copied(error: Failure) -> String {
    format!("the workspace could not be copied for this task: {error}")
}

fn whereabouts(original: &Path) -> String {
    format!("\n\nYou work in a private copy of {}. Use relative paths.", original.display())
}

fn describe(Conflict { path, beside, detail }: &Conflict) -> String {
    let path = quoted(path);
    match beside.as_deref().map(quoted) {
        Some(other) => format!("{path}: {detail}; the other version is {other}: delete it once resolved"),
        None => format!("{path}: it has conflict markers: remove them all"),
    }
}

fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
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
