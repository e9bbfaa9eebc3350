//! The system calls that would lead around the namespaces, or that only widen the kernel's attack surface.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, c_int, c_long,
    sock_filter,
};

use super::linux::checked;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;
/// From here up, the numbers are x32's second names for the same calls.
const X32: u32 = 0x4000_0000;

/// Offsets in `struct seccomp_data`; of an argument, its lower half.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST: u32 = 16;
const SECOND: u32 = 24;

/// Programs fall back when these seem not to exist. A filter cannot see what clone3 or io_uring is asked for.
const ABSENT: [c_long; 9] = [
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];

/// Without `unix_sockets`, only a connected pair can be made: nothing else would keep one from the outside.
pub(super) fn install(unix_sockets: bool) -> io::Result<()> {
    let (denied, allowed) = (refuse(libc::EPERM), statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    let mut program = vec![load(ARCH), jump(BPF_JEQ, ARCHITECTURE, 1, 0), refuse(libc::ENOSYS)];
    program.extend([load(NUMBER), jump(BPF_JGE, X32, 0, 1), refuse(libc::ENOSYS)]);
    let mut on = |call: c_long, body: &[sock_filter]| {
        program.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        program.extend(body);
    };
    for call in ABSENT {
        on(call, &[refuse(libc::ENOSYS)]);
    }
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        on(call, &[load(FIRST), jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1), denied, allowed]);
    }
    // The guest is pid 1.
    on(libc::SYS_prlimit64, &[load(FIRST), jump(BPF_JEQ, 1, 0, 1), denied, allowed]);

    // Other families, such as vsock, are not held by a network namespace.
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
        .into_iter()
        .chain(unix_sockets.then_some(libc::AF_UNIX));
    let checks = families.flat_map(|family| [jump(BPF_JEQ, family as u32, 0, 1), allowed]);
    on(libc::SYS_socket, &[load(FIRST)].into_iter().chain(checks).chain([denied]).collect::<Vec<_>>());
    if !unix_sockets {
        // A datagram socket can send to any path, even as one of a pair.
        let [stream, packets] =
            [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(|kind| jump(BPF_JEQ, kind as u32, 0, 1));
        on(
            libc::SYS_socketpair,
            &[load(SECOND), statement(BPF_ALU | BPF_AND, 0xf), stream, allowed, packets, allowed, denied],
        );
    }
    program.push(allowed);
    apply(&mut program)
}

/// virtiofsd insists on leaving its groups, which an ordinary user's namespace cannot. The call seems to succeed.
pub(super) fn ignore_setgroups() -> io::Result<()> {
    let (is_it, allowed) = (jump(BPF_JEQ, libc::SYS_setgroups as u32, 0, 1), libc::SECCOMP_RET_ALLOW);
    apply(&mut [load(NUMBER), is_it, refuse(0), statement(BPF_RET, allowed)])
}

fn apply(program: &mut [sock_filter]) -> io::Result<()> {
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &filter) }).map(drop)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_ABS, offset)
}

fn refuse(errno: c_int) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Skips `if_so` instructions if the test holds, and `if_not` otherwise.
fn jump(test: u32, k: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { jt: if_so, jf: if_not, ..statement(BPF_JMP | test, k) }
}
