//! Makes a folder from an image.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rutter_core::Digest;
use rutter_store::Blobs;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::index::{Index, Item, Stamp};
use crate::listing::{Contents, Listing};
use crate::objects::Batch;
use crate::rules::Rules;
use crate::scan::in_any_git;
use crate::tracker::Kind;
use crate::tree::{Child, split};
use crate::{Entry, Error, Snapshots};

/// Files are dated back by more than any clock's tick, so that a write always gives another stamp.
const SOURCE_AGE: Duration = Duration::from_secs(3);
/// An image holds no dates. What git ignores is made to look older, so that `make` builds it again and never
/// takes a stale product for a fresh one.
const PRODUCT_AGE: Duration = Duration::from_mins(1);

type Stamps = Vec<(Vec<u8>, Stamp)>;

impl Snapshots {
    /// Makes `folder`, which must be missing or empty, whole or not at all.
    /// Returns the paths that the image left out.
    pub async fn unpack(&self, image: Digest, folder: &Path) -> Result<Vec<String>, Error> {
        let (listing, store, place) = (self.listing(image).await?, self.store.clone(), folder.to_owned());
        let (listing, stamps) =
            spawn_blocking(move || make(&listing, &*store, &place).map(|stamps| (listing, stamps))).await??;
        let left_out = listing.parts.iter().filter(|(_, part)| matches!(part.entry, Entry::NotKept(_)));
        let left_out = left_out.map(|(path, _)| String::from_utf8_lossy(path).into_owned()).collect();

        let mut snapshots = self.tracker(folder, Kind::Snapshot).lock_owned().await;
        let mut images = self.tracker(folder, Kind::Image).lock_owned().await;
        let mut batch = Batch::new(self.store.clone());
        spawn_blocking(move || {
            snapshots.seed(index_of(&listing, &stamps, Kind::Snapshot));
            images.seed(index_of(&listing, &stamps, Kind::Image));
            batch.stored = Arc::new(listing.nodes);
            images.refresh(None, batch, &CancellationToken::new())
        })
        .await??;
        Ok(left_out)
    }
}

/// The files that need not be read.
fn index_of(listing: &Listing, stamps: &Stamps, kind: Kind) -> Index {
    let mut index = Index::default();
    for (path, stamp) in stamps {
        let Some(part) = listing.parts.get(path) else { continue };
        let Entry::File { content, .. } = part.entry else { continue };
        let node = (part.chunks != [content]).then_some(content);
        if kind == Kind::Image || node.is_none() && !in_any_git(path) {
            // A scan drops a folder that it does not enter with all below it, but only if the index has it.
            for folder in crate::plan::ancestors(path).chain([b"".as_slice()]) {
                index.0.entry(folder.to_vec()).or_default();
            }
            let child = Child { node, ..part.entry.clone().into() };
            index.set(path, Some(Item { child, stamp: Some(*stamp), settled: true }));
        }
    }
    index
}

pub(crate) fn make(listing: &Listing, store: &dyn Blobs, folder: &Path) -> Result<Stamps, Error> {
    let parent = folder.parent().ok_or(ErrorKind::AlreadyExists).map_err(Error::at(folder))?;
    fs::create_dir_all(parent).map_err(Error::at(parent))?;
    let mut draft =
        tempfile::Builder::new().prefix(".rutter-").tempdir_in(parent).map_err(Error::at(parent))?;
    let real = |path: &[u8]| draft.path().join(OsStr::from_bytes(path));
    let mut contents = Contents::of(store, listing.parts.values());
    // Nothing is made where something is, so where names ignore case a link still cannot stand in for a folder.
    for (path, part) in &listing.parts {
        let shown = folder.join(OsStr::from_bytes(path));
        match &part.entry {
            Entry::Folder { .. } => fs::create_dir(real(path)).map_err(Error::at(&shown))?,
            Entry::Symlink { target } => {
                symlink(OsStr::from_bytes(target), real(path)).map_err(Error::at(&shown))?
            }
            Entry::File { .. } => {
                contents.write(
                    part,
                    &mut File::create_new(real(path)).map_err(Error::at(&shown))?,
                    &shown,
                )?;
            }
            Entry::NotKept(_) | Entry::Moved(_) => {}
        }
    }
    let stamps = finish(listing, draft.path(), real).map_err(Error::at(folder))?;
    fs::rename(draft.path(), folder).map_err(Error::at(folder))?;
    draft.disable_cleanup(true);
    Ok(stamps)
}

/// Sets dates and modes.
fn finish(listing: &Listing, top: &Path, real: impl Fn(&[u8]) -> PathBuf) -> io::Result<Stamps> {
    let (now, mut stamps, mut outermost) = (SystemTime::now(), Stamps::new(), Rules::default());
    outermost.read(top, b".git/info/exclude");
    outermost.read(top, b".gitignore");
    let mut folders = HashMap::from([(b"".as_slice(), outermost)]);
    for (path, part) in &listing.parts {
        let (real, mut rules) = (real(path), folders.get(split(path).0).cloned().unwrap_or_default());
        match part.entry {
            Entry::Folder { .. } => {
                rules.all = rules.ignore(&real, true);
                if !rules.all {
                    rules.read(&real, b".gitignore");
                }
                folders.insert(path, rules);
            }
            Entry::File { mode, .. } => {
                let file = File::open(&real)?;
                file.set_modified(now - if rules.ignore(&real, false) { PRODUCT_AGE } else { SOURCE_AGE })?;
                file.set_permissions(Permissions::from_mode(mode))?;
                stamps.push((path.clone(), Stamp::of(&file.metadata()?)));
            }
            _ => {}
        }
    }
    for (path, part) in listing.parts.iter().rev() {
        if let Entry::Folder { mode } = part.entry {
            fs::set_permissions(real(path), Permissions::from_mode(mode))?;
        }
    }
    Ok(stamps)
}
