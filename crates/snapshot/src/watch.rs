//! Learns from the kernel which paths have changed. Where it cannot, every snapshot is a scan.

#[cfg(target_os = "linux")]
pub(crate) use linux::Watcher;
#[cfg(not(target_os = "linux"))]
pub(crate) use other::Watcher;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashMap};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use crate::tree::join;

    /// NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph and VirtualBox: others write to them unseen.
    const SHARED_FILE_SYSTEMS: [u32; 8] =
        [0x6969, 0x517B, 0xFF53_4D42, 0xFE53_4D42, 0x6573_5546, 0x0102_1997, 0x00C3_6400, 0x786F_4256];
    /// A writer that never rests must not hold up a snapshot.
    const MAX_EVENTS: usize = 20_000;

    pub(crate) struct Watcher {
        queue: OwnedFd,
        folders: HashMap<i32, Vec<u8>>,
    }

    impl Watcher {
        pub(crate) fn new(workspace: &Path) -> Option<Self> {
            if SHARED_FILE_SYSTEMS.contains(&(rustix::fs::statfs(workspace).ok()?.f_type as u32)) {
                return None;
            }
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { queue, folders: HashMap::new() })
        }

        /// False if the system has no watch left.
        pub(crate) fn add(&mut self, real: &Path, path: &[u8]) -> bool {
            let reading = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
            let flags = (WatchFlags::ALL_EVENTS - reading) | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            let added = inotify::add_watch(&self.queue, real, flags);
            if let Ok(watch) = added {
                self.folders.insert(watch, path.to_vec());
            }
            !matches!(added, Err(Errno::NOSPC | Errno::NOMEM))
        }

        /// The paths touched since the last call. `None`: only a scan can tell.
        pub(crate) fn drain(&mut self) -> Option<BTreeSet<Vec<u8>>> {
            let (mut buffer, mut touched) = ([MaybeUninit::uninit(); 8192], BTreeSet::new());
            let mut events = inotify::Reader::new(&self.queue, &mut buffer);
            for _ in 0..MAX_EVENTS {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(error) => return (error == Errno::AGAIN).then_some(touched),
                };
                if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    return None;
                }
                match (self.folders.get(&event.wd()), event.file_name().map(|name| name.to_bytes())) {
                    (_, Some(b".gitignore")) => return None,
                    (Some(folder), Some(name)) => _ = touched.insert(join(folder, name)),
                    // What happens to any other folder is reported by its parent.
                    (Some(folder), None) if folder.is_empty() => return None,
                    _ => {}
                }
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                }
            }
            None
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::collections::BTreeSet;
    use std::path::Path;

    pub(crate) enum Watcher {}

    impl Watcher {
        pub(crate) fn new(_: &Path) -> Option<Self> {
            None
        }

        pub(crate) fn add(&mut self, _: &Path, _: &[u8]) -> bool {
            match *self {}
        }

        pub(crate) fn drain(&mut self) -> Option<BTreeSet<Vec<u8>>> {
            match *self {}
        }
    }
}
