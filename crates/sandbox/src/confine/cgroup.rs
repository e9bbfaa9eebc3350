//! A session's control groups. They are only ever children of the Host's own, so its limits hold too.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "rutter-";

/// The Host's own cgroups for memory and for processes.
static PARENTS: LazyLock<[Option<PathBuf>; 2]> = LazyLock::new(|| {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let parents = ["memory", "pids"]
        .map(|controller| own_folder(&own, controller).or_else(|| version_2(&own, controller)));
    parents.iter().flatten().for_each(|parent| remove_stale(parent));
    parents
});

/// Either is `None` where the Host may not make one.
#[derive(Debug, Default)]
pub(crate) struct Cgroup {
    memory: Option<PathBuf>,
    processes: Option<PathBuf>,
    /// If not, an engine made them and will remove them.
    is_ours: bool,
}

impl Cgroup {
    pub fn create() -> Self {
        let name = format!("{PREFIX}{}-{:x}", std::process::id(), fastrand::u64(..));
        let made = |parent: &Option<PathBuf>| {
            let folder = parent.as_ref()?.join(&name);
            (fs::create_dir(&folder).is_ok() || folder.is_dir()).then_some(folder)
        };
        let [memory, processes] = PARENTS.each_ref().map(made);
        Self { memory, processes, is_ours: true }
    }

    /// Those that an engine has made for a container, as far as they hold a limit.
    pub fn of_container(id: &str, guest: u32) -> Self {
        let listed = fs::read_to_string(format!("/proc/{guest}/cgroup")).unwrap_or_default();
        let limiting = |controller, files: &[&str]| {
            let folder = own_folder(&listed, controller).or_else(|| own_folder(&listed, ""))?;
            let folder = folder
                .ancestors()
                .find(|it| it.file_name().is_some_and(|name| name.to_string_lossy().contains(id)))?;
            let is_set =
                |file: &&str| fs::read_to_string(folder.join(file)).is_ok_and(|it| it.trim() != "max");
            files.iter().any(is_set).then(|| folder.into())
        };
        let memory = limiting("memory", &["memory.max", "memory.limit_in_bytes"]);
        Self { memory, processes: limiting("pids", &["pids.max"]), is_ours: false }
    }

    /// Whether there is one for memory, and one for processes.
    pub fn exist(&self) -> [bool; 2] {
        [self.memory.is_some(), self.processes.is_some()]
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.memory.iter().chain(self.processes.iter().filter(|_| self.processes != self.memory))
    }

    /// Says whether the limit holds.
    pub fn limit_memory(&self, bytes: u64) -> bool {
        let holds =
            set(&self.memory, "memory.max", bytes) || set(&self.memory, "memory.limit_in_bytes", bytes);
        // A runaway should end, not fill the swap.
        let _ = set(&self.memory, "memory.swap.max", 0)
            || set(&self.memory, "memory.memsw.limit_in_bytes", bytes);
        holds
    }

    pub fn limit_processes(&self, count: u64) -> bool {
        set(&self.processes, "pids.max", count)
    }

    /// How often each of the two limits has been met.
    pub fn hits(&self) -> [u64; 2] {
        Self::hits_in(&self.memory, &self.processes)
    }

    pub fn hits_in(memory: &Option<PathBuf>, processes: &Option<PathBuf>) -> [u64; 2] {
        let kills = count(memory, "memory.events", "oom_kill ")
            .or_else(|| count(memory, "memory.oom_control", "oom_kill "));
        [kills, count(processes, "pids.events", "max ")].map(Option::unwrap_or_default)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let mut busy: Vec<_> = self
            .folders()
            .filter(|folder| self.is_ours && fs::remove_dir(folder).is_err())
            .cloned()
            .collect();
        if !busy.is_empty() {
            // Its processes are still dying. What outlasts this is removed by the next Host.
            let _ = std::thread::Builder::new().spawn(move || {
                for _ in 0..100 {
                    std::thread::sleep(Duration::from_millis(20));
                    busy.retain(|folder| fs::remove_dir(folder).is_err());
                    if busy.is_empty() {
                        break;
                    }
                }
            });
        }
    }
}

fn set(folder: &Option<PathBuf>, file: &str, value: u64) -> bool {
    folder.as_ref().is_some_and(|folder| fs::write(folder.join(file), value.to_string()).is_ok())
}

fn count(folder: &Option<PathBuf>, file: &str, key: &str) -> Option<u64> {
    fs::read_to_string(folder.as_ref()?.join(file))
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.parse().ok())
}

/// In version 1 each controller has a tree of its own; version 2 has one tree, with no name.
fn own_folder(own: &str, controller: &str) -> Option<PathBuf> {
    let path =
        own.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(":/"))?;
    Some(Path::new(ROOT).join(controller).join(path))
        .filter(|folder| !path.contains("..") && folder.join("cgroup.procs").exists())
}

fn version_2(own: &str, controller: &str) -> Option<PathBuf> {
    let (folder, host) = (own_folder(own, "")?, std::process::id().to_string());
    let lists = |file| fs::read_to_string(folder.join(file)).unwrap_or_default();
    let is_on = || lists("cgroup.subtree_control").split_whitespace().any(|on| on == controller);
    // Only a cgroup with no process of its own can pass controllers on, so a Host that is alone steps down.
    let leaf = folder.join(format!("{PREFIX}{host}-host"));
    if !is_on() && lists("cgroup.procs").trim() == host && fs::create_dir(&leaf).is_ok() {
        let _ = fs::write(leaf.join("cgroup.procs"), &host);
    }
    if leaf.exists() {
        let _ = fs::write(folder.join("cgroup.subtree_control"), format!("+{controller}"));
    }
    is_on().then(|| folder.clone())
}

/// Removes the empty cgroups of Hosts that were killed.
fn remove_stale(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let host = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok());
        if host
            .and_then(Pid::from_raw)
            .is_some_and(|host| test_kill_process(host) == Err(rustix::io::Errno::SRCH))
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
