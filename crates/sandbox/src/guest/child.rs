//! One command in the guest, from its start until nothing is left of it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitStatus, kill_process_group, test_kill_process_group};

use super::Outbox;
use super::spawn::{SpawnError, spawn, spawn_on_terminal};
use crate::protocol::{Command, CommandId, Exit, Report, Stream};
use crate::tree::{Stopping, Tree, with_mark};

/// How often to ask after a group that outlives its leader. Not every system tells when it ends.
const GROUP_CHECK: Duration = Duration::from_secs(1);
/// How long the others (a `tee`, say) get to end after the first process.
const LINGER: Duration = Duration::from_millis(50);

pub struct Child {
    id: CommandId,
    pid: Pid,
    life: Life,
    /// Those not yet at their end. A terminal is the only one of its command.
    pipes: Vec<(Stream, OwnedFd)>,
    /// A service's stdin, or the terminal. It never blocks.
    inlet: Option<OwnedFd>,
    /// What the inlet has not taken yet.
    input: BytesMut,
    stop: Option<Stop>,
    /// Set from the exit until `Report::Outlived`.
    lingers_until: Option<Instant>,
}

#[derive(PartialEq)]
enum Life {
    Running,
    /// The first process has ended, but others of its group may live.
    Exited,
    /// The group is empty, so its number may be given to a stranger.
    Vacated,
}

enum Stop {
    Underway(Stopping),
    Over { survivors: bool },
}

impl Child {
    pub fn start(id: CommandId, command: &Command, has_stdin: bool) -> Result<Self, SpawnError> {
        let (pid, inlet, pipes) = if command.terminal {
            let (pid, terminal) = with_mark(id, || spawn_on_terminal(command))?;
            (pid, Some(terminal.try_clone()?), vec![(Stream::Stdout, terminal)])
        } else {
            let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
            let (stdin_end, stdin) = has_stdin.then(io::pipe).transpose()?.unzip();
            stdin
                .iter()
                .try_for_each(|stdin| rustix::io::ioctl_fionbio(stdin, true))
                .map_err(io::Error::from)?;
            let stdin_end = stdin_end.as_ref().map(AsFd::as_fd);
            let pid = with_mark(id, || spawn(command, stdin_end, stdout_end.as_fd(), stderr_end.as_fd()))?;
            (
                pid,
                stdin.map(OwnedFd::from),
                vec![(Stream::Stdout, stdout.into()), (Stream::Stderr, stderr.into())],
            )
        };
        Ok(Self {
            id,
            pid,
            life: Life::Running,
            pipes,
            inlet,
            input: BytesMut::new(),
            stop: None,
            lingers_until: None,
        })
    }

    pub fn queue_input(&mut self, bytes: &[u8]) {
        if self.inlet.is_some() {
            self.input.extend_from_slice(bytes);
        }
    }

