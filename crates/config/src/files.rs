//! Reading and replacing the small files of a State Root.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::ConfigError;

pub(crate) const MAX_BYTES: u64 = 1 << 20;
const MAX_LINKS: usize = 40;

/// Without `NONBLOCK`, opening a pipe would wait for a writer.
pub(crate) const READING: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// A file that does not exist is empty.
pub fn read(path: &Path) -> Result<String, ConfigError> {
    match rustix::fs::open(path, READING, Mode::empty()).map_err(io::Error::from).and_then(text_of) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
        read => read.map_err(|cause| ConfigError::Read { path: path.into(), cause }),
    }
}

/// Bytes that are not text become U+FFFD.
pub(crate) fn text_of(file: OwnedFd) -> io::Result<String> {
    let file = File::from(file);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Replaces the file that `path` leads to, all at once. Without `permissions` it is owner-only.
pub(crate) fn replace(path: &Path, text: &str, permissions: Option<Permissions>) -> Result<(), ConfigError> {
    let write = || {
        let target = follow_links(path)?;
        let folder = target.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Some(permissions) = permissions {
            file.as_file().set_permissions(permissions)?;
        }
        file.as_file().sync_all()?;
        file.persist(&target)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| ConfigError::Write { path: path.into(), cause })
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("its links form a loop"))
}
