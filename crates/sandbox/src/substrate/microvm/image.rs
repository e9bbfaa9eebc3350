//! What `rutter vm build` leaves in the State Root.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::VmError;

pub(super) const KERNEL: &str = "kernel";
pub(super) const INITRAMFS: &str = "initramfs";
/// Symlinks to the programs that the image was tried with.
pub(super) const QEMU: &str = "qemu";
pub(super) const VIRTIOFSD: &str = "virtiofsd";
/// These two are facts, which are true if the file exists.
pub(super) const BOOTS_ON_KVM: &str = "boots-on-kvm";
pub(super) const LEGACY_VIRTIOFSD: &str = "legacy-virtiofsd";

pub(crate) const KVM_DEVICE: &str = "/dev/kvm";
pub(super) const GET_QEMU: &str = "install qemu (`apt install qemu-system-x86`)";
pub(super) const GET_VIRTIOFSD: &str =
    "install virtiofsd (`apt install virtiofsd`; on Debian 12 it comes with qemu-system-x86)";

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    pub(super) folder: OsString,
    pub(super) qemu: OsString,
    pub(super) virtiofsd: OsString,
    /// It is the one that came with qemu before version 8, which takes other options.
    pub(super) legacy_virtiofsd: bool,
    pub kvm: bool,
}

impl Image {
    pub(super) fn folder_in(state_root: &Path) -> PathBuf {
        state_root.join("vm")
    }

    pub(super) fn load(folder: &Path) -> io::Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            return Err(VmError::Unsupported.into());
        }
        let has = |name| folder.join(name).is_file();
        if !(has(KERNEL) && has(INITRAMFS)) {
            return Err(io::Error::other(
                "the microVM has no guest image; install qemu and virtiofsd, and run `rutter vm build`",
            ));
        }
        let program = |name, fix| match fs::read_link(folder.join(name)) {
            Ok(path) if has(name) => Ok(path.into()),
            _ => Err(io::Error::other(format!("{name} is missing; {fix}, and run `rutter vm build`"))),
        };
        Ok(Self {
            folder: folder.into(),
            qemu: program(QEMU, GET_QEMU)?,
            virtiofsd: program(VIRTIOFSD, GET_VIRTIOFSD)?,
            legacy_virtiofsd: has(LEGACY_VIRTIOFSD),
            kvm: has(BOOTS_ON_KVM) && kvm_is_open(),
        })
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        Path::new(&self.folder).join(name)
    }
}

pub(super) fn kvm_is_open() -> bool {
    access(KVM_DEVICE, Access::READ_OK | Access::WRITE_OK).is_ok()
}
