//! A guest with a kernel of its own.
//!
//! qemu and virtiofsd run inside a process sandbox, and the machine's root is that sandbox's view of the files.
//! So the policy is enforced outside the machine, and the image is only a kernel and the means to mount a root.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

std::cfg_select! {
    target_os = "linux" => {
        mod build;
        mod image;
        mod init;
        mod initramfs;
        mod machine;
        pub(crate) mod monitor;
        mod parts;
        mod qemu;

        pub use self::build::build_vm;
        pub(crate) use self::init::{boot, hits};
        pub(crate) use self::machine::{Machine, check, launch};

        /// Set for the first process of a machine.
        const VARIABLE: &str = "RUTTER_VM";
    }
    _ => {
        mod unsupported;

        pub use self::unsupported::build_vm;
        pub(crate) use self::unsupported::{boot, check, hits, launch};
    }
}

/// What an image is built from. `None` is to be found, or downloaded.
#[derive(Debug, Default)]
pub struct VmSources {
    pub kernel: Option<PathBuf>,
    pub modules: Option<PathBuf>,
    pub busybox: Option<PathBuf>,
    pub qemu: Option<PathBuf>,
    pub virtiofsd: Option<PathBuf>,
    /// KVM is not to be tried.
    pub emulate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum VmError {
    #[error("a microVM needs Linux on x86-64; use a container or the process sandbox")]
    Unsupported,
    #[error("cannot find {0}; {1}")]
    Missing(String, &'static str),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{program} failed: {1}", program = .0.display())]
    Failed(OsString, String),
    #[error("the image does not boot: {0}; try another kernel, with --kernel and --modules")]
    Boot(io::Error),
    #[error("cannot build the image: {0}")]
    System(#[from] io::Error),
}

impl From<VmError> for io::Error {
    fn from(error: VmError) -> Self {
        Self::other(error)
    }
}
