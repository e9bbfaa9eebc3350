//! Images: snapshots that hold a whole workspace, so that another machine can carry on in it.

use std::path::Path;
use std::sync::Arc;

use rutter_core::Digest;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::objects::Batch;
use crate::tracker::{Kind, Tracker};
use crate::{Entry, Error, Reason, Snapshots};

pub(crate) const MAX_IMAGE_ENTRIES: usize = 1_000_000;
const MAX_IMAGE_BYTES: u64 = 16 << 30;
const MAX_NAME_BYTES: usize = 256 << 20;
/// No setuid, setgid or sticky bit travels.
pub(crate) const KEPT_MODE: u32 = 0o777;

/// Whether a real path must stay on this machine.
pub type Hidden = Arc<dyn Fn(&Path) -> bool + Send + Sync>;

/// A snapshot and an image, and the root that joins them.
pub(crate) type Imaged = ([Digest; 2], Digest);

/// Making an image and reading one have the same limits, so whatever is made can be read.
#[derive(Default)]
pub(crate) struct Size {
    pub(crate) entries: usize,
    pub(crate) bytes: u64,
    /// Of paths, and the targets of links.
    pub(crate) name_bytes: usize,
}

impl Size {
    pub(crate) fn add_entry(&mut self, path_bytes: usize, entry: &Entry) {
        self.entries += 1;
        self.name_bytes += path_bytes + if let Entry::Symlink { target } = entry { target.len() } else { 0 };
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        Err(Error::HugeImage(if self.entries > MAX_IMAGE_ENTRIES {
            format!("{MAX_IMAGE_ENTRIES} files and folders")
        } else if self.bytes > MAX_IMAGE_BYTES {
            format!("{} GiB", MAX_IMAGE_BYTES >> 30)
        } else if self.name_bytes > MAX_NAME_BYTES {
            format!("{} MiB of paths", MAX_NAME_BYTES >> 20)
        } else {
            return Ok(());
        }))
    }
}

impl Snapshots {
    /// From now on, each snapshot also names an image.
    pub fn with_images(mut self) -> Self {
        self.imaged = Some(Default::default());
        self
    }

    /// `.git` and ignored files too, less declared caches. It costs next to nothing if nothing has changed.
    pub async fn image(&self, workspace: &Path) -> Result<Digest, Error> {
        Ok(self.follow(workspace, Kind::Image, None, &CancellationToken::new()).await?.tree)
    }

    /// An image for another machine: it lacks what is `hidden`, and the credentials in git's settings.
    /// Also gives the paths that it left out.
    pub async fn export(&self, workspace: &Path, hidden: Hidden) -> Result<(Digest, Vec<String>), Error> {
        let real = workspace.canonicalize().map_err(Error::at(workspace))?;
        let mut tracker = Tracker::new(real, self.state_root.clone(), Kind::Export);
        (tracker.hidden, tracker.out_of_watches) = (Some(hidden), true);
        let batch = Batch::new(self.store.clone());
        spawn_blocking(move || {
            let image = tracker.refresh(None, batch, &CancellationToken::new())?.tree;
            Ok((image, tracker.index.left_out()))
        })
        .await?
    }

    /// The image that a snapshot names.
    pub async fn image_of(&self, tree: Digest) -> Result<Option<Digest>, Error> {
        Ok(self.root(tree).await?.1)
    }

    /// Whether a worker's image left out a cache.
    pub async fn lacks_caches(&self, image: Digest) -> Result<bool, Error> {
        Ok(self
            .listing(image)
            .await?
            .parts
            .values()
            .any(|part| part.entry == Entry::NotKept(Reason::Ignored)))
    }

    /// `tree`, with an image of the workspace if snapshots are to name one.
    pub(crate) async fn name_image(
        &self,
        tree: Digest,
        workspace: &Path,
        cancel: &CancellationToken,
    ) -> Result<Digest, Error> {
        let Some(latest) = &self.imaged else { return Ok(tree) };
        let image = self.follow(workspace, Kind::Image, None, cancel).await?.tree;
        if let Some((_, root)) = latest.lock().filter(|(parts, _)| *parts == [tree, image]) {
            return Ok(root);
        }
        let root = self.put_root(&self.root(tree).await?.0, Some(image)).await?;
        *latest.lock() = Some(([tree, image], root));
        Ok(root)
    }
}

#[cfg(test)]
mod tests;
