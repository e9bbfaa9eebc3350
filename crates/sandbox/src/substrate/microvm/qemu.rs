//! The command lines of qemu and virtiofsd.

use std::os::fd::RawFd;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::image::Image;

/// The machine has no network device, and ends when its first process does.
const BOARD: &str = "-nodefaults -no-user-config -display none -no-reboot \
    -machine microvm,memory-backend=ram,rtc=on,pcie=off,usb=off -global virtio-mmio.force-legacy=false \
    -chardev file,id=console,path=/dev/stderr,append=on -serial chardev:console";
const KERNEL_OPTIONS: &str =
    "console=ttyS0 quiet loglevel=1 panic=-1 reboot=t no_timer_check cryptomgr.notests";
const MAX_CORES: usize = 8;

/// The console is its stderr. `last_words` end the kernel's command line.
pub(super) fn machine(image: &Image, boot: [&Path; 2], memory_mb: u64, last_words: &str) -> Command {
    let mut qemu = Command::new(&image.qemu);
    qemu.env_clear().args(BOARD.split_whitespace());
    qemu.args(["-m", &format!("{memory_mb}M")]);
    // virtiofsd reads and writes the machine's memory.
    qemu.args(["-object", &format!("memory-backend-memfd,id=ram,size={memory_mb}M,share=on")]);
    let clock = if image.kvm {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_CORES));
        qemu.args(["-accel", "kvm", "-cpu", "host", "-smp", &cores.to_string()]);
        String::new()
    } else {
        qemu.args(["-accel", "tcg,tb-size=128", "-cpu", "max"]);
        // An emulated kernel cannot measure its clock, and hangs trying.
        format!("tsc_early_khz={} tsc=reliable", clock_khz())
    };
    let [kernel, initramfs] = boot;
    qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs);
    qemu.args(["-append", &format!("{KERNEL_OPTIONS} {clock} {last_words}")]);
    qemu
}

/// Gives the machine its files through `files`, and qemu's stdin and stdout as a serial port.
pub(super) fn connect(qemu: &mut Command, files: RawFd) {
    qemu.args(["-chardev", &format!("socket,id=files,fd={files}")]);
    qemu.args(["-device", "vhost-user-fs-device,chardev=files,tag=root"]);
    qemu.args(["-chardev", "stdio,id=host,signal=off"]);
    qemu.args(["-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=host"]);
}

/// The machine may remember nothing of a file that is not open, because file tools change it from outside.
pub(super) fn file_server(image: &Image, root: &str, listener: RawFd) -> Command {
    let mut server = Command::new(&image.virtiofsd);
    server.env_clear().args([format!("--fd={listener}"), "--rlimit-nofile=0".into()]);
    if image.legacy_virtiofsd {
        // Its `cache=none` would forbid shared mappings, which linkers and SQLite need.
        server.args(["-o", "sandbox=chroot,cache=auto,timeout=0,no_readdirplus,log_level=err"]);
        server.args(["-o", &format!("source={root}")]);
    } else {
        server.args(["--sandbox=none", "--cache=never", "--allow-mmap", "--inode-file-handles=never"]);
        server.args(["--log-level=error", "--shared-dir", root]);
    }
    server
}

/// The rate of the processor's time stamp counter, which an emulated machine shares.
fn clock_khz() -> u128 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    let ticks = || 0_u64;
    // Of a few readings, the quickest is the one that was not interrupted.
    let reading = || {
        let readings = [(); 4].map(|()| (Instant::now(), ticks(), Instant::now()));
        readings.into_iter().min_by_key(|(before, _, after)| *after - *before).unwrap_or(readings[0])
    };
    let (began, first, _) = reading();
    std::thread::sleep(Duration::from_millis(10));
    let (ended, last, _) = reading();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - began).as_nanos().max(1)
}
