//! The hooks folders and configs that a session's own commands made, and a sweep found harmless. They hold
//! nothing of the person's, so sweeps are guard enough until someone else changes them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rutter_core::Digest;

use crate::Policy;
use crate::paths::small_text;

/// A file in the session's folder, which no tool can write, with a line for each.
pub(crate) struct Made {
    file: PathBuf,
    stamps: String,
}

impl Made {
    pub fn load(policy: &Policy) -> Self {
        // With this extension it is pruned along with the session's output.
        let file = policy.session().join("made.log");
        Self { stamps: small_text(&file).unwrap_or_default(), file }
    }

    pub fn holds(&self, path: &Path) -> bool {
        !self.stamps.is_empty() && stamp(path).is_some_and(|stamp| self.stamps.contains(&stamp))
    }

    pub fn add(&self, path: &Path) -> io::Result<()> {
        let Some(stamp) = stamp(path).filter(|stamp| !self.stamps.contains(stamp)) else { return Ok(()) };
        File::options().append(true).create(true).open(&self.file)?.write_all(stamp.as_bytes())
    }
}

fn stamp(path: &Path) -> Option<String> {
    let (found, name) = (path.symlink_metadata().ok()?, Digest::of(path.as_os_str().as_encoded_bytes()));
    Some(format!("{name} {} {}.{}\n", found.ino(), found.ctime(), found.ctime_nsec()))
}
