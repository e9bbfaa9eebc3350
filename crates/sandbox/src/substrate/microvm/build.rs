//! Builds the guest image, and finds out by booting it whether KVM works.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rutter_core::text::one_line;

use super::image::{self, GET_QEMU, GET_VIRTIOFSD, Image};
use super::parts::{self, Kernel};
use super::{VmError, VmSources, initramfs, qemu};

/// A boot on KVM that takes longer than this is no better than an emulated one.
const KVM_PATIENCE: Duration = Duration::from_secs(5);
const EMULATED_PATIENCE: Duration = Duration::from_secs(60);
const TRIAL_MEMORY_MB: u64 = 256;
const BOOTED: &str = "rutter-booted";
const VIRTIOFSD_FOLDERS: [&str; 3] = ["/usr/libexec", "/usr/lib/qemu", "/usr/lib"];

/// It blocks, and tells `progress` of each step. An earlier image stays until the new one has booted.
pub fn build_vm(state_root: &Path, sources: VmSources, progress: &dyn Fn(&str)) -> Result<PathBuf, VmError> {
    if !cfg!(target_arch = "x86_64") {
        return Err(VmError::Unsupported);
    }
    let (done, draft) = (Image::folder_in(state_root), state_root.join("vm.draft"));
    DirBuilder::new().recursive(true).mode(0o700).create(state_root)?;
    let turn = File::create(state_root.join("vm.lock"))?;
    turn.lock()?;
    let _ = fs::remove_dir_all(&draft);
    fs::create_dir(&draft)?;
    let built = assemble(&draft, sources, progress).and_then(|()| {
        let _ = fs::remove_dir_all(&done);
        Ok(fs::rename(&draft, &done)?)
    });
    let _ = fs::remove_dir_all(&draft);
    built.map(|()| done)
}

fn assemble(draft: &Path, sources: VmSources, progress: &dyn Fn(&str)) -> Result<(), VmError> {
    let qemu = parts::program(sources.qemu, "qemu-system-x86_64", &[], GET_QEMU)?;
    let virtiofsd = parts::program(sources.virtiofsd, "virtiofsd", &VIRTIOFSD_FOLDERS, GET_VIRTIOFSD)?;
    progress(&format!("Using {} and {}", qemu.display(), virtiofsd.display()));
    symlink(&qemu, draft.join(image::QEMU))?;
    symlink(&virtiofsd, draft.join(image::VIRTIOFSD))?;
    if is_legacy(&virtiofsd)? {
        File::create(draft.join(image::LEGACY_VIRTIOFSD))?;
    }

    let downloads = draft.join("downloads");
    let kernel = match sources.kernel.zip(sources.modules) {
        Some((file, modules)) => Kernel::read(&file, &modules)?,
        None => Kernel::find(&downloads, progress)?,
    };
    let busybox = parts::busybox(sources.busybox, &downloads, progress)?;
    progress(&format!("Packing {}", kernel.name));
    fs::write(draft.join(image::KERNEL), &kernel.image)?;
    fs::write(draft.join(image::INITRAMFS), initramfs::pack(&busybox, &kernel.modules)?)?;
    let _ = fs::remove_dir_all(downloads);

    let mut image = Image::load(draft)?;
    if sources.emulate {
        progress("Leaving KVM out");
    } else if image::kvm_is_open() {
        progress("Booting it on KVM");
        image.kvm = true;
        match try_boot(&image, KVM_PATIENCE) {
            Ok(()) => return Ok(fs::write(draft.join(image::BOOTS_ON_KVM), "")?),
            Err(error) => progress(&format!("KVM does not work here: {error}")),
        }
        image.kvm = false;
    } else {
        progress("KVM cannot be opened; if /dev/kvm exists, join its group and build again");
    }
    progress("Booting it emulated, which is how it will run");
    try_boot(&image, EMULATED_PATIENCE).map_err(VmError::Boot)
}

fn is_legacy(virtiofsd: &Path) -> Result<bool, VmError> {
    let failed = |said| VmError::Failed(virtiofsd.into(), said);
    let help = Command::new(virtiofsd).arg("--help").stdin(Stdio::null()).output();
    let help = help.map_err(|error| failed(error.to_string()))?;
    let said = String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).into_owned();
    if said.contains("--allow-mmap") {
        Ok(false)
    } else if said.contains("--shared-dir") {
        Err(VmError::Missing("virtiofsd 1.10 or later".into(), GET_VIRTIOFSD))
    } else if said.contains("-o source") || said.contains("setgroups") {
        // Outside the sandbox, an ordinary user gets only its complaint about their groups.
        Ok(true)
    } else {
        Err(failed(one_line(&said, 300)))
    }
}

fn try_boot(image: &Image, patience: Duration) -> io::Result<()> {
    let [kernel, initramfs, console] =
        [image::KERNEL, image::INITRAMFS, "console"].map(|name| image.file(name));
    let mut qemu = qemu::machine(image, [&kernel, &initramfs], TRIAL_MEMORY_MB, &format!("TRIAL={BOOTED}"));
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&console)?).spawn()?;
    let began = Instant::now();
    while qemu.try_wait()?.is_none() && began.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(20));
    }
    qemu.kill()?;
    qemu.wait()?;
    let said = String::from_utf8_lossy(&fs::read(&console)?).into_owned();
    fs::remove_file(console)?;
    match said.trim() {
        said if said.lines().any(|line| line.trim() == BOOTED) => Ok(()),
        "" => Err(io::Error::other(format!("it said nothing within {} s", patience.as_secs()))),
        said => Err(io::Error::other(one_line(said, 300))),
    }
}
