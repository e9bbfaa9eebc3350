//! One command in the guest, from its start until nothing is left of it.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::io::Errno;
use rustix::process::{Pid, WaitStatus, test_kill_process_group};

use super::Outbox;
use super::spawn::{SpawnError, spawn};
use crate::protocol::{Command, CommandId, Exit, Report, Stream};
use crate::tree::{Stopping, Tree, with_mark};

/// How often to ask after a group that outlives its leader. Not every system tells when it ends.
const GROUP_CHECK: Duration = Duration::from_secs(1);

pub struct Child {
    id: CommandId,
    pid: Pid,
    life: Life,
    /// Those not yet at their end.
    pipes: Vec<(Stream, PipeReader)>,
    stop: Option<Stop>,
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
    pub fn start(id: CommandId, command: &Command) -> Result<Self, SpawnError> {
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let pid = with_mark(id, || spawn(command, stdout_end.as_fd(), stderr_end.as_fd()))?;
        let pipes = vec![(Stream::Stdout, stdout), (Stream::Stderr, stderr)];
        Ok(Self { id, pid, life: Life::Running, pipes, stop: None })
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
            _ => (self.life == Life::Exited).then(|| Instant::now() + GROUP_CHECK),
        }
    }

    /// Reads once from a pipe that is known to be readable, and returns the count.
    pub fn relay(&mut self, stream: Stream, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<usize> {
        let Some((_, pipe)) = self.pipes.iter_mut().find(|(open, _)| *open == stream) else { return Ok(0) };
        let count = pipe.read(buffer)?;
        if count == 0 {
            self.pipes.retain(|(open, _)| *open != stream);
        } else {
            outbox.push(self.id, Report::Output(stream, Bytes::copy_from_slice(&buffer[..count])))?;
        }
        Ok(count)
    }

    /// Relays what the pipes hold now. To read until they are empty would never end under a flood.
    fn drain(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        let held = |(stream, pipe)| Ok((stream, rustix::io::ioctl_fionread(pipe)? as usize));
        for (stream, mut left) in self.pipes().map(held).collect::<io::Result<Vec<_>>>()? {
            while left > 0 {
                left = left.saturating_sub(self.relay(stream, buffer, outbox)?.max(1));
            }
        }
        Ok(())
    }

    pub fn exited(&mut self, status: WaitStatus, buffer: &mut [u8], outbox: &mut Outbox) -> io::Result<()> {
        self.life = Life::Exited;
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

    pub fn stop(&mut self) {
        let sessions = self.session().into_iter().collect();
        let tree = Tree { sessions, marks: Some(self.id..=self.id), children_of: None };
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
