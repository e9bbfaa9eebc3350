//! The machine's first process, until it becomes an ordinary guest.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use serde::{Deserialize, Serialize};

use super::VARIABLE;
use crate::confine::{Cgroup, Limits, export};

/// Where the machine finds them, until it has a /dev of its own.
pub(super) const SETTINGS: &str = "/dev/settings";
/// The cgroup of the guest and its commands.
const CGROUP: &str = "/sys/fs/cgroup/commands";
/// The kernel's own default is too low for builds.
const MAX_OPEN_FILES: u64 = 1 << 16;
const PORT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub user: u32,
    pub group: u32,
    pub memory_bytes: u64,
    pub processes: u64,
    pub limits: Limits,
}

impl Settings {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(io::Error::other)
    }
}

fn is_inside() -> bool {
    std::env::var_os(VARIABLE).is_some() && rustix::process::getpid().is_init()
}

/// In a machine, how often its memory and process limits have been met.
pub(crate) fn hits() -> Option<[u64; 2]> {
    is_inside().then(|| Some(CGROUP.into())).map(|cgroup| Cgroup::hits_in(&cgroup, &cgroup))
}

/// In a machine, it returns with the Host on stdin and stdout. Until then, stdout is the console.
pub(crate) fn boot() -> io::Result<()> {
    if !is_inside() {
        return Ok(());
    }
    let settings: Settings = postcard::from_bytes(&fs::read(SETTINGS)?).map_err(io::Error::other)?;
    set_clock()?;
    mount_kernel_folders()?;
    // A large allocation should meet the quota, which is counted, and not a guess about the machine's size.
    fs::write("/proc/sys/vm/overcommit_memory", "1")?;
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids")?;
    fs::create_dir(CGROUP)?;
    // The kernel refuses a count beyond its own most.
    let processes = settings.processes.min(4 << 20);
    for (file, value) in [("memory.max", settings.memory_bytes), ("pids.max", processes), ("cgroup.procs", 1)]
    {
        fs::write(format!("{CGROUP}/{file}"), value.to_string())?;
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(MAX_OPEN_FILES), maximum: Some(MAX_OPEN_FILES) })?;
    settings.limits.impose()?;
    // Root needs no capability to change the quotas or the kernel's settings there.
    for folder in ["/sys/fs/cgroup", "/sys", "/proc"] {
        mount::mount_remount(folder, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    let (port, null) = (open_port()?, File::open("/dev/null")?);
    export::become_user(Uid::from_raw(settings.user), Gid::from_raw(settings.group))?;
    rustix::stdio::dup2_stdin(&port)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(rustix::stdio::dup2_stdout(&port)?)
}

/// The board's clock has only whole seconds, and `make` minds a file from the future. Files get the Host's time.
fn set_clock() -> io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    rustix::fs::utimensat(
        CWD,
        SETTINGS,
        &Timestamps { last_access: now, last_modification: now },
        AtFlags::empty(),
    )?;
    let touched = fs::metadata(SETTINGS)?;
    let time = libc::timespec { tv_sec: touched.mtime(), tv_nsec: touched.mtime_nsec() };
    // SAFETY: the structure outlives the call.
    let status = unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &time) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mount_kernel_folders() -> io::Result<()> {
    let fresh = |kind, path| mount::mount(kind, path, kind, MountFlags::NOSUID, None);
    // This one is the session's, which file tools see too.
    let shared =
        mount::open_tree(CWD, "/dev/shm", OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    fresh("proc", "/proc")?;
    fresh("sysfs", "/sys")?;
    fresh("cgroup2", "/sys/fs/cgroup")?;
    fresh("devtmpfs", "/dev")?;
    ["/dev/pts", "/dev/shm"].iter().try_for_each(fs::create_dir)?;
    fresh("devpts", "/dev/pts")?;
    mount::move_mount(shared, "", CWD, "/dev/shm", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    let links = [("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
    links.iter().try_for_each(|(link, target)| symlink(target, format!("/dev/{link}")))
}

/// It appears a moment after its driver has loaded.
fn open_port() -> io::Result<File> {
    let began = Instant::now();
    while began.elapsed() < PORT_PATIENCE {
        let mut devices = fs::read_dir("/dev")?.flatten();
        if let Some(port) = devices.find(|device| device.file_name().as_encoded_bytes().starts_with(b"vport"))
        {
            return File::options().read(true).write(true).open(port.path());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Err(io::Error::other("it has no virtio serial port"))
}
