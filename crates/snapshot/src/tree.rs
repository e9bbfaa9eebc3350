//! Snapshots as Merkle trees in the store's blobs, and how they are read.
//!
//! A path is bytes, relative to the workspace, with `/` between its names.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use rutter_core::Digest;
use rutter_store::StoreError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::listing::BLOBS_AT_ONCE;
use crate::{Error, Identity, Snapshots};

/// A folder with more entries is split, so that one change does not store them all again.
pub(crate) const NODE_ENTRIES: usize = 128;
pub(crate) const FAN_OUT: u64 = 32;
pub(crate) const LEVELS: u32 = 12;

/// A mode is the permission bits alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    File {
        mode: u32,
        content: Digest,
    },
    Symlink {
        target: Vec<u8>,
    },
    Folder {
        mode: u32,
    },
    /// Something is there, or may be if this is inside a folder that is not kept. Never write or remove it.
    NotKept(Reason),
    /// Never in a snapshot. In a plan, something that is not kept and goes whole from one path to another.
    Moved(Identity),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    TooLarge,
    Unreadable,
    /// A FIFO, socket or device.
    Special,
    /// By a `.gitignore`. Also every `.git`, and the State Root. In an image: a cache, or a secret.
    Ignored,
}

/// A path, what was there, and what is there.
pub type Difference = (Vec<u8>, Option<Entry>, Option<Entry>);

/// By path, what was there and what is there.
pub(crate) type Compared = BTreeMap<Vec<u8>, [Option<Child>; 2]>;

/// What the digest of a snapshot or an image names.
#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    pub(crate) files: Digest,
    /// The part of `.git` that holds commits.
    pub(crate) git: Option<Digest>,
    /// After a crash, the paths that changed when no call can have been running.
    pub(crate) late: BTreeSet<Vec<u8>>,
    /// Only in a task's result: see [`Snapshots::correct`].
    pub(crate) corrections: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Child {
    pub(crate) entry: Entry,
    /// A folder's node. For a large file in `.git` or in an image, the node of its chunks.
    pub(crate) node: Option<Digest>,
    pub(crate) identity: Option<Identity>,
}

pub(crate) type Children = BTreeMap<Vec<u8>, Child>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Node {
    Leaf(Children),
    /// By `bucket`.
    Split(Vec<Digest>),
}

/// Spreads a folder's names evenly. Each level of nodes splits them by the next bits.
pub(crate) fn rank(name: &[u8]) -> u64 {
    u64::from_be_bytes(blake3::hash(name).as_bytes().first_chunk().copied().unwrap_or_default())
}

/// The ranks that share a node of this level with `rank`.
pub(crate) fn ranks(rank: u64, level: u32) -> RangeInclusive<u64> {
    let rest = u64::MAX >> (level * FAN_OUT.ilog2());
    rank & !rest..=rank | rest
}

fn bucket(name: &[u8], level: u32) -> usize {
    (rank(name).rotate_left((level + 1) * FAN_OUT.ilog2()) % FAN_OUT) as usize
}

/// A path's folder and last name.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = path.rsplitn(2, |byte| *byte == b'/');
    let name = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), name)
}

pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

impl Root {
    pub(crate) fn new(files: Digest, git: Option<Digest>) -> Self {
        Self { files, git, late: BTreeSet::new(), corrections: Vec::new() }
    }
}

impl From<Entry> for Child {
    fn from(entry: Entry) -> Self {
        Self { entry, node: None, identity: None }
    }
}

impl Child {
    fn folder(&self) -> Option<Digest> {
        self.node.filter(|_| matches!(self.entry, Entry::Folder { .. }))
    }

    /// What stands for everything inside a folder that was not looked into.
    fn unknown(&self) -> Option<Self> {
        matches!(self.entry, Entry::NotKept(Reason::Ignored | Reason::Unreadable))
            .then(|| self.entry.clone().into())
    }
}

