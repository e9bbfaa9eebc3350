//! A workspace reached one name at a time, so that no symlink is followed, even one that appears meanwhile.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rutter_core::Digest;

use crate::{Entry, Error, MAX_FILE_BYTES, Reason};

const PERMISSIONS: u32 = 0o7777;

pub(super) struct Disk(File);

/// A name in an open folder.
pub(super) struct Spot {
    folder: File,
    name: Vec<u8>,
}

fn open(folder: &File, name: &[u8], flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}

fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(PermissionsExt::from_mode(mode))
}

impl Disk {
    pub(super) fn open(workspace: &Path) -> Result<Self, Error> {
        if !workspace.canonicalize().is_ok_and(|real| real == workspace && real.is_dir()) {
            return Err(Error::at(workspace)(io::Error::other("the workspace is gone; put it back first")));
        }
        File::open(workspace).map(Self).map_err(Error::at(workspace))
    }

    pub(super) fn top(&self, name: &str) -> io::Result<Spot> {
        Ok(Spot { folder: self.0.try_clone()?, name: name.into() })
    }

    pub(super) fn shares_device_with(&self, spot: &Spot) -> io::Result<bool> {
        Ok(self.0.metadata()?.dev() == spot.folder.metadata()?.dev())
    }

    /// `None`: something on the way is not a folder. If it `makes` the missing ones, that is an error.
    pub(super) fn spot(&self, path: &[u8], makes: bool) -> io::Result<Option<Spot>> {
        let (mut folder, mut names) = (self.0.try_clone()?, path.split(|byte| *byte == b'/'));
        let name = names.next_back().unwrap_or_default().to_vec();
        for name in names {
            folder = match open(&folder, name, OFlags::DIRECTORY) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) if !makes => return Ok(None),
                Err(Errno::NOENT) => {
                    fs::mkdirat(&folder, name, Mode::RWXU | Mode::RWXG | Mode::RWXO)?;
                    open(&folder, name, OFlags::DIRECTORY)?
                }
                opened => opened?,
            };
        }
        Ok(Some(Spot { folder, name }))
    }
}

impl Spot {
    fn open(&self, flags: OFlags) -> Result<File, Errno> {
        open(&self.folder, &self.name, flags)
    }

    pub(super) fn look(&self) -> io::Result<Option<Entry>> {
        let found = match fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        #[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
        let mode = u32::from(found.st_mode) & PERMISSIONS;
        Ok(Some(match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => Entry::Folder { mode },
            FileType::Symlink => {
                Entry::Symlink { target: fs::readlinkat(&self.folder, &self.name, Vec::new())?.into_bytes() }
            }
            FileType::RegularFile if found.st_size as u64 > MAX_FILE_BYTES => {
                Entry::NotKept(Reason::TooLarge)
            }
            FileType::RegularFile => {
                let mut bytes = Vec::new();
                self.open(OFlags::RDONLY)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
                Entry::File { mode, content: Digest::of(&bytes) }
            }
            _ => Entry::NotKept(Reason::Special),
        }))
    }

    pub(super) fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let listed = fs::Dir::new(self.open(OFlags::DIRECTORY)?)?;
        let mut names =
            listed.map(|entry| Ok(entry?.file_name().to_bytes().to_vec())).collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name != b"." && name != b"..");
        Ok(names)
    }

    pub(super) fn is_writable(&self) -> bool {
        fs::accessat(&self.folder, ".", Access::WRITE_OK, AtFlags::empty()).is_ok()
    }

    /// It does nothing to what is not a folder.
    pub(super) fn set_folder_mode(&self, change: impl Fn(u32) -> u32) -> io::Result<()> {
        let folder = match self.open(OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            opened => opened?,
        };
        let mode = folder.metadata()?.mode() & PERMISSIONS;
        if change(mode) == mode { Ok(()) } else { set_mode(&folder, change(mode)) }
    }

    pub(super) fn sync_folder(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }

    pub(super) fn remove_if_empty(&self) -> io::Result<bool> {
        match fs::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::BUSY) => Ok(false),
            removed => Ok(removed.map(|()| true)?),
        }
    }

    /// It does nothing if nothing is here.
    pub(super) fn move_to(&self, free: &Self) -> io::Result<()> {
        match fs::renameat(&self.folder, &self.name, &free.folder, &free.name) {
            Err(Errno::NOENT) => Ok(()),
            moved => Ok(moved?),
        }
    }

    pub(super) fn set_aside(&self, suffix: &str) -> io::Result<()> {
        let mut free = [&self.name, suffix.as_bytes()].concat();
        while fs::statat(&self.folder, &free, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            free.push(b'+');
        }
        Ok(fs::renameat(&self.folder, &self.name, &self.folder, &free)?)
    }

    /// `staging` is the same on every try, so a crash leaves no litter.
    pub(super) fn write(&self, entry: &Entry, bytes: &[u8], staging: &str) -> io::Result<()> {
        let fill = |mut file: &File, mode| {
            file.write_all(bytes)?;
            file.set_len(bytes.len() as u64)?;
            set_mode(file, mode)?;
            file.sync_all()
        };
        fs::unlinkat(&self.folder, staging, AtFlags::empty()).ok();
        match entry {
            Entry::Folder { .. } => return Ok(fs::mkdirat(&self.folder, &self.name, Mode::RWXU)?),
            Entry::NotKept(_) | Entry::Moved(_) => return Err(io::Error::other("it was not kept")),
            Entry::Symlink { target } => fs::symlinkat(target, &self.folder, staging)?,
            Entry::File { mode, .. } => {
                let old = self.open(OFlags::RDONLY).ok().map(|old| old.metadata()).transpose()?;
                // Replacing it would part it from its other names.
                if old.as_ref().is_some_and(|old| old.nlink() > 1)
                    && let Ok(file) = self.open(OFlags::WRONLY)
                {
                    return fill(&file, *mode);
                }
                let file =
                    open(&self.folder, staging.as_bytes(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                if let Some(old) = old {
                    // Only root can always keep the owner.
                    std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
                }
                fill(&file, *mode)?;
            }
        }
        Ok(fs::renameat(&self.folder, staging, &self.folder, &self.name)?)
    }
}
