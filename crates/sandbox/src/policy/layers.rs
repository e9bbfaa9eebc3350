//! A policy as a stack of paths, each overriding those above it. Mounts and Seatbelt both follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rutter_core::Mode;
use serde::{Deserialize, Serialize};

use super::guards::Guard;
use super::{Ground, Policy, Verdict, is_kernel, secrets, within};
use crate::paths;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Layer {
    Read,
    Write,
    /// Read-only, inside something writable.
    Guard,
    Hidden,
    /// A hidden file, and what commands find in its place.
    Substitute(String),
    /// The session's own folder takes its place.
    Temp(OsString),
}

impl Policy {
    /// Where commands can write what other programs will see.
    pub(crate) fn writable_roots(&self) -> Vec<PathBuf> {
        let Ground { places, repository, .. } = &*self.ground;
        let roots = [&places.workspace].into_iter().chain(repository).map(PathBuf::as_path);
        let roots = roots.chain(self.write_grants());
        roots.filter(|root| self.command_may_write(root, &[])).map(Path::to_owned).collect()
    }

    pub(crate) fn command_may_write(&self, path: &Path, guards: &[Guard]) -> bool {
        let in_repository = self.ground.repository.as_ref().is_some_and(|folder| within(path, folder));
        self.judge_write(path, guards) == Verdict::Allow
            || (in_repository
                && self.mode == Mode::Workspace
                && self.can_read(path)
                && !guards.iter().any(|guard| guard.covers(path)))
    }

    pub(crate) fn was_approved(&self, guard: &Guard) -> bool {
        self.ground.approved.lock().iter().any(|path| guard.covers(path))
    }

    /// The folders that must exist before [`Self::layers`] is asked.
    pub(crate) fn own_folders(&self) -> Vec<PathBuf> {
        let temps = self.temp_roots().map(|(_, own)| own);
        temps.chain([self.ground.tmp.clone(), self.ground.cache.clone()]).chain(self.tenant_home()).collect()
    }

    /// Symlinks to make in the cache, each with its target.
    pub(crate) fn links(&self) -> impl Iterator<Item = (PathBuf, &PathBuf)> {
        self.ground.inherited.iter().map(|(name, target)| (self.ground.cache.join(name), target))
    }

    pub fn workspace(&self) -> &Path {
        &self.ground.places.workspace
    }

    pub(crate) fn state_root(&self) -> &Path {
        &self.ground.places.state_root
    }

    pub(crate) fn session(&self) -> &Path {
        &self.ground.places.session
    }

    pub(crate) fn git(&self) -> &super::git::Global {
        &self.ground.git
    }

    pub(crate) fn cache(&self) -> &Path {
        &self.ground.cache
    }

    /// Outermost first. What lies under no layer is readable.
    pub(crate) fn layers(&self, guards: &[Guard]) -> BTreeMap<PathBuf, Layer> {
        let Ground { places, project, tmp, cache, hidden, scrubbed, repository, .. } = &*self.ground;
        let mut layers: BTreeMap<PathBuf, Layer> = BTreeMap::new();
        let own = [&places.workspace, project, &places.state_root, &places.session, tmp, cache];
        let listed = own.into_iter().chain(repository).chain(hidden).chain(scrubbed);
        let listed = listed.chain(guards.iter().map(|guard| &guard.path)).map(PathBuf::as_path);
        let mut edges: BTreeSet<PathBuf> = listed.chain(self.opened()).map(Path::to_owned).collect();
        edges.extend(self.tenant_edges());
        for (root, own) in self.temp_roots() {
            layers.insert(root.into(), Layer::Temp(own.into()));
            edges.extend(self.shown_in(root));
        }
        let by_path: BTreeMap<&Path, &Guard> =
            guards.iter().map(|guard| (guard.path.as_path(), guard)).collect();
        for path in edges {
            let Ok(found) = path.symlink_metadata() else { continue };
            let over: Vec<Guard> =
                path.ancestors().filter_map(|it| by_path.get(it).copied().cloned()).collect();
            // All else that is denied lies in the State Root, which is covered whole. Not so for a tenant.
            let needs_none = match self.is_for_tenant() {
                true => is_kernel(&path),
                false => path != places.state_root && matches!(self.judge_read(&path), Verdict::Deny(_)),
            };
            if needs_none || self.locate(&path).is_some() {
                continue;
            }
            let outer = outer(&layers, &path);
            let layer = if !self.can_read(&path) {
                match scrubbed.contains(&path) && !hidden.contains(&path) {
                    _ if found.is_dir() || *outer == Layer::Hidden => Layer::Hidden,
                    true => Layer::Substitute(secrets::scrub(&paths::small_text(&path).unwrap_or_default())),
                    false => Layer::Substitute("# Hidden by Rutter's sandbox.\n".into()),
                }
            } else if self.command_may_write(&path, &over) {
                Layer::Write
            } else if matches!(outer, Layer::Write | Layer::Guard) {
                Layer::Guard
            } else {
                Layer::Read
            };
            if layer != *outer {
                layers.insert(path, layer);
            }
        }
        layers
    }

    /// The writable folders that must not be renamed, since a layer inside would go with them.
    pub(crate) fn pins(layers: &BTreeMap<PathBuf, Layer>) -> BTreeSet<PathBuf> {
        let folders = layers.keys().flat_map(|path| path.ancestors().skip(1));
        let loose =
            folders.filter(|folder| !layers.contains_key(*folder) && *outer(layers, folder) == Layer::Write);
        loose.map(Path::to_owned).collect()
    }
}

fn outer<'a>(layers: &'a BTreeMap<PathBuf, Layer>, path: &Path) -> &'a Layer {
    path.ancestors().find_map(|folder| layers.get(folder)).unwrap_or(&Layer::Read)
}
