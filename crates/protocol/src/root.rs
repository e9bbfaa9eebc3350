//! The State Root: where clients find the Host, and the lock that makes it the only one.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rutter_core::{Digest, Env};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Leads a browser to the GUI. It holds a token, so the Host removes it once a page has signed in.
pub const SIGN_IN_FILE: &str = "sign-in.html";

/// The shortest `sun_path` of the supported systems, less its final zero.
const MAX_SOCKET_PATH: usize = 103;

#[derive(Clone, Debug)]
pub struct StateRoot(PathBuf);

impl StateRoot {
    /// `RUTTER_HOME`, or `.rutter` in the home directory.
    pub fn locate(env: &Env) -> io::Result<Self> {
        let home = || env.get("HOME").map(|home| Path::new(home).join(".rutter"));
        let path = env.get("RUTTER_HOME").map(PathBuf::from).or_else(home);
        let path = path.ok_or_else(|| io::Error::other("neither RUTTER_HOME nor HOME is set; set one"))?;
        std::path::absolute(path).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> io::Result<()> {
        private_folder(&self.0)
    }

    pub fn host_log(&self) -> PathBuf {
        self.0.join("host.log")
    }

    /// In the State Root, unless that path is too long for a socket.
    pub fn socket(&self) -> io::Result<PathBuf> {
        let root = self.0.canonicalize()?;
        let inside = root.join("host.sock");
        if inside.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(inside);
        }
        // Not TMPDIR: every client must find the same place.
        let user = rustix::process::geteuid().as_raw();
        let folder = PathBuf::from(format!("/tmp/rutter-{user}"));
        private_folder(&folder)?;
        let found = folder.symlink_metadata()?;
        if found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{} is open to other users; remove it", folder.display())));
        }
        Ok(folder.join(format!("{:.24}.sock", Digest::of(root.as_os_str().as_encoded_bytes()))))
    }

    /// Owns the State Root until the file is closed, or the process dies. `None`: a live Host does.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = private_file(&self.0.join("host.lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// Makes the folder, for its owner alone, unless it exists.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens the file for appending. A new one is for its owner alone.
pub fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// Writes the file whole or not at all, for its owner alone.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace_file(path, serde_json::to_string_pretty(value)? + "\n")
}

/// A file that is not there holds the default.
pub fn read_json<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        read => Ok(serde_json::from_slice(&read?)?),
    }
}

/// Whether the other end of the socket runs as this user.
pub fn is_same_user(stream: &tokio::net::UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}
