//! The first process of the sandbox that holds a machine. It starts virtiofsd and qemu, and ends with either of
//! them or with the Host. The kernel then kills the rest.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};

use super::image::{INITRAMFS, KERNEL};
use super::{Machine, VARIABLE, init, qemu};
use crate::GUEST_ARG;
use crate::confine::{CONFINED, Plan, export};

const MAX_CONSOLE_BYTES: usize = 1024;

/// Its error ends with what the machine said.
pub(crate) fn run(plan: &Plan, machine: &Machine) -> io::Result<Infallible> {
    // The sandbox hides the State Root.
    let boot = [File::open(machine.image.file(KERNEL))?, File::open(machine.image.file(INITRAMFS))?];
    export::prepare(plan)?;
    fs::write(format!("{}{}", export::ROOT, init::SETTINGS), machine.settings.encode()?)?;
    // virtiofsd holds a descriptor for each file in use.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    // The network namespace is this machine's own, so the name is too.
    let address = SocketAddr::from_abstract_name("files")?;
    let (listener, files) = (UnixListener::bind_addr(&address)?, UnixStream::connect_addr(&address)?);
    let (console, console_end) = io::pipe()?;

    export::restrict_for_server(plan)?;
    inherit(&listener)?;
    let mut server = qemu::file_server(&machine.image, export::ROOT, listener.as_raw_fd());
    server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(console_end.try_clone()?);
    let server = start(server)?;
    drop(listener);

    export::restrict(plan)?;
    inherit(&files)?;
    boot.iter().try_for_each(inherit)?;
    let [kernel, initramfs] =
        boot.each_ref().map(|file| PathBuf::from(format!("/dev/fd/{}", file.as_raw_fd())));
    let last_words = format!("{VARIABLE}=1 -- {GUEST_ARG}");
    let mut qemu = qemu::machine(&machine.image, [&kernel, &initramfs], machine.memory_mb(), &last_words);
    qemu::connect(&mut qemu, files.as_raw_fd());
    qemu.stderr(console_end);
    io::stdout().write_all(CONFINED.as_bytes())?;
    let qemu = start(qemu)?;

    let said = watch([server, qemu], console)?;
    Err(io::Error::other(format!("the microVM ended; try `rutter vm build`. It said: {said}")))
}

fn inherit(descriptor: &impl AsFd) -> io::Result<()> {
    Ok(fcntl_setfd(descriptor, FdFlags::empty())?)
}

fn start(mut command: Command) -> io::Result<Pid> {
    let child = command.spawn().map_err(|error| {
        let program = command.get_program().display();
        io::Error::other(format!(
            "cannot start {program}: {error}; it must not be in a hidden or temp folder"
        ))
    })?;
    Ok(Pid::from_child(&child))
}

/// Waits for the end, and returns the start of the console's text.
fn watch(programs: [Pid; 2], mut console: PipeReader) -> io::Result<String> {
    let [server, qemu] = programs.map(|pid| pidfd_open(pid, PidfdFlags::empty()));
    let (server, qemu, host) = (server?, qemu?, io::stdin());
    let (mut said, mut buffer) = (Vec::new(), [0; MAX_CONSOLE_BYTES]);
    loop {
        let mut sources = [
            PollFd::new(&console, PollFlags::IN),
            PollFd::new(&server, PollFlags::IN),
            PollFd::new(&qemu, PollFlags::IN),
            // Only its closing counts: the bytes are qemu's.
            PollFd::new(&host, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
        let has_text = sources[0].revents().contains(PollFlags::IN);
        let host_is_gone = !sources[3].revents().is_empty();
        if host_is_gone || !has_text {
            return Ok(String::from_utf8_lossy(&said).into());
        }
        let count = console.read(&mut buffer)?;
        said.extend(&buffer[..count]);
        said.truncate(MAX_CONSOLE_BYTES);
    }
}
