//! Puts back what a snapshot holds of `.git`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rutter_core::Digest;
use tokio::io::AsyncWriteExt;

use crate::index::GIT;
use crate::objects::open_file;
use crate::tree::{Child, Root, join, split};
use crate::{Entry, Error, MAX_FILE_BYTES, Snapshots};

const SHORT_ID: usize = 12;
pub(crate) const RESCUED: &[u8] = b"refs/rutter/";
const PACKED_REFS: &[u8] = b".git/packed-refs";

impl Snapshots {
    /// Adds to `.git` the objects and refs of `tree` that it lacks, and a ref in `refs/rutter` for each that
    /// has moved away from its commit. Gives the paths added, relative to `.git`.
    pub async fn restore_git(&self, tree: Digest, workspace: &Path) -> Result<Vec<Vec<u8>>, Error> {
        let mut files = BTreeMap::new();
        let mut folders =
            Vec::from_iter(self.object::<Root>(tree).await?.git.map(|node| (GIT.to_vec(), node)));
        while let Some((folder, node)) = folders.pop() {
            make_folders(workspace, &folder)
                .map_err(Error::at(&workspace.join(OsStr::from_bytes(&folder))))?;
            for (name, child) in self.children(Some(node)).await? {
                match (&child.entry, child.node) {
                    (Entry::Folder { .. }, Some(node)) => folders.push((join(&folder, &name), node)),
                    _ => _ = files.insert(join(&folder, &name), child),
                }
            }
        }
        let refs_then = self.refs(&files).await?;
        self.allow_for_packed_refs(&mut files, workspace).await?;
        // Objects come first, so that no ref ever names a commit that is not there.
        let (objects, refs): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(path, _)| path.starts_with(b".git/objects/"));
        let mut added = Vec::new();
        for (path, child) in objects.into_iter().chain(refs) {
            if self.add_file(workspace, &path, child).await? {
                added.extend(path.strip_prefix(b".git/").map(<[u8]>::to_vec));
            }
        }
        for (path, commit) in moved_refs(refs_then, workspace) {
            if self.add_file(workspace, &path, self.ref_file(&commit).await?).await? {
                added.extend(path.strip_prefix(b".git/").map(<[u8]>::to_vec));
            }
        }
        Ok(added)
    }

    async fn ref_file(&self, commit: &[u8]) -> Result<Child, Error> {
        Ok(Entry::File { mode: 0o644, content: self.put([commit, b"\n"].concat()).await? }.into())
    }

    async fn bytes(&self, file: &Child) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for chunk in self.chunks(file).await? {
            bytes.extend(self.content(chunk).await?);
        }
        Ok(bytes)
    }

    /// Each ref's path and commit, with a detached `HEAD`.
    async fn refs(&self, files: &BTreeMap<Vec<u8>, Child>) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        let mut refs = BTreeMap::new();
        // `packed-refs` sorts before the files that override it.
        for (path, file) in files {
            if path == PACKED_REFS {
                let text = self.bytes(file).await?;
                refs.extend(packed_refs(&text).into_iter().map(|(path, commit)| (path, commit.to_vec())));
            } else if path == b".git/HEAD" || path.starts_with(b".git/refs/") {
                refs.insert(path.clone(), self.bytes(file).await?.trim_ascii().to_vec());
            }
        }
        refs.retain(|_, commit| commit.len() >= SHORT_ID && commit.iter().all(u8::is_ascii_hexdigit));
        Ok(refs)
    }

    /// A ref is a file, or else a line of `packed-refs`, so a missing file is not the same as a missing ref.
    async fn allow_for_packed_refs(
        &self,
        files: &mut BTreeMap<Vec<u8>, Child>,
        workspace: &Path,
    ) -> Result<(), Error> {
        let (mut then, mut now) = (Vec::new(), Vec::new());
        let Ok(file) = open_file(workspace, PACKED_REFS) else { return Ok(()) };
        file.take(MAX_FILE_BYTES).read_to_end(&mut now).map_err(Error::at(workspace))?;
        if let Some(child) = files.get(PACKED_REFS) {
            then = self.bytes(child).await?;
        }
        let (then, now) = (packed_refs(&then), packed_refs(&now));
        // A ref that has been packed since would be hidden by its old file.
        files.retain(|path, _| now.get(path).is_none_or(|commit| then.get(path) == Some(commit)));
        for (path, commit) in then.into_iter().filter(|(path, _)| !now.contains_key(path)) {
            files.entry(path).or_insert(self.ref_file(commit).await?);
        }
        Ok(())
    }

    async fn chunks(&self, file: &Child) -> Result<Vec<Digest>, Error> {
        let parts = if file.node.is_some() {
            self.children(file.node).await?.into_values().collect()
        } else {
            vec![file.clone()]
        };
        let content =
            |part: Child| if let Entry::File { content, .. } = part.entry { Some(content) } else { None };
        Ok(parts.into_iter().filter_map(content).collect())
    }

    /// Whole or not at all, and never over anything.
    async fn add_file(&self, workspace: &Path, path: &[u8], child: Child) -> Result<bool, Error> {
        let real = workspace.join(OsStr::from_bytes(path));
        let is_missing = fs::symlink_metadata(&real).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let (Entry::File { mode, .. }, true) = (&child.entry, is_missing) else { return Ok(false) };
        let draft = make_folders(workspace, split(path).0)
            .and_then(|()| tempfile::NamedTempFile::new_in(workspace.join(".git")));
        let (file, draft) = draft.map_err(Error::at(&real))?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        for chunk in self.chunks(&child).await? {
            file.write_all(&self.content(chunk).await?).await.map_err(Error::at(&real))?;
        }
        let finish = async {
            file.flush().await?;
            file.set_permissions(Permissions::from_mode(*mode)).await?;
            file.sync_data().await?;
            io::Result::Ok(draft.persist_noclobber(&real)?)
        };
        finish.await.map(|()| true).map_err(Error::at(&real))
    }
}

