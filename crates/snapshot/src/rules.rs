//! Which files are ignored.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::objects::open_file;

const MAX_RULE_BYTES: u64 = 1 << 20;

/// The rules in force in one folder.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// Outermost first.
    layers: Vec<Arc<Gitignore>>,
    /// The folder is itself ignored, and entered only for the sake of an included file.
    pub(crate) all: bool,
}

impl Rules {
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
