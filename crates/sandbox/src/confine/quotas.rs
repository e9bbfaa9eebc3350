//! How much a session's commands may use, and which limit one of them met.

use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::{Cgroup, DiskQuota};
use crate::{Exit, Policy};

const DEFAULT_PROCESSES: u64 = 8192;
const DEFAULT_CPU_SECONDS_PER_CORE: u64 = 4 * 3600;
/// Between the signal that names the limit and the one that cannot be ignored.
const CPU_GRACE_SECONDS: u64 = 2;
const MIN_DEFAULT_FILE_BYTES: u64 = 4 << 30;

/// An rlimit is not counted anywhere, so only a failed command's words can point to it.
const OUT_OF_MEMORY: [&str; 6] =
    ["annot allocate", "MemoryError", "ut of memory", "memory allocation", "bad_alloc", "memory exhausted"];
const OUT_OF_PROCESSES: [&str; 4] =
    ["Resource temporarily unavailable", "annot fork", "can't fork", "can't start new thread"];

/// The rlimits of a guest. Memory and processes are here only if no cgroup holds them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Limits {
    memory_bytes: Option<u64>,
    processes: Option<u64>,
    cpu_seconds: u64,
    file_bytes: u64,
}

impl Limits {
    pub fn impose(&self) -> io::Result<()> {
        let limits = [
            // Unlike RLIMIT_AS, this leaves out the address space that V8 and JVMs only reserve.
            (Resource::Data, self.memory_bytes, 0),
            // Only in a user namespace does this count the sandbox's processes, and not all of the user's.
            (Resource::Nproc, self.processes.filter(|_| cfg!(target_os = "linux")), 0),
            (Resource::Cpu, Some(self.cpu_seconds), CPU_GRACE_SECONDS),
            (Resource::Fsize, Some(self.file_bytes), 0),
            (Resource::Core, Some(0), 0),
        ];
        for (resource, limit, grace) in limits {
            let Some(limit) = limit else { continue };
            let ceiling = getrlimit(resource).maximum.unwrap_or(i64::MAX.cast_unsigned());
            let [current, maximum] = [limit, limit.saturating_add(grace)].map(|it| Some(it.min(ceiling)));
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}

pub(crate) struct Meter {
    memory_bytes: u64,
    processes: u64,
    limits: Limits,
    cgroup: Arc<Cgroup>,
    pub disk: DiskQuota,
    /// The hits of a cgroup that only the guest can see.
    pub told: Arc<Mutex<[u64; 2]>>,
    reported: Mutex<[u64; 2]>,
}

impl Meter {
    pub(super) fn new(policy: &Policy, cgroup: Arc<Cgroup>) -> Self {
        let (quotas, workspace) = (policy.rules().quotas, policy.workspace());
        // SAFETY: it takes no pointer.
        let pages = u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).unwrap_or(u64::MAX);
        // SAFETY: as above.
        let page = u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(u64::MAX);
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let disk =
            rustix::fs::statvfs(workspace).map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize));

        let memory_bytes = quotas.memory_bytes.unwrap_or(pages.saturating_mul(page) / 4 * 3);
        let processes = quotas.processes.unwrap_or(DEFAULT_PROCESSES);
        let limits = Limits {
            memory_bytes: (!cgroup.limit_memory(memory_bytes)).then_some(memory_bytes),
            processes: (!cgroup.limit_processes(processes)).then_some(processes),
            cpu_seconds: quotas
                .cpu_time
                .map_or(cores * DEFAULT_CPU_SECONDS_PER_CORE, |time| time.as_secs().max(1)),
            file_bytes: quotas.file_bytes.unwrap_or((disk / 2).max(MIN_DEFAULT_FILE_BYTES)),
        };
        Self {
            memory_bytes,
            processes,
            limits,
            disk: DiskQuota::new(policy),
            told: Arc::default(),
            reported: Mutex::new(cgroup.hits()),
            cgroup,
        }
    }

    pub(super) fn limits(&self) -> Limits {
        self.limits
    }

    /// For a machine, whose own cgroup holds memory and processes. Returns those two limits, and the rest.
    #[cfg(target_os = "linux")]
    pub fn leave_to_machine(&mut self, most_memory: Option<u64>, outer: Arc<Cgroup>) -> (u64, u64, Limits) {
        self.memory_bytes = self.memory_bytes.min(most_memory.unwrap_or(u64::MAX));
        self.limits = Limits { memory_bytes: None, processes: None, ..self.limits };
        self.cgroup = outer;
        (self.memory_bytes, self.processes, self.limits)
    }

    /// The bytes of memory and the processes that all commands may have together.
    pub fn totals(&self) -> (u64, u64) {
        (self.memory_bytes, self.processes)
    }

    /// Leaves to an engine's cgroups the limits that they hold.
    pub fn adopt(&mut self, cgroup: Cgroup) {
        let [memory, processes] = cgroup.exist();
        self.limits.memory_bytes.take_if(|_| memory);
        self.limits.processes.take_if(|_| processes);
        self.cgroup = Arc::new(cgroup);
    }

    /// A sentence on the quota that a command met, if any. `output` is the end of what it printed.
    pub fn met(&self, exit: &Exit, output: &str) -> Option<String> {
        let (seen, told) = (self.cgroup.hits(), *self.told.lock());
        let hits = [0, 1].map(|quota| seen[quota].saturating_add(told[quota]));
        let before = std::mem::replace(&mut *self.reported.lock(), hits);
        let said = |words: &[&str]| *exit != Exit::Code(0) && words.iter().any(|word| output.contains(word));
        let got = |name: &str, number: i32| match exit {
            Exit::Signal(signal) => signal.ends_with(name),
            Exit::Code(code) => *code == 128 + number,
        };
        let memory = || format!("memory limit of {} MiB", self.memory_bytes >> 20);
        let processes = || format!("limit of {} processes and threads", self.processes);
        let (how, quota) = if hits[0] > before[0] {
            ("met", memory())
        } else if hits[1] > before[1] {
            ("met", processes())
        } else if got("XCPU", libc::SIGXCPU) || said(&["CPU time limit exceeded"]) {
            ("met", format!("CPU time limit of {} s for one process", self.limits.cpu_seconds))
        } else if got("XFSZ", libc::SIGXFSZ) || said(&["File size limit exceeded", "File too large"]) {
            ("met", format!("file size limit of {} MiB", self.limits.file_bytes.div_ceil(1 << 20)))
        } else if self.limits.memory_bytes.is_some() && said(&OUT_OF_MEMORY) {
            ("seems to have met", memory())
        } else if self.limits.processes.is_some() && said(&OUT_OF_PROCESSES) {
            ("seems to have met", processes())
        } else {
            return None;
        };
        Some(quota_note(how, &quota))
    }
}

pub(crate) fn quota_note(how: &str, quota: &str) -> String {
    format!("It {how} the sandbox's {quota}. A person can raise that under [sandbox] in config.toml.")
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = |rlimit: Option<u64>| if rlimit.is_some() { "rlimit" } else { "cgroup" };
        write!(f, "{} MiB of memory ({}), ", self.memory_bytes >> 20, by(self.limits.memory_bytes))?;
        write!(f, "{} processes ({})", self.processes, by(self.limits.processes))
    }
}
