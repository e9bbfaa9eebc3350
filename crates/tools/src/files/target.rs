//! From a path as the model wrote it to the file that it means.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::error::{FileError, invalid};
use crate::{Context, FileId, ToolError};

const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: u32 = 40;

#[derive(Clone)]
pub(super) struct Target {
    /// What results call it.
    pub name: String,
    /// Absolute, with no symlink in it. It need not exist.
    pub real: String,
}

impl Target {
    pub fn resolve(path: &str, context: &Context) -> Result<Self, ToolError> {
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(invalid(format_args!("a path has 1 to {MAX_PATH_BYTES} bytes, and no NUL")));
        }
        let absolute = match Path::new(path).strip_prefix("~") {
            Ok(rest) => {
                let home = context.env.get("HOME").ok_or_else(|| invalid("HOME is not set; spell out ~"))?;
                context.workspace.join(home).join(rest)
            }
            Err(_) => context.workspace.join(path),
        };
        let real = real_path(&absolute, &mut 0).map_err(|error| FileError::from(error).about(path))?;
        let real = real.into_os_string().into_string();
        let real = real.map_err(|_| invalid(format_args!("{path} leads to a name that is not UTF-8")))?;
        Ok(Self { name: shown(Path::new(path), &context.workspace), real })
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.real)
    }

    pub fn id(&self) -> FileId {
        match fs::metadata(self.path()) {
            Ok(file) if file.is_file() && file.nlink() > 1 => {
                FileId::Inode { device: file.dev(), inode: file.ino() }
            }
            _ => FileId::Path(self.path().into()),
        }
    }
}

/// `path` on one line, and relative to the workspace if it lies inside.
pub(super) fn shown(path: &Path, workspace: &Path) -> String {
    match path.strip_prefix(workspace).unwrap_or(path).to_string_lossy() {
        name if name.is_empty() => ".".into(),
        name if name.contains(char::is_control) => format!("{name:?}"),
        name => name.into_owned(),
    }
}

/// Like [`fs::canonicalize`], but it goes on through names that do not exist yet.
fn real_path(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        let next = real.join(part);
        real = match fs::read_link(&next) {
            Ok(_) if *links >= MAX_LINKS => return Err(rustix::io::Errno::LOOP.into()),
            Ok(destination) => {
                *links += 1;
                real_path(&real.join(destination), links)?
            }
            // Where letter case is ignored, this gives the spelling that is on disk.
            Err(_) => fs::canonicalize(&next).unwrap_or(next),
        };
    }
    Ok(real)
}
