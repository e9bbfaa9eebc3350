//! Reads an image, which anyone may have crafted.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rutter_core::Digest;
use rutter_store::Blobs;
use tokio::runtime::Handle;

use crate::image::{KEPT_MODE, MAX_IMAGE_ENTRIES, Size};
use crate::plan::content_of;
use crate::scan::MAX_DEPTH;
use crate::tree::{Child, Node, Root, join};
use crate::{Entry, Error, Snapshots, quoted};

/// How many blobs are asked for at once.
pub(crate) const BLOBS_AT_ONCE: usize = 32;
/// Of a folder that is split, most nodes may be empty.
const MAX_NODES: usize = 4 * MAX_IMAGE_ENTRIES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) entry: Entry,
    /// A file's content, in order.
    pub(crate) chunks: Vec<Digest>,
    /// Its content, if that is in no store.
    made: Vec<u8>,
}

impl Part {
    pub(crate) fn file(mode: u32, made: Vec<u8>) -> Self {
        Self { entry: Entry::File { mode, content: Digest::of(&made) }, chunks: Vec::new(), made }
    }
}

impl From<Entry> for Part {
    fn from(entry: Entry) -> Self {
        Self { entry, chunks: Vec::new(), made: Vec::new() }
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    /// By path. None leads out of the top folder, or through anything but folders.
    pub(crate) parts: BTreeMap<Vec<u8>, Part>,
    pub(crate) nodes: HashSet<Digest>,
    size: Size,
}

enum Holds {
    Entries,
    Chunks,
}

/// A node that is yet to be read, and whose it is.
type Pending = (Digest, Arc<[u8]>, Holds);

impl Snapshots {
    pub(crate) async fn listing(&self, image: Digest) -> Result<Listing, Error> {
        let (mut listing, mut named) = (Listing::default(), 0);
        listing.nodes.insert(image);
        let mut level: Vec<Pending> =
            vec![(self.object::<Root>(image).await?.files, Arc::default(), Holds::Entries)];
        while !level.is_empty() {
            let mut next = Vec::new();
            for group in level.chunks(BLOBS_AT_ONCE) {
                let digests = Vec::from_iter(group.iter().map(|(digest, ..)| *digest));
                for (pending, bytes) in group.iter().zip(self.store.get_all(&digests).await?) {
                    let before = next.len();
                    listing.read(pending, postcard::from_bytes(&bytes)?, &mut next)?;
                    named += next.len() - before + 1;
                    if named > MAX_NODES {
                        return Err(Error::BadImage("it has too many parts".into()));
                    }
                }
            }
            level = next;
        }
        Ok(listing)
    }
}

impl Listing {
    fn read(
        &mut self,
        (digest, path, holds): &Pending,
        node: Node,
        next: &mut Vec<Pending>,
    ) -> Result<(), Error> {
        self.nodes.insert(*digest);
        match (node, holds) {
            (Node::Split(parts), Holds::Entries) => {
                next.extend(parts.into_iter().map(|part| (part, path.clone(), Holds::Entries)));
            }
            (Node::Leaf(children), Holds::Entries) => {
                children.into_iter().try_for_each(|(name, child)| self.add(path, &name, child, next))?;
            }
            (Node::Leaf(children), Holds::Chunks) => {
                // A digest takes as much room as a name does.
                self.size.name_bytes += children.len() * size_of::<Digest>();
                let chunks =
                    children.into_values().filter_map(|chunk| content_of(&Some(chunk.entry))).collect();
                if let Some(part) = self.parts.get_mut(&**path) {
                    part.chunks = chunks;
                }
            }
            (Node::Split(_), Holds::Chunks) => return Err(bad(path, "has no content")),
        }
        self.size.check()
    }

    fn add(
        &mut self,
        folder: &[u8],
        name: &[u8],
        child: Child,
        next: &mut Vec<Pending>,
    ) -> Result<(), Error> {
        let (path, mut entry, mut chunks) = (join(folder, name), child.entry, Vec::new());
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(bad(&path, "is no name for a file"));
        }
        if folder.split(|byte| *byte == b'/').count() > MAX_DEPTH {
            return Err(bad(&path, "lies too deep"));
        }
        self.size.add_entry(folder.len() + name.len(), &entry);
        self.size.check()?;
        match (&entry, child.node) {
            (Entry::Folder { .. }, Some(node)) => next.push((node, path.as_slice().into(), Holds::Entries)),
            (Entry::File { .. }, Some(node)) => next.push((node, path.as_slice().into(), Holds::Chunks)),
            (Entry::File { content, .. }, None) => chunks.push(*content),
            (Entry::Symlink { .. } | Entry::NotKept(_), None) => {}
            _ => return Err(bad(&path, "is no file, folder or link")),
        }
        if let Entry::File { mode, .. } | Entry::Folder { mode } = &mut entry {
            *mode &= KEPT_MODE;
        }
        match self.parts.insert(path.clone(), Part { chunks, ..entry.into() }) {
            Some(_) => Err(bad(&path, "is there twice")),
            None => Ok(()),
        }
    }
}

fn bad(path: &[u8], fault: &str) -> Error {
    Error::BadImage(format!("{:.200} {fault}", quoted(path)))
}

/// The contents of some files, fetched ahead in the order in which they will be written. It blocks.
pub(crate) struct Contents<'a> {
    store: &'a dyn Blobs,
    wanted: std::vec::IntoIter<Digest>,
    fetched: std::vec::IntoIter<Vec<u8>>,
    size: Size,
}

impl<'a> Contents<'a> {
    pub(crate) fn of<'p>(store: &'a dyn Blobs, parts: impl Iterator<Item = &'p Part>) -> Self {
        let wanted = Vec::from_iter(parts.flat_map(|part| part.chunks.iter().copied())).into_iter();
        Self { store, wanted, fetched: Default::default(), size: Size::default() }
    }

    /// `part` must be the next of those that it was made of.
    pub(crate) fn write(&mut self, part: &Part, to: &mut impl Write, name: &Path) -> Result<(), Error> {
        to.write_all(&part.made).map_err(Error::at(name))?;
        for _ in &part.chunks {
            if self.fetched.len() == 0 {
                let digests = Vec::from_iter(self.wanted.by_ref().take(BLOBS_AT_ONCE));
                self.fetched = Handle::current().block_on(self.store.get_all(&digests))?.into_iter();
            }
            let bytes = self.fetched.next().ok_or_else(|| Error::BadImage("a part is missing".into()))?;
            self.size.bytes += bytes.len() as u64;
            self.size.check()?;
            to.write_all(&bytes).map_err(Error::at(name))?;
        }
        Ok(())
    }
}