/// The ref that keeps `commit` once the ref `name`, or `HEAD`, has left it. `None`: it is no commit's id.
pub(crate) fn rescue_name(name: &[u8], commit: &[u8]) -> Option<Vec<u8>> {
    let short = commit.get(..SHORT_ID).filter(|_| commit.iter().all(u8::is_ascii_hexdigit))?;
    Some([RESCUED, short, b"/", name.strip_prefix(b"refs/").unwrap_or(name)].concat())
}

/// A new ref for each of `then` whose commit none of them names any more.
fn moved_refs(then: BTreeMap<Vec<u8>, Vec<u8>>, workspace: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    let read = |path: &[u8]| {
        let mut bytes = Vec::new();
        open_file(workspace, path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes.trim_ascii().to_vec())
    };
    let packed = read(PACKED_REFS).unwrap_or_default();
    let packed = packed_refs(&packed);
    let now = |path: &Vec<u8>| read(path).or_else(|| packed.get(path).map(|commit| commit.to_vec()));
    let named: BTreeSet<_> = then.keys().filter_map(now).collect();
    let rescue = |(path, commit): (Vec<u8>, Vec<u8>)| {
        let rescued = join(GIT, &rescue_name(path.strip_prefix(b".git/")?, &commit)?);
        (!named.contains(&commit) && now(&rescued).is_none()).then_some((rescued, commit))
    };
    then.into_iter().filter_map(rescue).collect()
}

/// Each ref's path, and its commit.
pub(crate) fn packed_refs(text: &[u8]) -> BTreeMap<Vec<u8>, &[u8]> {
    let lines = text.split(|byte| *byte == b'\n');
    let pairs = lines.filter_map(|line| line.split_at_checked(line.iter().position(|byte| *byte == b' ')?));
    pairs
        .filter_map(|(commit, name)| Some((join(b".git/refs", name.strip_prefix(b" refs/")?), commit)))
        .collect()
}

/// Refuses a way that leads through a link or out of the workspace.
fn make_folders(workspace: &Path, path: &[u8]) -> io::Result<()> {
    let mut real = workspace.to_owned();
    for name in path.split(|byte| *byte == b'/') {
        real.push(OsStr::from_bytes(name));
        if name == b".." || fs::symlink_metadata(&real).is_ok_and(|meta| !meta.is_dir()) {
            return Err(ErrorKind::NotADirectory.into());
        }
        fs::create_dir_all(&real)?;
    }
    Ok(())
}
