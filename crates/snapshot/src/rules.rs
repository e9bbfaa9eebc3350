//! Which files are ignored.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::objects::open_file;
use crate::tree::join;

const MAX_RULE_BYTES: u64 = 1 << 20;
/// Patterns for what images leave out.
pub(crate) const CACHES: &[u8] = b".rutter/caches";
pub(crate) const CACHE_TAG: &[u8] = b"CACHEDIR.TAG";
/// From the Cache Directory Tagging Specification.
const CACHE_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

pub(crate) fn is_tagged_as_cache(workspace: &Path, folder: &[u8]) -> bool {
    let mut start = [0; CACHE_SIGNATURE.len()];
    let read = open_file(workspace, &join(folder, CACHE_TAG)).and_then(|mut tag| tag.read_exact(&mut start));
    read.is_ok() && start == CACHE_SIGNATURE
}

/// The rules in force in one folder.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// Outermost first.
    layers: Vec<Arc<Gitignore>>,
    /// The folder is itself ignored, and entered only for the sake of an included file.
    pub(crate) all: bool,
}

impl Rules {
    pub(crate) fn caches(workspace: &Path) -> Self {
        let mut rules = Self::default();
        rules.read(workspace, CACHES);
        rules
    }

    /// Those of the repository that the workspace is, or lies in, unless they ignore the workspace itself.
    pub(crate) fn around(workspace: &Path) -> Self {
        let above: Vec<_> = workspace.ancestors().collect();
        let Some(top) = above.iter().position(|folder| folder.join(".git").exists()) else {
            return Self::default();
        };
        let mut rules = Self::default();
        for (height, folder) in above.into_iter().enumerate().take(top + 1).rev() {
            if height == top {
                rules.read(folder, b".git/info/exclude");
            } else if rules.ignore(folder, true) {
                return Self::default();
            }
            if height > 0 {
                rules.read(folder, b".gitignore");
            }
        }
        rules
    }

    /// As with git, a file that cannot be read has no rules, and a bad line is passed over.
    pub(crate) fn read(&mut self, folder: &Path, file: &[u8]) {
        let mut bytes = Vec::new();
        if open_file(folder, file).and_then(|file| file.take(MAX_RULE_BYTES).read_to_end(&mut bytes)).is_ok()
        {
            let mut builder = GitignoreBuilder::new(folder);
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                builder.add_line(None, line).ok();
            }
            self.layers.extend(builder.build().map(Arc::new));
        }
    }

    pub(crate) fn ignore(&self, real: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.layers.iter().rev().map(|layer| layer.matched(real, is_folder));
        self.all || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
