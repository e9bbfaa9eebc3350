//! The process table on macOS, which has nothing to mark a process with.

use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::process::{Pid, getsid};

use super::Process;
use crate::protocol::CommandId;

/// No pid is higher.
const MAX_PID: usize = 99_999;

pub fn processes() -> Vec<Process> {
    let mut pids = vec![0_i32; MAX_PID];
    // SAFETY: the buffer has the size that is passed with it.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&*pids) as i32) };
    pids.into_iter().take(count.try_into().unwrap_or(0)).filter_map(process).collect()
}

fn process(pid: i32) -> Option<Process> {
    let session = getsid(Some(Pid::from_raw(pid)?)).ok()?.as_raw_pid();
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::uninit();
    let size = size_of_val(&info) as i32;
    // SAFETY: the buffer has the size that is passed with it, and is read only if all of it was filled.
    let info = unsafe {
        let filled = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| info.assume_init())?
    };
    let (zombie, stopped) = (info.pbi_status == libc::SZOMB, info.pbi_status == libc::SSTOP);
    Some(Process { pid, parent: info.pbi_ppid as i32, session, zombie, stopped })
}

/// In the machine's own ticks, which serve as well to tell whether a process has run.
pub fn cpu_time(pid: i32) -> Option<Duration> {
    let mut info = MaybeUninit::<libc::proc_taskinfo>::uninit();
    let size = size_of_val(&info) as i32;
    // SAFETY: the buffer has the size that is passed with it, and is read only if all of it was filled.
    let info = unsafe {
        let filled = libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| info.assume_init())?
    };
    Some(Duration::from_nanos(info.pti_total_user.saturating_add(info.pti_total_system)))
}

pub fn with_mark<T>(_: CommandId, spawn: impl FnOnce() -> T) -> T {
    spawn()
}

pub fn mark(_: i32) -> Option<CommandId> {
    None
}
