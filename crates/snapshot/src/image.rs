//! Images: snapshots that hold a whole workspace, so that another machine can carry on in it.

use std::collections::HashSet;
use std::path::Path;

use rutter_core::Digest;

use crate::{Error, Snapshots};

impl Snapshots {
    /// From now on, each snapshot also names an image.
    pub fn with_images(self) -> Self {
        todo!()
    }

    /// `.git` and ignored files too, less declared caches. It costs next to nothing if nothing has changed.
    pub async fn image(&self, _workspace: &Path) -> Result<Digest, Error> {
        todo!()
    }

    /// The image that a snapshot names.
    pub async fn image_of(&self, _tree: Digest) -> Result<Option<Digest>, Error> {
        todo!()
    }

    /// Makes `folder`, which must not exist. Returns the paths that the image left out.
    pub async fn unpack(&self, _image: Digest, _folder: &Path) -> Result<Vec<String>, Error> {
        todo!()
    }

    /// Adds every blob of the image. It does not enter a node that is in `walked`.
    pub async fn reachable_from_image(
        &self,
        _image: Digest,
        _blobs: &mut HashSet<Digest>,
        _walked: &mut HashSet<Digest>,
    ) -> Result<(), Error> {
        todo!()
    }
}
