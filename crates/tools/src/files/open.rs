//! The one place where the file tools open a file. Its kind is judged on the descriptor, and no symlink is
//! followed, so the file is the one whose real path the policy judged.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rutter_core::Digest;
use rutter_sandbox::open_real;
use tokio_util::sync::CancellationToken;

use super::MAX_FILE_BYTES;
use super::error::FileError;

/// Enough of a file to tell text, images and other binaries apart.
const START_BYTES: usize = 64 << 10;

/// An open regular file.
pub(super) struct Opened {
    pub file: File,
    pub metadata: Metadata,
}

/// `None`: there is no such file.
pub(super) fn to_read(path: &Path) -> Result<Option<Opened>, FileError> {
    regular(path, OFlags::RDONLY)
}

pub(super) fn to_rewrite(path: &Path) -> Result<Option<Opened>, FileError> {
    regular(path, OFlags::RDWR)
}

/// Creates a file that does not exist. The umask narrows `mode`.
pub(super) fn new_file(folder: &File, name: &OsStr, mode: Mode) -> io::Result<File> {
    Ok(rustix::fs::openat(
        folder,
        name,
        OFlags::CLOEXEC | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        mode,
    )?
    .into())
}

pub(super) fn folder(path: &Path) -> io::Result<File> {
    Ok(open_real(path, OFlags::RDONLY | OFlags::DIRECTORY)?)
}

fn regular(path: &Path, access: OFlags) -> Result<Option<Opened>, FileError> {
    let file = match open_real(path, access) {
        Ok(file) => file,
        Err(Errno::NOENT) => return Ok(None),
        Err(Errno::LOOP) => return Err(FileError::Changed),
        Err(Errno::NXIO | Errno::OPNOTSUPP) => return Err(FileError::Special("a socket or a device")),
        Err(errno) => return Err(FileError::Io(errno.into())),
    };
    let metadata = file.metadata()?;
    match metadata.file_type() {
        kind if kind.is_file() => Ok(Some(Opened { file, metadata })),
        kind if kind.is_dir() => Err(FileError::Folder),
        kind if kind.is_fifo() => Err(FileError::Special("a FIFO")),
        _ => Err(FileError::Special("a device")),
    }
}

impl Opened {
    pub fn start(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.fill(&mut bytes, START_BYTES)?;
        Ok(bytes)
    }

    /// Adds the rest to what [`Self::start`] gave, unless the file is too big. Says whether it is all there.
    pub fn finish(&self, bytes: &mut Vec<u8>) -> io::Result<bool> {
        if self.metadata.len() > MAX_FILE_BYTES as u64 {
            return Ok(false);
        }
        if bytes.len() == START_BYTES {
            self.fill(bytes, MAX_FILE_BYTES + 1)?;
        }
        Ok(bytes.len() <= MAX_FILE_BYTES)
    }

    pub fn content(&self) -> Result<Vec<u8>, FileError> {
        let mut bytes = self.start()?;
        if self.finish(&mut bytes)? { Ok(bytes) } else { Err(FileError::TooBig) }
    }

    fn fill(&self, bytes: &mut Vec<u8>, total: usize) -> io::Result<()> {
        let expected = self.metadata.len().min(total as u64) as usize;
        bytes.reserve(expected.saturating_sub(bytes.len()) + 1);
        (&self.file).take(total.saturating_sub(bytes.len()) as u64).read_to_end(bytes).map(drop)
    }
}

/// A reader that fails once its call is cancelled.
pub(super) struct Cancellable<'a, R>(pub R, pub &'a CancellationToken);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other(FileError::Cancelled)) } else { self.0.read(buffer) }
    }
}

/// The hash of the regular file at this real path, or `None` if nothing is there.
/// Anything else at the path is an error, and never a wait.
pub fn probe_file(path: &str) -> io::Result<Option<Digest>> {
    match to_read(Path::new(path)) {
        Ok(Some(opened)) => Ok(Some(blake3::Hasher::new().update_reader(opened.file)?.finalize().into())),
        Ok(None) => Ok(None),
        Err(FileError::Io(error)) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
        Err(FileError::Io(error)) => Err(error),
        Err(_) => Err(io::Error::other("it is not a regular file")),
    }
}
