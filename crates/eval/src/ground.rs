//! What all the sites of one experiment share: a scratch folder, and the paths that are hidden from them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rutter_core::Digest;
use rutter_protocol::private_folder;
use rutter_sandbox::{Rules, git_folders};

use crate::site::Site;
use crate::subject::stop_host;
use crate::task::Task;
use crate::{Error, Machine, results, tree};

pub(crate) struct Ground<'a> {
    machine: &'a Machine,
    scratch: PathBuf,
    hidden: Vec<PathBuf>,
}

impl<'a> Ground<'a> {
    /// The caller holds the lock of `results`. It refuses a machine on which nothing can be hidden.
    pub async fn prepare(
        machine: &'a Machine,
        tasks: &[Task],
        results: Option<&Path>,
    ) -> Result<Self, Error> {
        let all = scratch_of_all()?;
        // An experiment always has the same one, and so finds what it left when it was killed.
        let name = match results {
            Some(results) => format!("{:.12}", Digest::of(results.as_os_str().as_encoded_bytes())),
            None => format!("{:012x}", fastrand::u64(..1 << 48)),
        };
        let scratch = all.join(name);
        let mut secret: Vec<_> = tasks.iter().map(|task| task.folder.clone()).collect();
        secret.extend(results.into_iter().flat_map(results::with_neighbours));
        let copies = copies_in_git(&secret);
        let own = [all].into_iter().chain(machine.root.path().canonicalize());
        let hidden: BTreeSet<_> = secret.into_iter().chain(copies).chain(own).collect();

        let ground = Self { machine, scratch, hidden: hidden.into_iter().collect() };
        ground.clear().await;
        let site = ground.site()?;
        let probed = site.probe(site.rules.clone()).await;
        ground.clear().await;
        probed.map(|()| ground)
    }

    pub fn site(&self) -> Result<Site, Error> {
        let folder = self.scratch.join(format!("{:08x}", fastrand::u32(..)));
        let workspace = folder.join("workspace");
        private_folder(&workspace).map_err(Error::unwritable(&workspace))?;
        let mut rules: Rules = self.machine.rules.clone();
        rules.hide.extend(self.hidden.iter().cloned());
        Ok(Site { folder, workspace, env: self.machine.env.clone(), rules })
    }

    /// Ends and removes whatever is left of any site.
    pub async fn clear(&self) {
        for site in self.scratch.read_dir().into_iter().flatten().flatten() {
            stop_host(&site.path()).await.ok();
        }
        tree::remove(&self.scratch);
    }
}

/// One folder holds every experiment of a user, so that hiding it hides them from each other.
fn scratch_of_all() -> Result<PathBuf, Error> {
    let (temp, user) = (std::env::temp_dir(), rustix::process::geteuid().as_raw());
    let folder = temp.canonicalize().map_err(Error::unreadable(&temp))?.join(format!("rutter-eval-{user}"));
    let refuse = |problem| {
        Err(Error::Mistake(format!("{} {problem}; set TMPDIR to another folder", folder.display())))
    };
    // A sandbox opens the repository that its workspace lies in.
    if folder.ancestors().any(|above| above.join(".git").exists()) {
        return refuse("is inside a git checkout");
    }
    let found = private_folder(&folder).and_then(|()| folder.symlink_metadata());
    let found = found.map_err(Error::unwritable(&folder))?;
    if found.uid() != user || found.mode() & 0o077 != 0 {
        return refuse("is open to other users");
    }
    Ok(folder)
}

/// The history of every checkout that holds one of these paths, and the same paths in its other worktrees.
fn copies_in_git(paths: &[PathBuf]) -> Vec<PathBuf> {
    let above: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
    let mut copies = Vec::new();
    for (top, (own, common)) in above.into_iter().filter_map(|top| Some((top, git_folders(top)?))) {
        let linked =
            common.join("worktrees").read_dir().into_iter().flatten().flatten().filter_map(|entry| {
                Some(entry.path().join(fs::read_to_string(entry.path().join("gitdir")).ok()?.trim_end()))
            });
        for dot_git in linked.chain([common.clone()]) {
            let inside = paths.iter().filter_map(|path| path.strip_prefix(top).ok());
            copies.extend(inside.filter_map(|path| dot_git.parent()?.join(path).canonicalize().ok()));
        }
        copies.extend([own, common]);
    }
    copies
}
