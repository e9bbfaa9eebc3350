//! The files as a command sees them. Every path is opened through no symlink, since an earlier guest's job may
//! be running.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};

use super::Plan;
use super::linux::checked;
use crate::paths::{make_folders, open_folder, open_real};
use crate::policy::Layer;
use crate::substrate::microvm::Machine;

pub(super) const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const SEALED: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub(super) fn build(plan: &Plan) -> io::Result<()> {
    let root = Path::new("/");
    mount::mount_change(root, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    std::env::set_current_dir(root)?;

    // What will be put back is copied first, while it is in view and as writable as it ever was.
    let devices = DEVICES.into_iter().chain(plan.machine.as_ref().and_then(Machine::device)).map(Path::new);
    let devices: Vec<_> = devices.map(|path| (path, copy(path))).collect();
    let mut layers = Vec::new();
    for (path, layer) in plan.layers.iter().map(|(path, layer)| (Path::new(path), layer)) {
        let source = match layer {
            Layer::Read | Layer::Write => Some(path),
            Layer::Temp(own) => Some(Path::new(own)),
            Layer::Guard | Layer::Hidden | Layer::Substitute(_) => None,
        };
        layers.push((path, layer, source.map(copy)));
    }
    // A mount point cannot be renamed, even if the mount is covered later. Being covered, these do not split
    // the workspace into file systems that a rename could not cross.
    for pin in plan.pins.iter().map(Path::new) {
        unless_gone(pin, copy(pin).and_then(|tree| attach(&tree, pin)))?;
    }
    let all_writable = layers.extract_if(.., |(path, ..)| *path == root).count() > 0;
    restrict(&place(root)?, if all_writable { INERT } else { SEALED })?;
    unless_gone("/sys".as_ref(), place("/sys".as_ref()).and_then(|sys| restrict(&sys, SEALED)))?;

    // Root needs no capability to write in /proc/sys.
    attach(&fresh("proc", &[], SEALED)?, "/proc".as_ref())?;
    let dev = make_dev(devices)?;
    let mut covers = Vec::new();
    for (number, (path, layer, source)) in layers.into_iter().enumerate() {
        let laid = || match (layer, source) {
            (_, Some(source)) => {
                let tree = source?;
                restrict(&tree, if *layer == Layer::Read { SEALED } else { INERT })?;
                make_mount_point(&tree, path)?;
                attach(&tree, path)
            }
            (Layer::Hidden, None) => {
                let cover = fresh("tmpfs", &[("mode", "0311")], INERT)?;
                attach(&cover, path).map(|()| covers.push(cover))
            }
            (Layer::Substitute(text), None) => {
                let stand_in = format!("/dev/.hidden/{number}");
                fs::write(&stand_in, text)?;
                bind_sealed(stand_in.as_ref(), path)
            }
            (_, None) => bind_sealed(path, path),
        };
        unless_gone(path, laid())?;
    }
    covers
        .iter()
        .chain([&dev])
        .try_for_each(|tree| set_attributes(tree, MountAttrFlags::MOUNT_ATTR_RDONLY, 0))
}

fn make_dev(devices: Vec<(&Path, io::Result<OwnedFd>)>) -> io::Result<OwnedFd> {
    let dev = fresh("tmpfs", &[("mode", "0755")], INERT)?;
    attach(&dev, "/dev".as_ref())?;
    for (path, device) in devices {
        let bound = device.and_then(|device| {
            // A device can be written on a read-only mount, but its mode cannot be changed.
            restrict(&device, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
            make_mount_point(&device, path)?;
            attach(&device, path)
        });
        unless_gone(path, bound)?;
    }
    ["/dev/pts", "/dev/.hidden"].iter().try_for_each(fs::create_dir)?;
    let terminals =
        fresh("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], MountAttrFlags::MOUNT_ATTR_NOSUID)?;
    attach(&terminals, "/dev/pts".as_ref())?;
    DEVICE_LINKS.iter().try_for_each(|(link, target)| symlink(target, link))?;
    Ok(dev)
}

/// What has been deleted since the plan was made needs no mount.
fn unless_gone(path: &Path, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(io::Error::other(format!("{}: {error}", path.display())))
        }
        _ => Ok(()),
    }
}

/// The last name may be a symlink, which is then meant itself.
fn place(path: &Path) -> io::Result<OwnedFd> {
    Ok(open_real(path, OFlags::PATH | OFlags::NOFOLLOW)?.into())
}

pub(super) fn copy(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(mount::open_tree(
        place(path)?,
        "",
        flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE,
    )?)
}

pub(super) fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", place(path)?, "", flags)?)
}

fn bind_sealed(source: &Path, path: &Path) -> io::Result<()> {
    let tree = copy(source)?;
    restrict(&tree, SEALED)?;
    attach(&tree, path)
}

pub(super) fn fresh(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(name, value)| mount::fsconfig_set_string(&context, *name, *value))?;
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// It is missing only inside a folder that has been covered, so this never litters a real one.
pub(super) fn make_mount_point(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| place(path).is_err()) else {
        return Ok(());
    };
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
        return Ok(make_folders(path)?);
    }
    make_folders(parent)?;
    match rustix::fs::mknodat(open_folder(parent)?, name, FileType::RegularFile, Mode::RUSR, 0) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

pub(super) fn restrict(tree: &OwnedFd, attributes: MountAttrFlags) -> io::Result<()> {
    set_attributes(tree, attributes, libc::AT_RECURSIVE)
}

fn set_attributes(tree: &OwnedFd, attributes: MountAttrFlags, flags: i32) -> io::Result<()> {
    // `struct mount_attr`: to set, to clear, propagation, user namespace.
    let change: [u64; 4] = [attributes.bits().into(), 0, 0, 0];
    let (tree, flags) = (tree.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    // SAFETY: the path and the structure outlive the call, and the size is the structure's.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &change, size_of_val(&change))
    })
    .map(drop)
}
