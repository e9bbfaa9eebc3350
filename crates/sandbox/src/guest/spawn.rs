//! Starting a program in a session of its own. The standard library can do that only with a slower `fork`.

use std::ffi::{CString, NulError, c_char, c_int, c_short};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::{env, fs, io, iter, ptr};

use rustix::fs::{Access, Mode, OFlags, access};
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::protocol::Command;

#[cfg(target_os = "linux")]
const NEW_SESSION: c_short = libc::POSIX_SPAWN_SETSID as c_short;
#[cfg(target_os = "macos")]
const NEW_SESSION: c_short = 0x400;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const STANDARD_SIGNALS: c_int = 32;
const TERMINAL_SIZE: Winsize = Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("{0} is not in PATH; install it, or add its folder to PATH")]
    NotInPath(String),
    #[error("cannot enter {0}: {1}")]
    Directory(PathBuf, io::Error),
    #[error("an argument or a variable holds a NUL character")]
    Nul(#[from] NulError),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Whatever was open in the shell that started the Host is none of a command's business.
pub fn withhold_inherited_descriptors() {
    let open = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for fd in open.filter_map(|entry| entry.file_name().to_str()?.parse::<c_int>().ok()).filter(|&fd| fd > 2)
    {
        // SAFETY: it only sets a flag, and fails harmlessly on a descriptor that is no longer open.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

pub fn spawn(
    command: &Command,
    stdin: Option<BorrowedFd>,
    stdout: BorrowedFd,
    stderr: BorrowedFd,
) -> Result<Pid, SpawnError> {
    let program = CString::new(find(command)?.into_os_string().into_vec())?;
    let arguments = iter::once(&command.program).chain(&command.arguments);
    let arguments: Vec<_> = arguments.map(|text| CString::new(text.as_str())).collect::<Result<_, _>>()?;
    let variables = command.env.0.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let variables: Vec<_> = variables.collect::<Result<_, _>>()?;

    // Nothing else in the guest uses its directory, so it can lend it. Staying would keep a mount busy.
    env::set_current_dir(&command.directory)
        .map_err(|error| SpawnError::Directory(command.directory.clone().into(), error))?;
    let pid = posix_spawn(&program, &arguments, &variables, stdin, stdout, stderr);
    let _ = env::set_current_dir("/");
    Ok(pid?)
}

/// Also returns the terminal's outer end, which never blocks. Taking a terminal portably needs a `fork`.
pub fn spawn_on_terminal(command: &Command) -> Result<(Pid, OwnedFd), SpawnError> {
    let (outer, inner) = open_terminal()?;
    let mut process = std::process::Command::new(find(command)?);
    process.arg0(&command.program).args(&command.arguments).current_dir(&command.directory);
    process.env_clear().envs(&command.env.0);
    process.stdin(inner.try_clone()?).stdout(inner.try_clone()?).stderr(inner);
    // SAFETY: the closure only makes system calls, which neither allocate nor lock, on a set that it fills first.
    unsafe {
        process.pre_exec(|| {
            // Ctrl-C must work, whatever the guest itself blocks or ignores.
            let mut none = MaybeUninit::uninit();
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
            for signal in 1..STANDARD_SIGNALS {
                libc::signal(signal, libc::SIG_DFL);
            }
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        });
    }
    Ok((Pid::from_child(&process.spawn()?), outer))
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let outer = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&outer, rustix::io::FdFlags::CLOEXEC)?;
    grantpt(&outer)?;
    unlockpt(&outer)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = rustix::fs::open(ptsname(&outer, Vec::new())?, flags, Mode::empty())?;
    tcsetwinsize(&inner, TERMINAL_SIZE)?;
    rustix::io::ioctl_fionbio(&outer, true)?;
    Ok((outer, inner))
}

/// Relative entries are passed over: they would let a workspace supply the program.
fn find(command: &Command) -> Result<PathBuf, SpawnError> {
    env::split_paths(command.env.get("PATH").unwrap_or(DEFAULT_PATH))
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(&command.program))
        .find(|path| access(path, Access::EXEC_OK).is_ok() && path.is_file())
        .ok_or_else(|| SpawnError::NotInPath(command.program.clone()))
}

fn posix_spawn(
    program: &CString,
    arguments: &[CString],
    variables: &[CString],
    stdin: Option<BorrowedFd>,
    stdout: BorrowedFd,
    stderr: BorrowedFd,
) -> io::Result<Pid> {
    let (argv, envp) = (pointers(arguments), pointers(variables));
    let flags = NEW_SESSION | (libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK) as c_short;
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut signals = MaybeUninit::uninit();
    let mut pid = 0;
    // SAFETY: each structure is initialised before its use, stays in place, and is destroyed once. The strings
    // and both null-terminated arrays outlive the call.
    unsafe {
        check(libc::posix_spawn_file_actions_init(actions))?;
        let spawned = check(libc::posix_spawnattr_init(attributes)).and_then(|()| {
            let spawned = (|| {
                let nothing = c"/dev/null".as_ptr();
                check(match stdin {
                    Some(stdin) => libc::posix_spawn_file_actions_adddup2(actions, stdin.as_raw_fd(), 0),
                    None => libc::posix_spawn_file_actions_addopen(actions, 0, nothing, libc::O_RDONLY, 0),
                })?;
                check(libc::posix_spawn_file_actions_adddup2(actions, stdout.as_raw_fd(), 1))?;
                check(libc::posix_spawn_file_actions_adddup2(actions, stderr.as_raw_fd(), 2))?;
                libc::sigemptyset(signals.as_mut_ptr());
                check(libc::posix_spawnattr_setsigmask(attributes, signals.as_ptr()))?;
                libc::sigfillset(signals.as_mut_ptr());
                check(libc::posix_spawnattr_setsigdefault(attributes, signals.as_ptr()))?;
                check(libc::posix_spawnattr_setflags(attributes, flags))?;
                check(libc::posix_spawn(
                    &mut pid,
                    program.as_ptr(),
                    actions,
                    attributes,
                    argv.as_ptr(),
                    envp.as_ptr(),
                ))
            })();
            libc::posix_spawnattr_destroy(attributes);
            spawned
        });
        libc::posix_spawn_file_actions_destroy(actions);
        spawned?;
    }
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("the system gave no process id"))
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}
