//! Gives a copy a repository of its own, which reads the original's objects and writes none of its files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rutter_sandbox::git_folders;

use super::files::Copier;

const COMMON: [&str; 7] = ["config", "refs", "packed-refs", "reftable", "shallow", "info", "hooks"];
/// Whatever kind of checkout the original is, the copy's files lie beside its `.git`.
const PLAIN_CHECKOUT: &[u8] = b"\n[core]\n\tbare = false\n\tworktree = ..\n";

pub(super) fn objects(tree: &Path) -> Option<PathBuf> {
    git_folders(tree)?.1.join("objects").canonicalize().ok()
}

/// `dot_git` may be a folder, or the file of a linked worktree or a submodule. It is never copied as it is.
pub(super) fn borrow(copier: &mut Copier, dot_git: &Path, to: &Path) -> io::Result<()> {
    let found = dot_git.parent().and_then(|tree| git_folders(tree).zip(objects(tree)));
    let Some(((own, common), objects)) = found.filter(|(_, objects)| copier.policy.can_read(objects)) else {
        return Ok(());
    };
    for folder in ["objects/info", "refs"] {
        fs::create_dir_all(to.join(folder))?;
    }
    fs::write(to.join("objects/info/alternates"), [objects.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
    // A link is followed, as a copy of it would lead back into the original.
    let mut copy =
        |part: PathBuf, to: PathBuf| part.canonicalize().map_or(Ok(()), |real| copier.tree(&real, &to));
    for name in COMMON {
        copy(common.join(name), to.join(name))?;
    }
    for name in fs::read_dir(&own)?.flatten().map(|entry| entry.file_name()) {
        let is_own = ["HEAD", "index", "config.worktree"].iter().any(|it| name == *it);
        if is_own || name.as_encoded_bytes().starts_with(b"sharedindex.") {
            copy(own.join(&name), to.join(&name))?;
        }
    }
    for config in ["config", "config.worktree"].map(|name| to.join(name)) {
        if config.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let text = [&fs::read(&config)?, PLAIN_CHECKOUT].concat();
            fs::remove_file(&config).and_then(|()| fs::write(&config, text))?;
        }
    }
    Ok(())
}