impl Snapshots {
    async fn encoded(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let bytes = self.store.get(digest).await.map_err(|error| match error {
            StoreError::Damaged(damage) => StoreError::Damaged(format!(
                "a snapshot is gone, as those of old turns are after `rutter gc` ({damage})"
            )),
            other => other,
        })?;
        Ok(bytes)
    }

    pub(crate) async fn object<T: DeserializeOwned>(&self, digest: Digest) -> Result<T, Error> {
        Ok(postcard::from_bytes(&self.encoded(digest).await?)?)
    }

    /// With the image that it names, whose digest follows it in the blob.
    pub(crate) async fn root(&self, tree: Digest) -> Result<(Root, Option<Digest>), Error> {
        let bytes = self.encoded(tree).await?;
        let (root, rest) = postcard::take_from_bytes(&bytes)?;
        Ok((root, (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose()?))
    }

    pub(crate) async fn put_root(&self, root: &Root, image: Option<Digest>) -> Result<Digest, Error> {
        let image = image.as_ref().map(postcard::to_stdvec).transpose()?.unwrap_or_default();
        self.put([postcard::to_stdvec(root)?, image].concat()).await
    }

    pub(crate) async fn children(&self, node: Option<Digest>) -> Result<Children, Error> {
        let (mut all, mut nodes) = (Children::new(), Vec::from_iter(node));
        while let Some(node) = nodes.pop() {
            match self.object(node).await? {
                Node::Leaf(children) => all.extend(children),
                Node::Split(parts) => nodes.extend(parts),
            }
        }
        Ok(all)
    }

    /// The children of two versions of a folder, less the parts that they share.
    async fn unshared(&self, a: Option<Digest>, b: Option<Digest>) -> Result<(Children, Children), Error> {
        let (Some(a), Some(b)) = (a, b) else {
            return Ok((self.children(a).await?, self.children(b).await?));
        };
        let (mut old, mut new, mut pairs) = (Children::new(), Children::new(), vec![(a, b)]);
        while let Some((a, b)) = pairs.pop() {
            match (self.object(a).await?, self.object(b).await?) {
                (Node::Split(a), Node::Split(b)) => {
                    pairs.extend(a.into_iter().zip(b).filter(|(a, b)| a != b))
                }
                (Node::Leaf(a), Node::Leaf(b)) => {
                    old.extend(a);
                    new.extend(b);
                }
                _ => {
                    old.extend(self.children(Some(a)).await?);
                    new.extend(self.children(Some(b)).await?);
                }
            }
        }
        Ok((old, new))
    }

    /// Every path that differs, sorted, so a folder comes before what it holds. A folder that came or went is
    /// listed with all that is in it; one that stayed, only if its mode changed.
    pub async fn diff(&self, a: Digest, b: Digest) -> Result<Vec<Difference>, Error> {
        let entries = |(path, sides): (_, [Option<Child>; 2])| {
            let [was, is] = sides.map(|side| side.map(|child| child.entry));
            (was != is).then_some((path, was, is))
        };
        Ok(self.compare(a, b).await?.into_iter().filter_map(entries).collect())
    }

    /// Like [`Self::diff`], with the paths that hold another file than they did, however alike.
    pub(crate) async fn compare(&self, a: Digest, b: Digest) -> Result<Compared, Error> {
        let mut differences = Compared::new();
        if a == b {
            return Ok(differences);
        }
        let top = |root: Root| Some(Child { node: Some(root.files), ..Entry::Folder { mode: 0 }.into() });
        let mut pending = vec![(Vec::new(), top(self.object(a).await?), top(self.object(b).await?))];
        while let Some((path, a, b)) = pending.pop() {
            let [old_node, new_node] = [&a, &b].map(|side| side.as_ref().and_then(Child::folder));
            if old_node != new_node {
                let (old, new) = self.unshared(old_node, new_node).await?;
                for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                    let was = old.get(name).cloned().or_else(|| a.as_ref()?.unknown());
                    let is = new.get(name).cloned().or_else(|| b.as_ref()?.unknown());
                    if was != is {
                        pending.push((join(&path, name), was, is));
                    }
                }
            }
            let [was, is] = [a, b].map(|side| side.map(|child| Child { node: None, ..child }));
            if was != is {
                differences.insert(path, [was, is]);
            }
        }
        Ok(differences)
    }

