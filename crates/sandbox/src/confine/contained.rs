//! A guest in a container. The engine has made the namespaces and the mounts; the guest checks those, and gives up
//! the same rights as in any sandbox.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Meter, PLAN_VARIABLE, Plan};
use crate::policy::Layer;
use crate::{Command, Policy, folder};

/// The value of [`PLAN_VARIABLE`] there.
pub(crate) const IN_CONTAINER: &str = "container";
/// What such a guest prints before it reads its plan.
pub(crate) const ARRIVED: &str = "arrived\n";

#[derive(Serialize, Deserialize)]
pub(super) struct Contained {
    /// Each mount point, and the file that belongs there.
    inodes: Vec<(OsString, u64)>,
    lock: OsString,
    home: OsString,
    git_config: String,
}

impl Plan {
    pub fn layers(&self) -> impl Iterator<Item = (PathBuf, Layer)> {
        self.layers.iter().map(|(path, layer)| (path.into(), layer.clone()))
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        let innermost = self.layers.iter().rfind(|(outer, _)| path.starts_with(outer));
        matches!(innermost, Some((_, Layer::Write)))
    }

    pub fn for_container(
        &mut self,
        policy: &Policy,
        layers: Vec<(OsString, Layer)>,
        inodes: Vec<(OsString, u64)>,
        git_config: String,
        meter: &Meter,
    ) {
        let (lock, home) = (folder::lock(policy.session()).into(), policy.container_home().into());
        let contained = Some(Contained { inodes, lock, home, git_config });
        *self = Self { layers, limits: meter.limits(), contained, ..Self::default() };
    }
}

pub(super) fn is_in_container() -> bool {
    std::env::var_os(PLAN_VARIABLE).is_some_and(|value| value == IN_CONTAINER)
}

#[cfg(target_os = "linux")]
pub(super) fn confine(
    plan: &Plan,
    Contained { inodes, lock, home, git_config }: &Contained,
) -> io::Result<()> {
    use std::fs::{self, File};
    use std::os::fd::IntoRawFd;

    use rustix::fs::{AtFlags, OFlags, StatxAttributes, StatxFlags, statx};
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};

    use super::{landlock, linux, seccomp};

    for (path, inode) in inodes {
        let place = crate::open_real(path.as_ref(), OFlags::PATH);
        let found = place.and_then(|place| statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::INO));
        if !found
            .is_ok_and(|it| it.stx_ino == *inode && it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        {
            return Err(io::Error::other(format!(
                "{} is not mounted as asked; the engine must run on this machine, and neither the image nor a \
                 job may put a symlink in that path",
                path.display()
            )));
        }
    }
    // Commands inherit the one, since they may outlive the guest by a moment. No command can unlock the other.
    let [inherited, kept] = [File::open(lock)?, File::open(lock)?];
    inherited.lock_shared().and(kept.lock_shared())?;
    rustix::stdio::dup2_stderr(&inherited)?;
    let _ = kept.into_raw_fd();

    let _ = fs::write("/proc/self/oom_score_adj", "500");
    linux::block_signals()?;
    rustix::thread::set_no_new_privs(true)?;
    let abi = landlock::abi();
    landlock::restrict(plan, abi)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccomp::install(landlock::guards_sockets(abi))?;
    let _ = furnish(home.as_ref(), git_config);
    Ok(())
}

/// Commands write the home folder, so this waits until the guest is confined. The config goes in the file that git
/// ranks lowest of the user's: a repository's own identity wins, as it would not over a variable.
#[cfg(target_os = "linux")]
fn furnish(home: &Path, git_config: &str) -> io::Result<()> {
    use std::fs;

    let folder = home.join(".config/git");
    fs::create_dir_all(&folder)?;
    // Without this one, `git config --global` would write to the file that is replaced.
    let _ = fs::File::create_new(home.join(".gitconfig"));
    let draft = folder.join(format!("{:016x}", fastrand::u64(..)));
    fs::write(&draft, git_config)?;
    fs::rename(draft, folder.join("config"))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn confine(_: &Plan, _: &Contained) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// In a container, gives a command the image's variables, and `sh` if the image has no bash.
pub(crate) fn fit_to_image(command: &mut Command) {
    if !is_in_container() {
        return;
    }
    let own =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    // An engine adds the machine's proxy settings, which cannot be reached and may hold a password.
    for (name, value) in
        own.filter(|(name, _)| name != PLAN_VARIABLE && !name.to_lowercase().ends_with("_proxy"))
    {
        command.env.0.entry(name).or_insert(value);
    }
    // Root's tar would give files to their owners in the archive, which needs a capability.
    if rustix::process::geteuid().is_root() {
        command.env.0.entry("TAR_OPTIONS".into()).or_insert("--no-same-owner".into());
    }
    let has_bash =
        |path: &str| std::env::split_paths(path).any(|it| it.is_absolute() && it.join("bash").is_file());
    if command.program == "bash" && !command.env.get("PATH").is_some_and(has_bash) {
        command.program = "sh".into();
        command.arguments.retain(|argument| argument != "--norc");
    }
}