    /// Only while input waits for it.
    pub fn inlet(&self) -> Option<BorrowedFd<'_>> {
        self.inlet.as_ref().filter(|_| !self.input.is_empty()).map(AsFd::as_fd)
    }

    pub fn feed(&mut self) {
        match self.inlet().map(|inlet| rustix::io::write(inlet, &self.input)) {
            Some(Ok(count)) => self.input.advance(count),
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.input.clear(),
        }
    }

    pub fn interrupt(&self) {
        if self.life != Life::Vacated {
            let _ = kill_process_group(self.pid, Signal::INT);
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn is_running_as(&self, pid: Pid) -> bool {
        self.pid == pid && self.life == Life::Running
    }

    pub fn session(&self) -> Option<i32> {
        (self.life != Life::Vacated).then(|| self.pid.as_raw_pid())
    }

    pub fn pipes(&self) -> impl Iterator<Item = (Stream, BorrowedFd<'_>)> {
        self.pipes.iter().map(|(stream, pipe)| (*stream, pipe.as_fd()))
    }

    /// When it needs attention even if nothing happens.
    pub fn next_look(&self) -> Option<Instant> {
        match &self.stop {
            Some(Stop::Underway(stopping)) => Some(stopping.next_look()),
            _ => self.lingers_until.or((self.life == Life::Exited).then(|| Instant::now() + GROUP_CHECK)),
        }
    }

    /// Reads once from a pipe that is known to be readable, and returns the count.
    pub fn relay(&mut self, stream: Stream, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<usize> {
        let Some((_, pipe)) = self.pipes.iter().find(|(open, _)| *open == stream) else { return Ok(0) };
        let count = match rustix::io::read(pipe, &mut *buffer) {
            Err(Errno::AGAIN) => return Ok(0),
            // This is how a terminal ends on Linux.
            Err(Errno::IO) => 0,
            count => count?,
        };
        if count == 0 {
            self.pipes.retain(|(open, _)| *open != stream);
            self.inlet.take_if(|_| self.pipes.is_empty());
        } else {
            outbox.push(self.id, Report::Output(stream, Bytes::copy_from_slice(&buffer[..count])))?;
        }
        Ok(count)
    }

    /// Relays what the pipes hold now. To read until they are empty would never end under a flood.
    pub fn drain(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        let held = |(stream, pipe)| (stream, rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize);
        for (stream, mut left) in self.pipes().map(held).collect::<Vec<_>>() {
            while left > 0 {
                left = left.saturating_sub(self.relay(stream, buffer, outbox)?.max(1));
            }
        }
        Ok(())
    }

    pub fn exited(&mut self, status: WaitStatus, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        self.life = Life::Exited;
        self.lingers_until = Some(Instant::now() + LINGER);
        self.drain(buffer, outbox)?;
        let exit = match status.terminating_signal() {
            Some(signal) => {
                let name = signal_hook::low_level::signal_name(signal);
                Exit::Signal(name.map_or_else(|| format!("signal {signal}"), String::from))
            }
            None => Exit::Code(status.exit_status().unwrap_or(-1)),
        };
        outbox.push(self.id, Report::Exited(exit))
    }

    /// Says once that a process lives on: in the group, or outside it with a pipe.
    pub fn report_survivors(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        let is_due = self.lingers_until.is_some_and(|until| until <= Instant::now());
        if !is_due || (self.life == Life::Vacated && !self.has_writer()?) {
            return Ok(());
        }
        self.lingers_until = None;
        self.drain(buffer, outbox)?;
        outbox.push(self.id, Report::Outlived)
    }

    /// A pipe that is not yet read to its end may have none.
    fn has_writer(&self) -> io::Result<bool> {
        let mut pipes: Vec<_> = self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut pipes, Some(&Timespec { tv_sec: 0, tv_nsec: 0 })))?;
        Ok(pipes.iter().any(|pipe| !pipe.revents().contains(PollFlags::HUP)))
    }

    pub fn tree(&self) -> Tree {
        Tree {
            sessions: self.session().into_iter().collect(),
            marks: Some(self.id..=self.id),
            children_of: None,
        }
    }

    pub fn stop(&mut self) {
        let tree = self.tree();
        self.stop.get_or_insert_with(|| Stop::Underway(Stopping::begin(tree)));
    }

    pub fn advance_stop(&mut self) {
        if let Some(Stop::Underway(stopping)) = &mut self.stop
            && let Some(survivors) = stopping.advance()
        {
            self.stop = Some(Stop::Over { survivors });
        }
    }

    pub fn is_gone(&mut self) -> bool {
        if self.life == Life::Exited && test_kill_process_group(self.pid) == Err(Errno::SRCH) {
            self.life = Life::Vacated;
        }
        match self.stop {
            Some(Stop::Underway(_)) => false,
            Some(Stop::Over { .. }) => true,
            None => self.life == Life::Vacated && self.pipes.is_empty(),
        }
    }

    pub fn finish(mut self, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        self.drain(buffer, outbox)?;
        let survivors = matches!(self.stop, Some(Stop::Over { survivors: true }));
        outbox.push(self.id, Report::Gone { survivors })
    }
}
