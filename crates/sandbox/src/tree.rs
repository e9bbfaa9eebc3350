//! Finding and ending all the processes of a command, wherever they have moved.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::protocol::CommandId;

#[cfg_attr(target_os = "linux", path = "tree/linux.rs")]
#[cfg_attr(target_os = "macos", path = "tree/macos.rs")]
mod system;

pub use system::with_mark;

/// The time between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(1);
/// How long KILL is repeated. What outlasts it is another user's, or stuck in the kernel.
pub const KILL_PATIENCE: Duration = Duration::from_secs(2);
/// How long a pause waits for processes to come to a stop.
const PAUSE_PATIENCE: Duration = Duration::from_millis(500);

struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    zombie: bool,
    stopped: bool,
}

/// The processes that match any of these, and their descendants.
pub struct Tree {
    pub sessions: HashSet<i32>,
    /// See [`with_mark`].
    pub marks: Option<RangeInclusive<CommandId>>,
    pub children_of: Option<i32>,
}

impl Tree {
    /// Sends each signal to each process, and says whether any was alive.
    pub fn signal(&mut self, signals: &[Signal]) -> bool {
        let members = self.members();
        // A zombie gets them too: it may be a main thread whose other threads still run.
        for pid in members.iter().filter_map(|member| Pid::from_raw(member.pid)) {
            for &signal in signals {
                let _ = kill_process(pid, signal);
            }
        }
        members.iter().any(|member| !member.zombie)
    }

    pub fn pids(mut self) -> Vec<i32> {
        self.members().iter().map(|member| member.pid).collect()
    }

    /// Blocks until all have stopped. As with a kill, one pass is not enough.
    pub fn pause(mut self) {
        let deadline = Instant::now() + PAUSE_PATIENCE;
        while self.members().iter().any(|member| !member.stopped && !member.zombie)
            && Instant::now() < deadline
        {
            self.signal(&[Signal::STOP]);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Changes whenever any of them runs, starts or ends. `None` if the system does not tell.
    pub fn cpu_time(self) -> Option<Duration> {
        self.pids().into_iter().map(system::cpu_time).sum()
    }

    /// Blocks until all are dead. One pass is not enough, since a process can fork during it.
    pub fn kill(mut self) {
        let deadline = Instant::now() + KILL_PATIENCE;
        while self.signal(&[Signal::KILL]) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Parents come before their children, so that none lives to act on a child's death.
    fn members(&mut self) -> Vec<Process> {
        // The usual exit of a guest is spared a look at every process on the machine.
        if self.sessions.is_empty() && self.marks.is_none() && self.children_of.is_none() {
            return Vec::new();
        }
        let (mut members, others): (Vec<_>, Vec<_>) =
            system::processes().into_iter().partition(|process| self.matches(process));
        let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
        for process in others {
            children.entry(process.parent).or_default().push(process);
        }
        let pids: HashSet<i32> = members.iter().map(|member| member.pid).collect();
        for descendant in members.extract_if(.., |member| pids.contains(&member.parent)) {
            children.entry(descendant.parent).or_default().push(descendant);
        }
        let mut next = 0;
        while let Some(member) = members.get(next) {
            let found = children.remove(&member.pid);
            members.extend(found.into_iter().flatten());
            next += 1;
        }
        // A process that started a session of its own must still be found once its parent is dead.
        self.sessions = members.iter().map(|member| member.session).collect();
        members
    }

    fn matches(&self, process: &Process) -> bool {
        let marked =
            |marks: &RangeInclusive<_>| system::mark(process.pid).is_some_and(|it| marks.contains(&it));
        self.sessions.contains(&process.session)
            || self.children_of == Some(process.parent)
            || self.marks.as_ref().is_some_and(marked)
    }
}

/// A tree on its way from TERM to KILL, for a caller that cannot block.
pub struct Stopping {
    tree: Tree,
    began: Instant,
    next_look: Instant,
}

impl Stopping {
    pub fn begin(mut tree: Tree) -> Self {
        // A stopped process acts on TERM only once it continues.
        tree.signal(&[Signal::TERM, Signal::CONT]);
        Self { tree, began: Instant::now(), next_look: Instant::now() }
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    /// Once there is no more to do, says whether any process survived.
    pub fn advance(&mut self) -> Option<bool> {
        if Instant::now() < self.next_look {
            return None;
        }
        let waited = self.began.elapsed();
        let alive = self.tree.signal(if waited < GRACE { &[] } else { &[Signal::KILL] });
        self.next_look = Instant::now() + (waited / 2).clamp(Duration::from_millis(1), GRACE / 20);
        (!alive || waited > GRACE + KILL_PATIENCE).then_some(alive)
    }
}
