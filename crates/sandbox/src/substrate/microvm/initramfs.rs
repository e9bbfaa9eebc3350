//! The machine's first file system: just enough to mount the real one.

use std::io::{self, Write};

/// In the order that they load. A kernel may have any of them built in.
pub(super) const MODULES: [&str; 6] =
    ["virtio_ring", "virtio", "virtio_mmio", "virtio_console", "fuse", "virtiofs"];

/// Kernels differ on which of the first two modules needs the other, hence the second attempt. With `TRIAL` on
/// the kernel's command line, it prints that variable's value and ends.
const INIT: &str = "#!/busybox sh
set -e
for module in MODULES; do
  [ ! -e /modules/$module.ko ] || /busybox insmod /modules/$module.ko 2>&- || later=\"$later $module\"
done
for module in $later; do /busybox insmod /modules/$module.ko; done
[ -z \"$TRIAL\" ] || exec /busybox echo $TRIAL
/busybox mount -t virtiofs root /root
exec /busybox switch_root /root /dev/rutter \"$@\"
";

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

pub(super) fn pack(busybox: &[u8], modules: &[(&str, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut archive = Vec::new();
    append(&mut archive, "root", FOLDER, &[])?;
    append(&mut archive, "modules", FOLDER, &[])?;
    append(&mut archive, "busybox", PROGRAM, busybox)?;
    append(&mut archive, "init", PROGRAM, INIT.replace("MODULES", &MODULES.join(" ")).as_bytes())?;
    for (name, module) in modules {
        append(&mut archive, &format!("modules/{name}.ko"), PROGRAM, module)?;
    }
    append(&mut archive, "TRAILER!!!", 0, &[])?;
    Ok(archive)
}

/// An entry in cpio's "newc" format.
fn append(archive: &mut Vec<u8>, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let size = |bytes: usize| u32::try_from(bytes).map_err(io::Error::other);
    write!(archive, "070701")?;
    // Inode, mode, owner, group, links, time, size, four device numbers, the name's size, checksum.
    for field in [0, mode, 0, 0, 1, 0, size(content.len())?, 0, 0, 0, 0, size(name.len() + 1)?, 0] {
        write!(archive, "{field:08x}")?;
    }
    for part in [format!("{name}\0").as_bytes(), content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
    Ok(())
}
