//! A file that comes with a project, and a person's consent to it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, open, openat, statat};

use crate::{ConfigError, files};

pub const PROJECT_CONFIG: &str = ".rutter/config.toml";

/// It is read once, so that what is shown, what is trusted and what is applied are the same text.
#[derive(Debug)]
pub struct ProjectFile {
    pub path: PathBuf,
    pub text: String,
}

impl ProjectFile {
    /// `workspace` is a real path. No link below it is followed, because one could lead to a secret.
    pub fn read(workspace: &Path, name: &str) -> Result<Option<Self>, ConfigError> {
        let path = workspace.join(name);
        let read = || {
            let mut file = open(workspace, files::READING, Mode::empty())?;
            for part in name.split('/') {
                let mode = statat(&file, part, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
                if FileType::from_raw_mode(mode) == FileType::Symlink {
                    return Err(io::Error::other(format!("`{part}` is a link, and links are not followed")));
                }
                file = openat(&file, part, files::READING | OFlags::NOFOLLOW, Mode::empty())?;
            }
            files::text_of(file)
        };
        match read() {
            Ok(text) => Ok(Some(Self { path, text })),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(cause) => Err(ConfigError::Read { path, cause }),
        }
    }

    /// Whether a person consented to this very text at this very path.
    pub fn is_trusted(&self, state_root: &Path) -> bool {
        files::read(&consent(state_root, &self.path)).is_ok_and(|digest| digest == self.digest())
    }

    pub fn trust(&self, state_root: &Path) -> Result<(), ConfigError> {
        let path = state_root.join(CONSENTS);
        fs::create_dir_all(&path).map_err(|cause| ConfigError::Write { path, cause })?;
        files::replace(&consent(state_root, &self.path), &self.digest(), None)
    }

    /// Says whether there was consent. The file itself may be gone.
    pub fn revoke(state_root: &Path, workspace: &Path, name: &str) -> Result<bool, ConfigError> {
        let path = consent(state_root, &workspace.join(name));
        match fs::remove_file(&path) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(ConfigError::Write { path, cause }),
        }
    }

    fn digest(&self) -> String {
        blake3::hash(self.text.as_bytes()).to_string()
    }
}

const CONSENTS: &str = "trusted";

fn consent(state_root: &Path, file: &Path) -> PathBuf {
    state_root.join(CONSENTS).join(blake3::hash(file.as_os_str().as_bytes()).to_string())
}
