//! Snapshots of which only a part counts: one file, or what changed before a crash.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rutter_core::Digest;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::index::{GIT, Index};
use crate::objects::{Batch, store_files};
use crate::plan::ancestors;
use crate::snapshots::inside;
use crate::tracker::Kind;
use crate::tree::{join, split};
use crate::{Entry, Error, Reason, Snapshots};

impl Snapshots {
    /// Holds `file` and the folders on the way to it. It serves the span of a file tool, and nothing else.
    pub async fn take_file(&self, workspace: &Path, file: &Path) -> Result<Digest, Error> {
        let file = inside(workspace, file).unwrap_or_default().to_vec();
        let (workspace, mut batch) = (workspace.to_owned(), Batch::new(self.store.clone()));
        spawn_blocking(move || {
            let mut index = Index::default();
            for path in ancestors(&file).chain([file.as_slice()]).filter(|path| !path.is_empty()) {
                let (folder, name) = split(path);
                let Ok(meta) = workspace.join(OsStr::from_bytes(path)).symlink_metadata() else { break };
                index.0.entry(folder.to_vec()).or_default();
                if name == GIT {
                    index.set(path, Some(Entry::NotKept(Reason::Ignored).into()));
                    break;
                } else if meta.is_dir() {
                    index.set(path, Some(Entry::Folder { mode: meta.mode() & 0o7777 }.into()));
                } else {
                    let found = store_files(
                        &workspace,
                        vec![path.to_vec()],
                        Kind::Snapshot,
                        &mut batch,
                        &CancellationToken::new(),
                    );
                    index.set(path, found?.pop().and_then(|(_, item)| item));
                    break;
                }
            }
            let tree = index.encode(&mut batch)?;
            batch.flush().map(|()| tree)
        })
        .await?
    }

    /// Marks in `tree` whatever changed after `sign_of_life` did, but for `own`, as not the work of any call.
    pub async fn mark_late(
        &self,
        tree: Digest,
        workspace: &Path,
        sign_of_life: &Metadata,
        own: BTreeSet<PathBuf>,
    ) -> Result<Digest, Error> {
        let (mut root, image) = self.root(tree).await?;
        let (mut paths, mut folders) = (Vec::new(), vec![(Vec::new(), root.files)]);
        while let Some((folder, node)) = folders.pop() {
            for (name, child) in self.children(Some(node)).await? {
                folders.extend(child.node.map(|node| (join(&folder, &name), node)));
                paths.push(join(&folder, &name));
            }
        }
        let changed = |meta: &Metadata| (meta.ctime(), meta.ctime_nsec());
        let (workspace, last) = (workspace.to_owned(), changed(sign_of_life));
        let is_late = move |path: &Vec<u8>| {
            let real = workspace.join(OsStr::from_bytes(path));
            !own.contains(&real) && real.symlink_metadata().is_ok_and(|meta| changed(&meta) > last)
        };
        root.late = spawn_blocking(move || paths.into_iter().filter(is_late).collect()).await?;
        self.put_root(&root, image).await
    }
}
