//! A workspace as it was last seen, in memory, and its encoding as a tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rutter_core::Digest;
use serde::{Deserialize, Serialize};

use crate::image::Size;
use crate::objects::Batch;
use crate::rules::Rules;
use crate::tree::{Child, Children, FAN_OUT, LEVELS, NODE_ENTRIES, Node, Root, join, rank, ranks, split};
use crate::{Entry, Error};

pub(crate) const GIT: &[u8] = b".git";

/// By path. The top folder's is empty.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index(pub(crate) BTreeMap<Vec<u8>, Folder>);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Folder {
    /// By rank and name, so that the entries of one node lie together.
    pub(crate) items: BTreeMap<(u64, Vec<u8>), Item>,
    #[serde(skip)]
    pub(crate) rules: Rules,
    /// The nodes that are stored and still true, by their level and first rank.
    #[serde(skip)]
    nodes: HashMap<(u32, u64), Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) child: Child,
    pub(crate) stamp: Option<Stamp>,
    /// Any later write gives the file another stamp.
    pub(crate) settled: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(meta: &Metadata) -> Self {
        let (modified, changed) = ((meta.mtime(), meta.mtime_nsec()), (meta.ctime(), meta.ctime_nsec()));
        Self { inode: meta.ino(), size: meta.len(), modified, changed }
    }

    /// Whether nothing has been written since. Unlike the whole stamp, it outlasts the loss of another name.
    pub(crate) fn has_content_of(&self, meta: &Metadata) -> bool {
        *self == Self { changed: self.changed, ..Self::of(meta) }
    }

    /// Whether the file system's clock has ticked since the last change. Some tick every two seconds.
    pub(crate) fn is_settled(&self) -> bool {
        let (seconds, nanos) = self.changed;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let age = now.saturating_sub(seconds.saturating_mul(1000).saturating_add(nanos / 1_000_000));
        age > if nanos == 0 { 2100 } else { 50 }
    }
}

impl From<Entry> for Item {
    fn from(entry: Entry) -> Self {
        Self { child: entry.into(), stamp: None, settled: false }
    }
}

impl Index {
    pub(crate) fn item(&mut self, path: &[u8]) -> Option<&mut Item> {
        let (folder, name) = split(path);
        self.0.get_mut(folder)?.items.get_mut(&(rank(name), name.to_vec()))
    }

    pub(crate) fn set(&mut self, path: &[u8], item: Option<Item>) {
        let (folder, name) = split(path);
        let Some(Folder { items, .. }) = self.0.get_mut(folder) else { return };
        let (key, new) = ((rank(name), name.to_vec()), item.as_ref().map(|item| item.child.clone()));
        let old = match item {
            Some(item) => items.insert(key, item),
            None => items.remove(&key),
        };
        if old.map(|item| item.child) != new {
            self.outdate(path);
        }
    }

    /// Drops the nodes on the way to `path`.
    fn outdate(&mut self, mut path: &[u8]) {
        while !path.is_empty() {
            let (parent, name) = split(path);
            if let Some(folder) = self.0.get_mut(parent).filter(|folder| !folder.nodes.is_empty()) {
                let rank = rank(name);
                (0..=LEVELS).for_each(|level| _ = folder.nodes.remove(&(level, *ranks(rank, level).start())));
            }
            path = parent;
        }
    }

    /// Drops the folder at `path`, if there is one, and all below it.
    pub(crate) fn remove_folder(&mut self, path: &[u8]) {
        if self.0.remove(path).is_some() {
            self.outdate(path);
            // `0` follows `/`.
            self.0.extract_if([path, b"/"].concat()..[path, b"0"].concat(), |_, _| true).for_each(drop);
        }
    }

    pub(crate) fn left_out(&self) -> Vec<String> {
        let items =
            self.0.iter().flat_map(|(path, folder)| folder.items.iter().map(move |item| (path, item)));
        let left_out = items.filter(|(_, (_, item))| matches!(item.child.entry, Entry::NotKept(_)));
        let paths = BTreeSet::from_iter(left_out.map(|(path, ((_, name), _))| join(path, name)));
        paths.iter().map(|path| String::from_utf8_lossy(path).into_owned()).collect()
    }

    /// Stores the nodes that have changed.
    pub(crate) fn encode(&mut self, batch: &mut Batch) -> Result<Digest, Error> {
        let files = self.node(b"", 0, 0, batch)?;
        let git = if self.0.contains_key(GIT) { Some(self.node(GIT, 0, 0, batch)?) } else { None };
        batch.add(postcard::to_stdvec(&Root::new(files, git))?)
    }

    /// In an image, `.git` is among the files. What grew little by little must keep to the limits too.
    pub(crate) fn encode_image(&mut self, batch: &mut Batch) -> Result<Digest, Error> {
        let mut size = Size::default();
        for (path, folder) in &self.0 {
            for ((_, name), item) in &folder.items {
                size.add_entry(path.len() + name.len(), &item.child.entry);
                size.bytes += item.stamp.map_or(0, |stamp| stamp.size);
            }
        }
        size.check()?;
        let files = self.node(b"", 0, 0, batch)?;
        batch.add(postcard::to_stdvec(&Root::new(files, None))?)
    }

    fn node(&mut self, path: &[u8], level: u32, first: u64, batch: &mut Batch) -> Result<Digest, Error> {
        let folder = self.0.entry(path.to_vec()).or_default();
        if let Some(digest) = folder.nodes.get(&(level, first)) {
            return Ok(*digest);
        }
        let span = ranks(first, level);
        let items =
            folder.items.range((first, Vec::new())..).take_while(|((rank, _), _)| span.contains(rank));
        let node = if level < LEVELS && items.clone().nth(NODE_ENTRIES).is_some() {
            let width = ranks(0, level + 1).end() + 1;
            let parts = (0..FAN_OUT).map(|part| self.node(path, level + 1, first + part * width, batch));
            Node::Split(parts.collect::<Result<_, _>>()?)
        } else {
            let mut children: Children =
                items.map(|((_, name), item)| (name.clone(), item.child.clone())).collect();
            for (name, child) in &mut children {
                if let Entry::Folder { .. } = child.entry {
                    child.node = Some(self.node(&join(path, name), 0, 0, batch)?);
                }
            }
            Node::Leaf(children)
        };
        let digest = batch.add(postcard::to_stdvec(&node)?)?;
        self.0.entry(path.to_vec()).or_default().nodes.insert((level, first), digest);
        Ok(digest)
    }
}
