//! The guest: it starts commands, relays their output and is outlived by none of them.

mod child;
mod network;
mod servers;
mod spawn;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags};
use rustix::process::{Signal, WaitId, WaitIdOptions, WaitOptions, waitid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use tokio_util::codec::Decoder;

use self::child::Child;
use self::network::Network;
use crate::confine;
use crate::protocol::{Command, CommandId, Frames, GREETING, News, Report, Request, Stream, frame};
use crate::substrate::microvm;
use crate::tree::{Stopping, Tree};

/// The first argument that makes the binary a guest.
pub const GUEST_ARG: &str = "__guest";

/// Where commands inherit the guest's stderr, clear of the numbers that scripts pick.
const PRESENCE_FD: i32 = 40;
/// The most that one pipe is read in one round, so that a flood starves no other.
const CHUNK_BYTES: usize = 64 << 10;

/// Serves the Host on stdin and stdout until it says to stop, or dies.
pub fn guest_main() -> ExitCode {
    if let Err(error) = microvm::boot().and_then(|()| confine::enter()) {
        let _ = writeln!(io::stdout(), "{error}");
        return ExitCode::FAILURE;
    }
    let served = Guest::new().and_then(|mut guest| {
        let served = guest.serve();
        guest.everything().kill();
        served
    });
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

struct Guest {
    requests: File,
    unread: BytesMut,
    frames: Frames<Request>,
    outbox: Outbox,
    child_ended: UnixStream,
    terminated: UnixStream,
    children: BTreeMap<CommandId, Child>,
    network: Option<Network>,
    shutdown: Option<Stopping>,
}

#[derive(Clone, Copy)]
enum Source {
    Terminated,
    Requests,
    Output(CommandId, Stream),
    /// It has room for the input that waits.
    Inlet(CommandId),
    ChildEnded,
}

impl Guest {
    fn new() -> io::Result<Self> {
        // A signal to the Host's group must leave the guest alive to clean up. A group's leader gets an error.
        let _ = rustix::process::setsid();
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        std::env::set_current_dir("/")?;
        spawn::withhold_inherited_descriptors();
        let host = HostPipe(Arc::new(Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into())));
        Ok(Self {
            requests: io::stdin().as_fd().try_clone_to_owned()?.into(),
            unread: BytesMut::new(),
            frames: Frames::default(),
            outbox: Outbox { host, frames: Vec::new() },
            child_ended: readable_on(&[SIGCHLD])?,
            terminated: readable_on(&[SIGTERM, SIGINT, SIGHUP])?,
            children: BTreeMap::new(),
            network: None,
            shutdown: None,
        })
    }

    fn serve(&mut self) -> io::Result<()> {
        // The launcher's lock comes as stderr. Held by every command, it tells recovery whether any is alive.
        let presence = rustix::io::fcntl_dupfd_cloexec(io::stderr(), PRESENCE_FD)?;
        rustix::io::fcntl_setfd(&presence, FdFlags::empty())?;
        self.outbox.host.write(GREETING.as_bytes())?;

        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            // Requests come last: one may empty a pipe that was found readable, and reading that would block.
            for source in self.wait()? {
                match source {
                    Source::Terminated => return Ok(()),
                    Source::Requests => match self.requests.read(&mut buffer)? {
                        0 => return Ok(()),
                        count => self.take_requests(&buffer[..count])?,
                    },
                    Source::Output(id, stream) => {
                        if let Some(child) = self.children.get_mut(&id) {
                            child.relay(stream, &mut buffer, &mut self.outbox)?;
                        }
                    }
                    Source::Inlet(id) => self.children.get_mut(&id).into_iter().for_each(Child::feed),
                    Source::ChildEnded => drop(self.child_ended.read(&mut buffer)?),
                }
            }
            let over = self.shutdown.as_mut().is_some_and(|shutdown| shutdown.advance().is_some());
            self.settle(&mut buffer)?;
            self.outbox.flush()?;
            if over {
                return Ok(());
            }
        }
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut sources: Vec<(Source, BorrowedFd)> = vec![
            (Source::Terminated, self.terminated.as_fd()),
            (Source::ChildEnded, self.child_ended.as_fd()),
        ];
        for (&id, child) in &self.children {
            sources.extend(child.pipes().map(|(stream, pipe)| (Source::Output(id, stream), pipe)));
            sources.extend(child.inlet().map(|inlet| (Source::Inlet(id), inlet)));
        }
        sources.push((Source::Requests, self.requests.as_fd()));
        let looks = self.children.values().filter_map(Child::next_look);
        let next_look = looks.chain(self.shutdown.as_ref().map(Stopping::next_look)).min();
        let timeout = next_look.and_then(|at| Timespec::try_from(at.duration_since(Instant::now())).ok());

        let event = |source| if let Source::Inlet(_) = source { PollFlags::OUT } else { PollFlags::IN };
        let mut fds: Vec<_> = sources.iter().map(|(source, fd)| PollFd::new(fd, event(*source))).collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
        let ready = sources.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|((source, _), _)| *source).collect())
    }

    fn take_requests(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unread.extend_from_slice(bytes);
        while let Some(request) = self.frames.decode(&mut self.unread)? {
            match request {
                Request::Proxy => self.network = Some(Network::start(self.outbox.host.clone())?),
                Request::Mirror(servers) => self.network.iter_mut().for_each(|it| it.mirror(&servers)),
                Request::Tunnel(id, packet) => {
                    if let Some(network) = &self.network {
                        network.receive(id, packet);
                    }
                }
                Request::Input(id, bytes) => {
                    self.children.get_mut(&id).into_iter().for_each(|it| it.queue_input(&bytes))
                }
                Request::Interrupt(id) => self.children.get(&id).into_iter().for_each(Child::interrupt),
                Request::Check { id, pause } => self.check(id, pause)?,
                Request::Resume => drop(self.everything().signal(&[Signal::CONT])),
                Request::FindServers(id) => {
                    if let Some(child) = self.children.get(&id) {
                        self.outbox.push(id, Report::Servers(servers::of(&child.tree().pids())))?;
                    }
                }
                Request::Start(id, command) => self.start(id, command, false)?,
                Request::Serve(id, command) => self.start(id, command, true)?,
                Request::Stop(id) => self.children.get_mut(&id).into_iter().for_each(Child::stop),
                Request::Shutdown => self.shutdown = Some(Stopping::begin(self.everything())),
            }
        }
        Ok(())
    }

    fn start(&mut self, id: CommandId, mut command: Command, has_stdin: bool) -> io::Result<()> {
        confine::fit_to_image(&mut command);
        if let Some(network) = &self.network {
            network.announce(&mut command.env);
        }
        match Child::start(id, &command, has_stdin) {
            Ok(child) => {
                let pid = child.pid().as_raw_pid();
                self.children.insert(id, child);
                self.outbox.push(id, Report::Started { pid })
            }
            Err(error) => self.outbox.push(id, Report::Refused(error.to_string())),
        }
    }

    fn check(&mut self, id: CommandId, pause: bool) -> io::Result<()> {
        if pause {
            self.everything().pause();
        }
        if let Some(child) = self.children.get_mut(&id) {
            child.drain(&mut vec![0; CHUNK_BYTES], &mut self.outbox)?;
        }
        let work = self.everything().cpu_time();
        self.outbox.push(id, Report::Checked { work })
    }

    /// Reaps the dead, orphans included, and forgets the commands of which nothing is left.
    fn settle(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.children.values_mut().for_each(Child::advance_stop);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(child) = self.children.values_mut().find(|child| child.is_running_as(pid)) {
                if let Some(hits) = microvm::hits() {
                    self.outbox.frames.extend(frame(&News::Hits(hits))?);
                }
                child.exited(status, buffer, &mut self.outbox)?;
            }
        }
        for (_, child) in self.children.extract_if(.., |_, child| child.is_gone()) {
            child.finish(buffer, &mut self.outbox)?;
        }
        self.children.values_mut().try_for_each(|child| child.report_survivors(buffer, &mut self.outbox))
    }

    fn everything(&self) -> Tree {
        let any_child =
            waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
        let childless = matches!(any_child, Err(Errno::CHILD));
        Tree {
            sessions: self.children.values().filter_map(Child::session).collect(),
            children_of: (!childless).then(|| rustix::process::getpid().as_raw_pid()),
            marks: None,
        }
    }
}

/// A socket that becomes readable when any of the signals arrives.
fn readable_on(signals: &[i32]) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    for &signal in signals {
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}

/// Shared with the tunnels' thread, so it takes only whole frames.
#[derive(Clone)]
struct HostPipe(Arc<Mutex<File>>);

impl HostPipe {
    fn write(&self, frames: &[u8]) -> io::Result<()> {
        if frames.is_empty() { Ok(()) } else { self.0.lock().write_all(frames) }
    }
}

/// Gathers a round's reports into one write. That write blocks, so a slow Host slows a flood.
struct Outbox {
    host: HostPipe,
    frames: Vec<u8>,
}

impl Outbox {
    fn push(&mut self, id: CommandId, report: Report) -> io::Result<()> {
        self.frames.extend(frame(&News::Command(id, report))?);
        if self.frames.len() < CHUNK_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.host.write(&self.frames)?;
        self.frames.clear();
        Ok(())
    }
}
