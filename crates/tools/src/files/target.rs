//! From a path as the model wrote it to the file that it means.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rutter_sandbox::{real_path, real_path_in};

use super::error::{FileError, invalid};
use crate::{Context, FileId, ToolError};

const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone)]
pub(super) struct Target {
    /// What results call it.
    pub name: String,
    /// Absolute, with no symlink in it. It need not exist.
    pub real: String,
}

impl Target {
    /// It sees the temp folders that the session's commands see.
    pub fn resolve(path: &str, context: &Context) -> Result<Self, ToolError> {
        let policy = &context.policy;
        Self::resolve_by(path, context, |path| {
            if policy.is_confined() {
                real_path_in(path, &|name| policy.locate(name))
            } else {
                real_path(path)
            }
        })
    }

    /// A person who names a file in /tmp means the machine's, if the session has none of that name.
    pub fn resolve_to_read(path: &str, context: &Context) -> Result<Self, ToolError> {
        let own = Self::resolve(path, context)?;
        if context.policy.is_for_tenant()
            || context.policy.name_of(own.path()).is_none()
            || own.path().exists()
        {
            return Ok(own);
        }
        Ok(Self::resolve_by(path, context, real_path)
            .ok()
            .filter(|shared| shared.path().exists())
            .unwrap_or(own))
    }

    fn resolve_by(
        path: &str,
        context: &Context,
        real: impl Fn(&Path) -> io::Result<PathBuf>,
    ) -> Result<Self, ToolError> {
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
        let real = real(&absolute).map_err(|error| FileError::from(error).about(path))?;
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

/// The real path that a command would reach by this name.
pub(crate) fn real_path_of(path: &str, context: &Context) -> Result<PathBuf, ToolError> {
    Target::resolve_to_read(path, context).map(|target| target.real.into())
}
