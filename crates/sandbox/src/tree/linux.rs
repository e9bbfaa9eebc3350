//! The process table on Linux.

use std::fs;
use std::time::Duration;

use super::Process;
use crate::protocol::CommandId;

pub fn processes() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| process(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn process(pid: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // "PID (NAME) STATE PARENT GROUP SESSION", where the name can hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let state = fields.next()?;
    let (parent, session) = (fields.next()?.parse().ok()?, fields.nth(1)?.parse().ok()?);
    Some(Process { pid, parent, session, zombie: matches!(state, "Z" | "X"), stopped: state == "T" })
}

pub fn cpu_time(pid: i32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are valid for the write.
    let is_known = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then_some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?))
}

/// Marks the processes that `spawn` starts, and all their descendants.
///
/// The mark is the soft limit on file locks, which Linux has ignored since 2.4. Unlike a session, a parent,
/// a variable or a descriptor, it survives all that a daemon does to cut itself loose, and needs no privilege.
pub fn with_mark<T>(mark: CommandId, spawn: impl FnOnce() -> T) -> T {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let own = getrlimit(Resource::Locks);
    // Under a lowered hard limit this fails, and the command is known by its session and descent alone.
    let _ = setrlimit(Resource::Locks, Rlimit { current: Some(mark), ..own });
    let spawned = spawn();
    let _ = setrlimit(Resource::Locks, own);
    spawned
}

pub fn mark(pid: i32) -> Option<CommandId> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: a null new limit only reads, and `limit` is valid for the write.
    let status = unsafe { libc::prlimit64(pid, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) };
    (status == 0).then_some(limit.rlim_cur)
}