    /// `None`: nothing was there.
    pub async fn entry(&self, tree: Digest, path: &[u8]) -> Result<Option<Entry>, Error> {
        let (mut node, mut found) = (Some(self.object::<Root>(tree).await?.files), None::<Child>);
        for name in path.split(|byte| *byte == b'/') {
            let mut level = 0;
            found = found.and_then(|folder| folder.unknown());
            while let Some(digest) = node.take() {
                match self.object(digest).await? {
                    Node::Leaf(mut children) => found = children.remove(name),
                    Node::Split(parts) => node = parts.get(bucket(name, level)).copied(),
                }
                level += 1;
            }
            node = found.as_ref().and_then(Child::folder);
        }
        Ok(found.map(|child| child.entry))
    }

    /// Adds every blob of `tree` to `reached`. `walked` holds the nodes that earlier calls went through: a file
    /// may have the very bytes of a node, so `reached` cannot tell. A tree that is gone reaches nothing.
    pub async fn reachable_from_tree(
        &self,
        tree: Digest,
        reached: &mut HashSet<Digest>,
        walked: &mut HashSet<Digest>,
    ) -> Result<(), Error> {
        if let Some((root, image)) = unless_gone(self.root(tree).await)? {
            reached.insert(tree);
            self.reachable_from_root(root, reached, walked).await?;
            if let Some(image) = image {
                self.reachable_from_image(image, reached, walked).await?;
            }
        }
        Ok(())
    }

    /// As [`Self::reachable_from_tree`].
    pub async fn reachable_from_image(
        &self,
        image: Digest,
        reached: &mut HashSet<Digest>,
        walked: &mut HashSet<Digest>,
    ) -> Result<(), Error> {
        let Some(root) = unless_gone(self.object(image).await)? else { return Ok(()) };
        reached.insert(image);
        self.reachable_from_root(root, reached, walked).await
    }

    async fn reachable_from_root(
        &self,
        Root { files, git, corrections, .. }: Root,
        reached: &mut HashSet<Digest>,
        walked: &mut HashSet<Digest>,
    ) -> Result<(), Error> {
        reached.extend(corrections.iter().filter_map(|(_, was, _)| crate::plan::content_of(was)));
        let mut pending = Vec::from_iter(git.into_iter().chain([files]));
        while !pending.is_empty() {
            let mut group = pending.split_off(pending.len().saturating_sub(BLOBS_AT_ONCE));
            group.retain(|node| walked.insert(*node));
            reached.extend(&group);
            for node in self.surviving(&group).await? {
                match node {
                    Node::Split(parts) => pending.extend(parts),
                    Node::Leaf(children) => {
                        for child in children.into_values() {
                            pending.extend(child.node);
                            reached.extend(crate::plan::content_of(&Some(child.entry)));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// One that is gone must not hide the others.
    async fn surviving(&self, nodes: &[Digest]) -> Result<Vec<Node>, Error> {
        match self.store.get_all(nodes).await {
            Err(StoreError::Damaged(_) | StoreError::TooLarge) => {
                let mut found = Vec::new();
                for node in nodes {
                    found.extend(unless_gone(self.object::<Node>(*node).await)?);
                }
                Ok(found)
            }
            all => Ok(all?.iter().filter_map(|bytes| postcard::from_bytes(bytes).ok()).collect()),
        }
    }
}

pub(crate) fn unless_gone<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Store(StoreError::Damaged(_))) => Ok(None),
        other => other.map(Some),
    }
}
