//! The one policy that commands and file tools obey.

mod environment;
pub(crate) mod git;
pub(crate) mod guards;
mod index;
mod layers;
mod secrets;
mod substrates;
pub(crate) mod tenant;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rutter_core::{Digest, Env, Mode, Permission, Substrate};

use self::guards::{Guard, Kind};
pub(crate) use self::layers::Layer;
use self::tenant::Tenancy;
use crate::{Container, Loans, Quotas, Rules, folder, real_path};

/// Folders that each session has to itself, with their names in its own temp folder.
const TEMP_ROOTS: &[(&str, &str)] = if cfg!(target_os = "linux") {
    &[("/tmp", "tmp"), ("/var/tmp", "var"), ("/dev/shm", "shm")]
} else {
    &[]
};
/// A sandbox has its own view of these, which no grant changes.
const KERNEL_ROOTS: [&str; 2] = ["/proc", "/dev"];

/// Real paths, all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places {
    pub workspace: PathBuf,
    pub state_root: PathBuf,
    /// The session's own folder in the State Root. It need not exist.
    pub session: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Policy {
    mode: Mode,
    rules: Rules,
    ground: Arc<Ground>,
    loans: Option<Loans>,
}

/// What all the policies of one run share.
#[derive(Debug, Default)]
struct Ground {
    places: Places,
    temp: PathBuf,
    /// In `temp`: what commands call /tmp, where they have one of their own.
    tmp: PathBuf,
    cache: PathBuf,
    home: Option<PathBuf>,
    hidden: Vec<PathBuf>,
    /// Settings that commands see without the lines that hold a secret.
    scrubbed: Vec<PathBuf>,
    /// They stay visible even inside a temp root.
    toolchains: Vec<PathBuf>,
    /// The user's own files that a cache of ours would shadow, by their place in it.
    inherited: Vec<(&'static str, PathBuf)>,
    /// The top of the repository that the workspace is a subfolder of.
    enclosing: Option<PathBuf>,
    /// It is readable even in a hidden folder: the workspace, or all of the task's copy that holds it.
    project: PathBuf,
    /// Where the workspace's history is kept, if that is outside it.
    repository: Option<PathBuf>,
    git: git::Global,
    engine_variables: Env,
    /// Every path that a person has let be written in this run, even once. A sweep spares them.
    approved: Mutex<BTreeSet<PathBuf>>,
    tenancy: Option<Tenancy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// A grant of this very permission would allow it.
    Ask(&'static str),
    Deny(&'static str),
}

/// Policies of equal shape can share a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// `None`: it is not confined.
    workspace: Option<(PathBuf, bool)>,
    grants: BTreeSet<Permission>,
    quotas: Quotas,
    substrate: Substrate,
    container: Option<Container>,
    /// A mount holds on to a file, not to its name. When one appears or is replaced, a new guest must mount it.
    inodes: Vec<(PathBuf, u64)>,
}

impl Shape {
    /// Whether `newer` differs only by new files that are `excused`.
    pub(crate) fn is_but_for(&self, newer: &Self, excused: impl Fn(&Path) -> bool) -> bool {
        (&self.workspace, &self.grants, self.quotas) == (&newer.workspace, &newer.grants, newer.quotas)
            && (self.substrate, &self.container) == (newer.substrate, &newer.container)
            && self.inodes.iter().all(|mounted| newer.inodes.contains(mounted))
            && newer.inodes.iter().all(|found| self.inodes.contains(found) || excused(&found.0))
    }
}

impl Policy {
    /// Made once for a run, off the async threads. In full mode it does no I/O, unless a tool has a container.
    pub fn new(mode: Mode, places: Places, env: &Env, mut rules: Rules) -> Self {
        let mode = if rules.for_tenant { mode.min(Mode::Workspace) } else { mode };
        if mode == Mode::Full && rules.python_image.is_none() {
            return Self {
                mode,
                rules,
                ground: Arc::new(Ground { places, ..Ground::default() }),
                loans: None,
            };
        }
        let real = |path: &Path| real_path(path).unwrap_or_else(|_| path.into());
        for grant in &mut rules.grants {
            // A command could redirect a grant inside the workspace, by putting a symlink there.
            if let Permission::Read(path) | Permission::Write(path) = grant
                && !path.starts_with(&places.workspace)
            {
                *path = real(path);
            }
        }
        let temp = folder::temp(&places.session);
        let cache = match mode {
            // What a read-only session downloads must not reach one that can write.
            Mode::ReadOnly => temp.join("cache"),
            _ => folder::cache(&places.session, Digest::of(places.workspace.as_os_str().as_encoded_bytes())),
        };
        if rules.for_tenant {
            let ground = Arc::new(Ground::for_tenant(places, cache, env, &rules));
            return Self { mode, rules, ground, loans: None };
        }
        let home = env.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let home = home.or_else(std::env::home_dir).map(|home| real(&home));
        let hidden = secrets::hidden(home.as_deref(), env);
        let is_kept_here = |path: &Path| within(path, &places.state_root) && path != places.state_root;
        // A repository around the State Root is not that of a task's copy inside it.
        let enclosing = git::enclosing(&places.workspace, home.as_deref())
            .filter(|top| is_kept_here(top) == is_kept_here(&places.workspace));
        let project = enclosing.clone().filter(|top| is_kept_here(top)).unwrap_or(places.workspace.clone());
        let ground = Ground {
            hidden: hidden.iter().chain(&rules.hide).map(|path| real(path)).collect(),
            scrubbed: secrets::scrubbed(home.as_deref(), env).iter().map(|path| real(path)).collect(),
            toolchains: environment::toolchains(env).collect(),
            inherited: environment::inherited(home.as_deref(), env, &places.workspace),
            repository: match &enclosing {
                Some(top) => git::repository_of(top),
                None => git::repository_elsewhere(&places.workspace),
            },
            enclosing,
            project,
            git: git::Global::read(home.as_deref(), env),
            engine_variables: substrates::engine_variables(env),
            approved: Mutex::default(),
            tenancy: None,
            places,
            tmp: temp.join("tmp"),
            temp,
            cache,
            home,
        };
        Self { mode, rules, ground: Arc::new(ground), loans: None }
    }

    /// This policy with more grants. It does no I/O.
    pub fn with(&self, grants: &[Permission]) -> Self {
        let mut wider = self.clone();
        wider.rules.grants.extend(grants.iter().filter(|grant| self.honours(grant)).cloned());
        self.ground.approved.lock().extend(wider.write_grants().map(Path::to_owned));
        wider
    }

    /// For a command that a person let out of the sandbox. A tenant lets none out.
    pub fn unconfined(&self) -> Self {
        Self { mode: if self.is_for_tenant() { self.mode } else { Mode::Full }, ..self.clone() }
    }

    pub fn is_confined(&self) -> bool {
        self.mode != Mode::Full
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The top of the repository that a confined workspace is a subfolder of.
    pub fn enclosing(&self) -> Option<&Path> {
        self.ground.enclosing.as_deref()
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// It looks at the disk (about a hundred `stat` calls), so keep the shape that a guest was launched with,
    /// and never ask its policy again.
    pub fn shape(&self) -> Shape {
        if !self.is_confined() {
            return Shape::default();
        }
        let Ground { places, hidden, scrubbed, enclosing, git, .. } = &*self.ground;
        let mut guards = guards::at(&places.workspace, git);
        enclosing.iter().for_each(|top| git::guard(top, git, &mut guards));
        let mounted = hidden.iter().chain(scrubbed).chain(guards.iter().map(|guard| &guard.path));
        let mounted = mounted.map(PathBuf::as_path).chain(self.opened());
        Shape {
            workspace: Some((places.workspace.clone(), self.mode == Mode::Workspace)),
            grants: self.file_grants().cloned().collect(),
            quotas: self.rules.quotas,
            substrate: self.substrate(),
            container: self.image().map(|_| self.rules.container.clone()),
            inodes: mounted
                .filter_map(|path| Some((path.into(), path.symlink_metadata().ok()?.ino())))
                .collect(),
        }
    }

    /// Whether `other` reaches every file that this policy does, from no stronger a substrate.
    pub fn is_within(&self, other: &Self) -> bool {
        match (self.mode, other.mode) {
            (_, Mode::Full) => true,
            (Mode::Full, _) | (Mode::Workspace, Mode::ReadOnly) => false,
            _ => {
                self.ground.places.workspace == other.ground.places.workspace
                    && self.substrate() >= other.substrate()
                    && self.file_grants().all(|grant| grant.is_among(other.file_grants()))
                    && other.ground.hidden.iter().all(|path| self.ground.hidden.contains(path))
            }
        }
    }

    /// Judges reading or writing a real path. Judging a write looks at the folders above it.
    pub fn judge(&self, wanted: &Permission) -> Verdict {
        match wanted {
            _ if !self.is_confined() => Verdict::Allow,
            Permission::Read(path) => self.judge_read(path),
            Permission::Write(path) => self.judge_write(path, &guards::above(path, self.git())),
            _ => match self.operators_verdict(wanted) {
                Some(verdict) => verdict,
                None if wanted.is_among(&self.rules.grants) => Verdict::Allow,
                None => Verdict::Ask("it reaches outside the sandbox"),
            },
        }
    }

    /// Whether a real path may be read. It does no I/O.
    pub fn can_read(&self, path: &Path) -> bool {
        !self.is_confined() || self.judge_read(path) == Verdict::Allow
    }

    fn judge_read(&self, path: &Path) -> Verdict {
        let Ground { places, project, cache, hidden, scrubbed, .. } = &*self.ground;
        // A workspace that lies inside a hidden folder is open; one that is that folder is not.
        let in_workspace_below =
            |folder: &Path| within(path, project) && within(project, folder) && project != folder;
        let hides = |folder: &PathBuf| {
            within(path, folder)
                && !in_workspace_below(folder)
                && !self.opened().any(|opened| within(opened, folder) && within(path, opened))
        };
        if within(path, &places.session) || within(path, cache) {
            return Verdict::Allow;
        }
        let verdict = if within(path, &places.state_root) && !in_workspace_below(&places.state_root) {
            Verdict::Deny("it is in Rutter's State Root, which no grant opens")
        } else if is_kernel(path) && !within(path, Path::new("/dev/shm")) {
            Verdict::Deny("only commands see the sandbox's /proc and /dev; use Bash")
        } else if hidden.iter().chain(scrubbed).any(hides) {
            Verdict::Ask("it is hidden, because it may hold secrets")
        } else {
            Verdict::Allow
        };
        self.narrow_read(path, verdict)
    }

    fn judge_write(&self, path: &Path, guards: &[Guard]) -> Verdict {
        let Ground { places, temp, cache, .. } = &*self.ground;
        // The Host opens the folders in `temp`, so no command may replace one.
        if (within(path, temp) && path != temp) || within(path, cache) {
            return Verdict::Allow;
        }
        if self.mode == Mode::ReadOnly {
            return Verdict::Deny("this session is read-only, and only a person can change its mode");
        }
        if within(path, &places.session) || within(path, Path::new("/sys")) {
            return Verdict::Deny("no grant makes it writable");
        }
        let mut verdict = self.judge_read(path);
        for guard in guards.iter().filter(|guard| guard.covers(path)) {
            if guard.kind != Kind::RunsLater {
                return Verdict::Deny(
                    "git's hooks and config run outside the sandbox, so no grant makes them writable; \
                     ask the person to make the change",
                );
            }
            let lifted = self.write_grants().any(|granted| guard.covers(granted) && within(path, granted));
            if verdict == Verdict::Allow && !lifted {
                verdict = Verdict::Ask("other programs run it later, outside the sandbox");
            }
        }
        let inside = within(path, &places.workspace) || self.write_grants().any(|root| within(path, root));
        if self.is_for_tenant() && !inside {
            Verdict::Deny(tenant::UNWRITABLE)
        } else if verdict == Verdict::Allow && !inside {
            Verdict::Ask("it is outside the workspace")
        } else {
            verdict
        }
    }

    /// Where the Host finds what a command calls `path`, if that is in a folder which the session has to itself,
    /// or below the workspace's second path.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        if let Some(rest) = self.second_path().and_then(|second| path.strip_prefix(second).ok()) {
            return Some(self.workspace().components().chain(rest.components()).collect());
        }
        let (root, own) = self.temp_roots().find(|(root, _)| within(path, root))?;
        let rest = path.strip_prefix(root).ok()?;
        let is_shown = self.shown_in(root).any(|shown| within(path, &shown));
        (!is_shown).then(|| own.components().chain(rest.components()).collect())
    }

    /// The reverse of [`Self::locate`].
    pub fn name_of(&self, real: &Path) -> Option<PathBuf> {
        let rest = real.strip_prefix(&self.ground.temp).ok()?;
        let (root, name) =
            TEMP_ROOTS.iter().find(|(_, name)| self.is_confined() && rest.starts_with(name))?;
        Some(Path::new(root).components().chain(rest.strip_prefix(name).ok()?.components()).collect())
    }

    fn temp_roots(&self) -> impl Iterator<Item = (&'static Path, PathBuf)> {
        let is_shared =
            |root: &Path| root == self.ground.places.workspace || self.opened().any(|it| it == root);
        let roots = TEMP_ROOTS.iter().map(|(root, name)| (Path::new(*root), self.ground.temp.join(name)));
        roots.filter(move |(root, _)| self.is_confined() && !is_shared(root))
    }

    /// The entries of the machine's own temp root that stay in view.
    fn shown_in(&self, root: &'static Path) -> impl Iterator<Item = PathBuf> {
        let Ground { places, home, toolchains, repository, .. } = &*self.ground;
        let needed = [&places.workspace, &places.state_root].into_iter().chain(home).chain(repository);
        let needed = needed.chain(toolchains).map(PathBuf::as_path).chain(self.opened());
        needed.filter_map(move |path| Some(root.join(path.strip_prefix(root).ok()?.components().next()?)))
    }

    fn file_grants(&self) -> impl Iterator<Item = &Permission> {
        self.rules.grants.iter().filter(|grant| match grant {
            Permission::Write(_) => self.mode != Mode::ReadOnly,
            other => matches!(other, Permission::Read(_)),
        })
    }

    /// A grant to write is also one to read.
    fn opened(&self) -> impl Iterator<Item = &Path> {
        self.file_grants().filter_map(|grant| match grant {
            Permission::Read(path) | Permission::Write(path) => Some(path.as_path()),
            _ => None,
        })
    }

    fn write_grants(&self) -> impl Iterator<Item = &Path> {
        self.file_grants().filter_map(|grant| match grant {
            Permission::Write(path) => Some(path.as_path()),
            _ => None,
        })
    }
}

fn is_kernel(path: &Path) -> bool {
    KERNEL_ROOTS.iter().any(|root| within(path, Path::new(root)))
}

/// [`Path::starts_with`] for real paths, which is quick enough to ask of every file in a search.
fn within(path: &Path, folder: &Path) -> bool {
    let (path, folder) = (path.as_os_str().as_encoded_bytes(), folder.as_os_str().as_encoded_bytes());
    path.strip_prefix(folder)
        .is_some_and(|rest| folder == b"/" || rest.first().is_none_or(|&next| next == b'/'))
}
