//! A sandbox that holds a microVM: the copy of its files that the machine gets, and the rights on either side.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet};

use super::mounts::{INERT, SEALED, attach, copy, fresh, make_mount_point};
use super::{Plan, linux, mounts, seccomp};

/// Nothing in the sandbox needs /sys, and no Landlock rule opens it.
const STAGE: &str = "/sys";
/// The machine's root.
pub(crate) const ROOT: &str = "/sys/root";

/// virtiofsd will not start without these. They count only in the sandbox's user namespace, for the user's own
/// files, and none of them changes a mount.
const SERVER_RIGHTS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SYS_CHROOT);

/// Makes the plan's namespaces and mounts, and shows the result at [`ROOT`]. There /proc is empty, since it leads
/// into virtiofsd's memory, and /dev holds only `shm` and this binary.
pub(crate) fn prepare(plan: &Plan) -> io::Result<()> {
    linux::isolate(plan)?;
    let binary = std::env::current_exe().and_then(|path| copy(&path));
    mounts::build(plan).map_err(|error| linux::refused("mount the sandbox's files", &error))?;
    let (root, shared) = (copy("/".as_ref())?, copy("/dev/shm".as_ref())?);
    attach(&fresh("tmpfs", &[], INERT)?, STAGE.as_ref())?;
    place(&root, "")?;
    place(&fresh("tmpfs", &[], SEALED)?, "proc")?;
    place(&fresh("tmpfs", &[], SEALED)?, "sys")?;
    place(&fresh("tmpfs", &[("size", "64k"), ("nr_inodes", "16")], INERT)?, "dev")?;
    place(&shared, "dev/shm")?;
    let binary = binary.or_else(|_| replaced_binary())?;
    mounts::restrict(&binary, SEALED)?;
    place(&binary, "dev/rutter")
}

fn place(tree: &OwnedFd, name: &str) -> io::Result<()> {
    let path: std::path::PathBuf = Path::new(ROOT).join(name).components().collect();
    make_mount_point(tree, &path)?;
    attach(tree, &path)
}

/// After an upgrade, the running binary has no name to mount it by.
fn replaced_binary() -> io::Result<OwnedFd> {
    let path = Path::new(STAGE).join("rutter");
    let mut twin = fs::OpenOptions::new().write(true).create_new(true).mode(0o755).open(&path)?;
    io::copy(&mut File::open("/proc/self/exe")?, &mut twin)?;
    copy(&path)
}

/// What starts after this has the sandbox's limits, and the capabilities that virtiofsd needs.
pub(crate) fn restrict_for_server(plan: &Plan) -> io::Result<()> {
    linux::drop_rights(plan, SERVER_RIGHTS)?;
    SERVER_RIGHTS.iter().try_for_each(|right| thread::configure_capability_in_ambient_set(right, true))?;
    seccomp::ignore_setgroups()
}

/// What starts after this has no more rights than a command.
pub(crate) fn restrict(plan: &Plan) -> io::Result<()> {
    linux::drop_rights(plan, CapabilitySet::empty())?;
    plan.make_links();
    Ok(())
}

/// Inside the machine, whose first process has one thread. As in any sandbox, root gets no special rights.
pub(crate) fn become_user(user: Uid, group: Gid) -> io::Result<()> {
    linux::raise_loopback()?;
    linux::block_signals()?;
    linux::bound_capabilities(CapabilitySet::empty())?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    thread::set_no_new_privs(true)?;
    linux::hold_only(CapabilitySet::empty())
}
