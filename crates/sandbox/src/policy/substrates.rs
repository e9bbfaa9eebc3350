//! Which substrate a policy's commands run on, and what starts it.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rutter_core::{Env, Mode, Substrate};

use super::{Ground, Policy, within};

/// The starts of the names of the variables that an engine, or git, finds its settings and its service by.
const ENGINE_VARIABLES: [&str; 8] =
    ["PATH", "HOME", "USER", "XDG_", "DBUS_", "DOCKER_", "CONTAINERS_", "GIT_CONFIG_GLOBAL"];

pub(super) fn engine_variables(env: &Env) -> Env {
    env.0.iter().filter(|(name, _)| ENGINE_VARIABLES.iter().any(|start| name.starts_with(start))).collect()
}

impl Policy {
    pub fn substrate(&self) -> Substrate {
        self.rules.substrate
    }

    /// This policy for a tool that needs at least `substrate`, and `image` if that is a container. The session's
    /// minimum still holds, and a container has the bounds of the workspace mode even in a full session.
    pub fn on(&self, substrate: Substrate, image: Option<&str>) -> Self {
        let mut moved = self.clone();
        moved.rules.substrate = substrate.max(self.substrate());
        moved.rules.container.image = image.map(Into::into).or(moved.rules.container.image);
        if moved.substrate() > Substrate::Process {
            moved.mode = self.mode.min(Mode::Workspace);
        }
        moved
    }

    /// `None` unless its commands run in a container.
    pub fn image(&self) -> Option<&str> {
        self.rules.container.image.as_deref().filter(|_| self.substrate() == Substrate::Container)
    }

    /// Where a container shows the workspace, besides at its own path.
    pub(crate) fn second_path(&self) -> Option<&Path> {
        self.image().and(self.rules.container.workspace.as_deref()).filter(|path| *path != self.workspace())
    }

    /// An image's own home folder is read-only.
    pub(crate) fn container_home(&self) -> PathBuf {
        self.cache().join("home")
    }

    /// For the model: where its commands run, if that is not simply this machine.
    pub fn whereabouts(&self) -> String {
        let place = match (self.substrate(), self.image()) {
            (Substrate::Process, _) => return String::new(),
            (_, Some(image)) => format!(
                "a container of the image {image}, under sh if that has no bash. They have the image's programs \
                 and its read-only root, and of this machine only the workspace (at the same path), /tmp and \
                 granted paths"
            ),
            _ => "a microVM, which has its own kernel and is slower than this machine".into(),
        };
        let second = self.second_path().map(|path| format!(" The workspace is also at {}.", path.display()));
        format!("Commands run in {place}. None can run unconfined.{}", second.unwrap_or_default())
    }

    /// What commands must see of this machine on a root that is not this machine's.
    pub(crate) fn shared(&self) -> impl Iterator<Item = &Path> {
        let Ground { places, project, repository, .. } = &*self.ground;
        let own = [&places.workspace, project, &places.session].into_iter().chain(repository);
        own.map(PathBuf::as_path).chain(self.opened())
    }

    /// For a program that starts a substrate. It runs unconfined, so its PATH has no folder that commands write.
    pub(crate) fn engine_environment(&self) -> Env {
        let mut env = self.ground.engine_variables.clone();
        let is_safe = |folder: &PathBuf| {
            let is_ours = |real: &Path| within(real, self.workspace()) || self.command_may_write(real, &[]);
            folder.is_absolute()
                && !is_ours(folder)
                && folder.canonicalize().is_ok_and(|real| !is_ours(&real))
        };
        let listed = std::env::split_paths(env.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin"));
        let path = std::env::join_paths(listed.filter(is_safe)).unwrap_or_default();
        env.0.insert("PATH".into(), path.to_string_lossy().into_owned());
        env
    }

    /// Finds a program in the PATH of [`Self::engine_environment`]. An absolute name stands for itself.
    pub(crate) fn find_program(&self, name: &str) -> Option<PathBuf> {
        std::env::split_paths(self.engine_environment().get("PATH")?)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
    }
}
