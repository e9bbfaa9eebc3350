//! Finds and reads the files of a repository that nobody has vouched for.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rutter_core::text::printable;
use rutter_sandbox::{Policy, open_real};

const MAX_READ_BYTES: u64 = 256 << 10;
/// How far a folder is searched for a name in another letter case.
const MAX_ENTRIES: usize = 20_000;

pub struct Source {
    /// As the model and the person are told it.
    pub name: String,
    pub real: PathBuf,
    /// Its lines end in `\n`.
    pub text: String,
    pub is_whole: bool,
}

pub struct Sources<'a> {
    workspace: &'a Path,
    /// The repository's root, or else the workspace.
    top: &'a Path,
    pub policy: &'a Policy,
    pub warnings: Vec<String>,
}

/// What lies above a tenant's workspace is not theirs.
pub(crate) fn repository_top<'a>(workspace: &'a Path, policy: &Policy) -> Option<&'a Path> {
    let levels = if policy.is_for_tenant() { 1 } else { usize::MAX };
    workspace.ancestors().take(levels).find(|folder| folder.join(".git").exists())
}

impl<'a> Sources<'a> {
    pub fn new(workspace: &'a Path, policy: &'a Policy) -> Self {
        let top = repository_top(workspace, policy).unwrap_or(workspace);
        Self { workspace, top, policy, warnings: Vec::new() }
    }

    /// From the top down to the workspace.
    pub fn folders(&self) -> Vec<&'a Path> {
        let mut folders: Vec<_> =
            self.workspace.ancestors().take_while(|it| it.starts_with(self.top)).collect();
        folders.reverse();
        folders
    }

    pub fn name(&self, path: &Path) -> String {
        printable(&path.strip_prefix(self.workspace).unwrap_or(path).to_string_lossy()).replace('\n', " ")
    }

    /// A file that the model could Read too. Any other gives a warning.
    pub fn read(&mut self, path: &Path) -> Option<Source> {
        let judged = path.canonicalize().and_then(|real| {
            if !self.policy.can_read(&real) || self.policy.locate(&real).is_some() {
                return Err(io::Error::other("it leads to a file that the sandbox hides"));
            }
            // Full mode hides nothing, yet merely opening a repository must not send a key to the provider.
            let is_markdown = real.extension().is_some_and(|it| it.eq_ignore_ascii_case("md"));
            if !is_markdown && !real.starts_with(self.top) {
                return Err(io::Error::other("it leads out of the project, to a file that is not Markdown"));
            }
            Ok(real)
        });
        self.load(path, judged)
    }

    /// A file in the State Root, where only the person can have put it.
    pub fn read_own(&mut self, path: &Path) -> Option<Source> {
        self.load(path, path.canonicalize())
    }

    fn load(&mut self, path: &Path, real: io::Result<PathBuf>) -> Option<Source> {
        let name = self.name(path);
        match real.and_then(|real| Ok((text_of(&real)?, real))) {
            Ok(((text, is_whole), real)) => Some(Source { name, real, text, is_whole }),
            Err(cause) => {
                self.warnings.push(format!("{name} is left out: {cause}. Make it a readable text file."));
                None
            }
        }
    }
}

/// The start of a file, and whether that is all of it.
fn text_of(real: &Path) -> io::Result<(String, bool)> {
    let file = open_real(real, OFlags::RDONLY)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    let is_whole = found.len() <= MAX_READ_BYTES;
    // Half a character at the cut would make UTF-8 look like another encoding.
    if !is_whole
        && let Err(error) = str::from_utf8(&bytes)
        && error.error_len().is_none()
    {
        bytes.truncate(error.valid_up_to());
    }
    let text = rutter_tools::decode_text(&bytes).ok_or_else(|| io::Error::other("it is not text"))?;
    Ok((text.replace("\r\n", "\n").replace('\r', "\n"), is_whole))
}

/// The first of `names` that the folder holds, in any letter case.
pub fn find(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().find_map(|name| {
        Some(folder.join(name)).filter(|exact| exact.symlink_metadata().is_ok()).or_else(|| {
            let entries = fs::read_dir(folder).ok()?.take(MAX_ENTRIES).flatten();
            entries
                .filter(|entry| entry.file_name().eq_ignore_ascii_case(name))
                .map(|entry| entry.path())
                .min()
        })
    })
}
