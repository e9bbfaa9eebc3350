//! A folder of this machine on its way to a fleet.

mod wire;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_config::Config;
use rutter_core::{Digest, Mode, Source, text};
use rutter_sandbox::{Places, Policy};
use rutter_snapshot::{Hidden, Snapshots};

pub use self::wire::Wire;
use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const NAMES_SHOWN: usize = 20;

/// A folder that may be shared with a fleet.
#[derive(Clone)]
pub struct Upload {
    /// A real path. For a pull, it need not exist.
    pub folder: PathBuf,
    /// What a local session in the folder could read and write.
    pub policy: Arc<Policy>,
    here: Surroundings,
}

impl Upload {
    /// By default, the current directory.
    pub fn of(directory: Option<&Path>, here: &Surroundings) -> Result<Self, Failure> {
        let given = directory.unwrap_or(".".as_ref());
        let unusable = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot share {} with a fleet: {why}", given.display()))
        };
        let real = |path: &Path| {
            std::path::absolute(path)
                .and_then(|path| rutter_sandbox::real_path(&path))
                .map_err(|it| unusable(&it))
        };
        let (folder, state_root) = (real(given)?, real(here.root.path())?);
        let home = here.env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        if real(&home.unwrap_or("/".into()))?.starts_with(&folder) {
            return Err(unusable(&"it holds your home directory. Name a project's folder with -C DIR"));
        }
        if folder.to_str().is_none() {
            return Err(unusable(&"its path is not UTF-8"));
        }
        let (mut rules, _) = Config::load(here.root.path())?.rules(&folder, &here.env)?;
        // A grant was given to this machine's sessions.
        rules.grants.clear();
        let places =
            Places { workspace: folder.clone(), session: state_root.join("sessions/none"), state_root };
        let policy = Arc::new(Policy::new(Mode::Workspace, places, &here.env, rules));
        if !policy.can_read(&folder) {
            return Err(unusable(&"the sandbox hides it, because it may hold secrets"));
        }
        Ok(Self { folder, policy, here: here.clone() })
    }

    /// `.git` is among it if the history is kept outside the folder, in one that only this machine has.
    pub fn hidden(&self) -> Hidden {
        let (policy, git) =
            (self.policy.clone(), self.has_history_outside().then(|| self.folder.join(".git")));
        Arc::new(move |path| !policy.can_read(path) || git.as_deref() == Some(path))
    }

    /// It is a linked worktree, a submodule, or a subfolder of a repository.
    fn has_history_outside(&self) -> bool {
        self.folder.join(".git").is_file() || self.policy.enclosing().is_some()
    }

    pub fn snapshots(&self, fleet: &Arc<Wire>) -> Snapshots {
        Snapshots::new(fleet.clone(), self.here.root.path().to_owned())
    }

    /// Uploads what the fleet lacks. Also gives what a person should be told.
    pub async fn image(&self, fleet: &Arc<Wire>) -> Result<(Digest, Vec<String>), Failure> {
        let failed = |why: &dyn std::fmt::Display| {
            Failure::failed(format!("cannot upload {}: {why}", self.folder.display()))
        };
        let git = self.folder.join(".git");
        if git.join("objects/info/alternates").exists() {
            return Err(failed(
                &"its repository borrows objects from another. Run `git repack -a`, and delete .git/objects/info/alternates",
            ));
        }
        let exported = self.snapshots(fleet).export(&self.folder, self.hidden()).await;
        let (image, left_out) = exported.map_err(|error| failed(&error))?;
        let mut notes = Vec::new();
        if !left_out.is_empty() {
            notes
                .push(format!("left out, as secrets, caches or what cannot be read: {}", some_of(&left_out)));
        }
        if self.has_history_outside() {
            notes.push("its git history is kept outside it, so the fleet gets only its files".into());
        }
        Ok((image, notes))
    }

    /// For a new session. Unless `aloud`, it prints nothing.
    pub async fn source(&self, aloud: bool) -> Result<Source, Failure> {
        let client = self.here.address.connect().await?;
        let (image, notes) = self.image(&if aloud { Wire::shown(client) } else { Wire::new(client) }).await?;
        if aloud {
            output::note(text::printable(&format!("uploaded {}", self.folder.display())));
            notes.iter().for_each(output::note);
        }
        let name = self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Source::Folder { name, image })
    }
}

pub fn some_of(names: &[String]) -> String {
    let more = (names.len() > NAMES_SHOWN).then(|| format!("and {} more", names.len() - NAMES_SHOWN));
    Vec::from_iter(names.iter().take(NAMES_SHOWN).map(|name| text::one_line(name, 300)).chain(more))
        .join(", ")
}
