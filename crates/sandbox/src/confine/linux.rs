//! Namespaces, and the order in which a guest gives up its rights.

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::path::Path;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use super::{Plan, landlock, mounts, seccomp};

pub(crate) fn describe() -> String {
    let abi = landlock::abi();
    let sockets =
        if landlock::guards_sockets(abi) { "" } else { " (before ABI 9, commands cannot open Unix sockets)" };
    format!("namespaces, seccomp and Landlock ABI {abi}{sockets}")
}

pub(super) fn confine(plan: &Plan) -> io::Result<()> {
    isolate(plan)?;
    mounts::build(plan).map_err(|error| refused("mount the sandbox's files", &error))?;
    drop_rights(plan, CapabilitySet::empty()).map_err(|error| refused("restrict the sandbox", &error))
}

pub(super) fn isolate(plan: &Plan) -> io::Result<()> {
    // A signal to the Host's group must not reach it.
    let _ = process::setsid();
    // When the machine runs out of memory, commands go before the Host.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    for cgroup in &plan.cgroups {
        // Moving only this thread spares cgroup v1 a pause of several milliseconds.
        let door = ["tasks", "cgroup.procs"].map(|name| Path::new(cgroup).join(name));
        let joined = door.iter().find(|door| door.exists()).map_or(Ok(()), |door| fs::write(door, "0"));
        joined.map_err(|error| {
            io::Error::other(format!("cannot join the cgroup {}: {error}", cgroup.display()))
        })?;
    }
    namespaces(plan).map_err(|error| refused("make namespaces", &error))?;
    become_init()
}

fn namespaces(plan: &Plan) -> io::Result<()> {
    let unshare = |flags| {
        // SAFETY: the descriptor table is not among the things unshared.
        unsafe { thread::unshare_unsafe(flags) }
    };
    if let Some([user, network]) = &plan.network {
        for namespace in [File::open(user)?, File::open(network)?] {
            thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
    } else {
        let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        raise_loopback()?;
    }
    Ok(unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)?)
}

pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the call.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    checked(status.into()).map(drop)
}

/// Returns as pid 1 of the new namespace, whose death kills all the rest. The process that the Host started
/// stays outside, out of any command's sight, and ends only after all of them have.
fn become_init() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: the process has one thread.
    let pid = checked(unsafe { libc::fork() }.into())?;
    if let Some(init) = Pid::from_raw(pid as i32) {
        let _ = rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null));
        let ended = rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
        std::process::exit(ended.ok().flatten().and_then(|(_, status)| status.exit_status()).unwrap_or(1));
    }
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Stderr is a lock in the State Root. Init keeps it, and no command inherits it.
    let _ = io::stderr().as_fd().try_clone_to_owned()?.into_raw_fd();
    rustix::stdio::dup2_stderr(&null)?;
    block_signals()
}

/// From inside its namespace, init gets only the signals that it handles. These are the guest's.
pub(super) fn block_signals() -> io::Result<()> {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the set is initialised before it is read.
    let status = unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::sigaddset(signals.as_mut_ptr(), signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut())
    };
    checked(status.into()).map(drop)
}

pub(super) fn drop_rights(plan: &Plan, kept: CapabilitySet) -> io::Result<()> {
    bound_capabilities(kept)?;
    thread::set_no_new_privs(true)?;
    let abi = landlock::abi();
    landlock::restrict(plan, abi)?;
    hold_only(kept)?;
    seccomp::install(landlock::guards_sockets(abi))
}

/// Root gets no other capability back from `exec`.
pub(super) fn bound_capabilities(kept: CapabilitySet) -> io::Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            removed => removed?,
        }
    }
    Ok(())
}

pub(super) fn hold_only(kept: CapabilitySet) -> io::Result<()> {
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    // No command can trace the guest, or reach its pipes through /proc.
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

pub(super) fn checked(status: libc::c_long) -> io::Result<libc::c_long> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

pub(super) fn refused(what: &str, error: &io::Error) -> io::Error {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|it| it.trim() == value)
    };
    let fix = if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: give rutter a profile with `userns,` (docs/sandbox.md has one), \
         or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if is("user/max_user_namespaces", "0") || error.kind() == io::ErrorKind::StorageFull {
        "run `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "it needs Linux 5.12 or later. In a container, start that with `--security-opt seccomp=unconfined \
         --security-opt systempaths=unconfined`, or let the container be the boundary and use `--mode full`"
    };
    io::Error::other(format!("there is no sandbox, because the system would not {what}: {error}; {fix}"))
}
