//! Finds what an image is made from. With apt at hand, it downloads a kernel or busybox, and installs nothing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rutter_core::text::one_line;

use super::VmError;
use super::initramfs::MODULES;

const KERNEL_PACKAGES: &str = "linux-image-cloud-amd64";
const GET_KERNEL: &str = "name a kernel with virtiofs and virtio-mmio, using --kernel FILE --modules FOLDER";
const GET_BUSYBOX: &str = "install busybox-static, or name one with --busybox";
/// Where a kernel's modules keep those that the machine needs.
const MODULE_FOLDERS: [&str; 3] = ["kernel/drivers/virtio", "kernel/drivers/char", "kernel/fs/fuse"];
/// A module's extension, and the program that unpacks it.
const PACKINGS: [(&str, Option<&str>); 4] =
    [("ko", None), ("ko.xz", Some("xz")), ("ko.zst", Some("zstd")), ("ko.gz", Some("gzip"))];

pub(super) struct Kernel {
    pub name: String,
    pub image: Vec<u8>,
    pub modules: Vec<(&'static str, Vec<u8>)>,
}

impl Kernel {
    pub fn read(file: &Path, modules: &Path) -> Result<Self, VmError> {
        let image = read(file)?;
        let built_in = String::from_utf8_lossy(&read(&modules.join("modules.builtin"))?).into_owned();
        let wanted = MODULES.into_iter().filter(|name| !built_in.contains(&format!("/{name}.ko")));
        Ok(Self {
            modules: wanted.map(|name| Ok((name, module(modules, name)?))).collect::<Result<_, VmError>>()?,
            name: file.file_name().unwrap_or_default().display().to_string(),
            image,
        })
    }

    /// One of this machine's if that will do, or else Debian's cloud kernel.
    pub fn find(downloads: &Path, progress: &dyn Fn(&str)) -> Result<Self, VmError> {
        if let Some(installed) = Self::under(Path::new("/")) {
            return Ok(installed);
        }
        let missing = || VmError::Missing("a kernel that you can read".into(), GET_KERNEL);
        let needs = output(Command::new("apt-cache").env("LC_ALL", "C").args(["depends", KERNEL_PACKAGES]));
        let needs = String::from_utf8_lossy(&needs.unwrap_or_default()).into_owned();
        let mut packages = needs.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        download(
            packages.find(|name| name.starts_with("linux-image")).ok_or_else(missing)?,
            downloads,
            progress,
        )?;
        Self::under(downloads).ok_or_else(missing)
    }

    /// The newest that has all that is needed.
    fn under(root: &Path) -> Option<Self> {
        let folders = ["lib/modules", "usr/lib/modules"].map(|folder| root.join(folder).read_dir());
        let mut versions: Vec<_> = folders.into_iter().flatten().flatten().flatten().collect();
        versions.sort_by_key(|version| version.metadata().and_then(|found| found.modified()).ok());
        versions.iter().rev().find_map(|version| {
            let in_boot = root.join(format!("boot/vmlinuz-{}", version.file_name().display()));
            [in_boot, version.path().join("vmlinuz")]
                .iter()
                .find_map(|file| Self::read(file, &version.path()).ok())
        })
    }
}

fn module(modules: &Path, name: &str) -> Result<Vec<u8>, VmError> {
    for folder in MODULE_FOLDERS {
        for (extension, unpacker) in PACKINGS {
            let file = modules.join(folder).join(name).with_extension(extension);
            if file.is_file() {
                return unpacker
                    .map_or_else(|| read(&file), |it| output(Command::new(it).arg("-dc").arg(&file)));
            }
        }
    }
    Err(VmError::Missing(format!("the module {name} in {}", modules.display()), GET_KERNEL))
}

/// It runs before the machine has any library, so it must be static.
pub(super) fn busybox(
    named: Option<PathBuf>,
    downloads: &Path,
    progress: &dyn Fn(&str),
) -> Result<Vec<u8>, VmError> {
    let usable = |file: PathBuf| {
        let is_loader = |name: &[u8]| name == b"/ld-linux-x86" || name == b"/ld-musl-x86_";
        // A program names its loader near its start.
        fs::read(file).ok().filter(|program| !program.windows(13).take(4096).any(is_loader))
    };
    let missing = || VmError::Missing("a static busybox".into(), GET_BUSYBOX);
    if let Some(file) = named {
        return usable(file).ok_or_else(missing);
    }
    if let Some(installed) = search("busybox", &[]).find_map(usable) {
        return Ok(installed);
    }
    search("apt-get", &[]).next().ok_or_else(missing)?;
    download("busybox-static", downloads, progress)?;
    ["bin/busybox", "usr/bin/busybox"]
        .iter()
        .find_map(|file| usable(downloads.join(file)))
        .ok_or_else(missing)
}

pub(super) fn program(
    named: Option<PathBuf>,
    name: &str,
    folders: &[&str],
    fix: &'static str,
) -> Result<PathBuf, VmError> {
    match named {
        Some(file) => file.canonicalize().map_err(|error| VmError::Unreadable(file, error)),
        None => search(name, folders).next().ok_or_else(|| VmError::Missing(name.into(), fix)),
    }
}

/// In `PATH`, and then in `folders`.
fn search(name: &str, folders: &[&str]) -> impl Iterator<Item = PathBuf> {
    let mut all: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    all.extend(folders.iter().map(PathBuf::from));
    all.into_iter().map(move |folder| folder.join(name)).filter(|file| file.is_absolute() && file.is_file())
}

/// apt checks the package's signature, and needs no root for this.
fn download(package: &str, into: &Path, progress: &dyn Fn(&str)) -> Result<(), VmError> {
    progress(&format!("Downloading {package}"));
    let folder = into.join(package);
    fs::create_dir_all(&folder)?;
    output(Command::new("apt-get").args(["download", package]).current_dir(&folder))?;
    progress(&format!("Unpacking {package}"));
    for archive in folder.read_dir()? {
        output(Command::new("dpkg-deb").arg("-x").arg(archive?.path()).arg(into))?;
    }
    Ok(())
}

fn read(file: &Path) -> Result<Vec<u8>, VmError> {
    fs::read(file).map_err(|error| VmError::Unreadable(file.into(), error))
}

fn output(command: &mut Command) -> Result<Vec<u8>, VmError> {
    let said = match command.stdin(Stdio::null()).output() {
        Ok(ran) if ran.status.success() => return Ok(ran.stdout),
        Ok(ran) => one_line(&String::from_utf8_lossy(&ran.stderr), 300),
        Err(error) => error.to_string(),
    };
    Err(VmError::Failed(command.get_program().into(), said))
}
