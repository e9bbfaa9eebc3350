//! What has been read or written lately. All stores of a process share one limit, but no entry.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use rutter_core::Digest;

use super::segment::Entry;

/// There are two generations. The older goes when the newer is full.
const GENERATION_BYTES: usize = 96 << 20;
const BYTES_PER_ITEM: usize = 200;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Blob(Digest),
    Object(String),
}

#[derive(Clone)]
enum Item {
    Bytes(Bytes),
    Segment(Arc<[Entry]>),
}

/// By store, with the bytes that its items take.
type Generation = HashMap<u64, (HashMap<Key, Item>, usize)>;

#[derive(Default)]
struct Generations {
    newer: Generation,
    newer_bytes: usize,
    older: Generation,
}

static SHARED: LazyLock<Mutex<Generations>> = LazyLock::new(Mutex::default);

pub(super) struct Cache(u64);

impl Cache {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn blob(&self, digest: Digest) -> Option<Bytes> {
        if let Item::Bytes(bytes) = self.get(Key::Blob(digest))? { Some(bytes) } else { None }
    }

    pub(super) fn pack(&self, name: &str) -> Option<Bytes> {
        if let Item::Bytes(bytes) = self.get(Key::Object(name.to_owned()))? { Some(bytes) } else { None }
    }

    pub(super) fn segment(&self, name: &str) -> Option<Arc<[Entry]>> {
        if let Item::Segment(entries) = self.get(Key::Object(name.to_owned()))? {
            Some(entries)
        } else {
            None
        }
    }

    pub(super) fn keep_blob(&self, digest: Digest, bytes: Bytes) {
        self.keep(Key::Blob(digest), Item::Bytes(bytes));
    }

    pub(super) fn keep_pack(&self, name: &str, bytes: Bytes) {
        self.keep(Key::Object(name.to_owned()), Item::Bytes(bytes));
    }

    pub(super) fn keep_segment(&self, name: &str, entries: Arc<[Entry]>) {
        self.keep(Key::Object(name.to_owned()), Item::Segment(entries));
    }

    fn get(&self, key: Key) -> Option<Item> {
        let mut shared = SHARED.lock();
        if let Some(item) = shared.newer.get(&self.0).and_then(|(items, _)| items.get(&key)) {
            return Some(item.clone());
        }
        let item = shared.older.get_mut(&self.0)?.0.remove(&key)?;
        drop(shared);
        self.keep(key, item.clone());
        Some(item)
    }

    fn keep(&self, key: Key, item: Item) {
        let size = BYTES_PER_ITEM
            + match &item {
                Item::Bytes(bytes) => bytes.len(),
                Item::Segment(entries) => entries.iter().map(Entry::weight).sum(),
            };
        let mut shared = SHARED.lock();
        if shared.newer_bytes + size > GENERATION_BYTES {
            shared.older = std::mem::take(&mut shared.newer);
            shared.newer_bytes = 0;
        }
        let (items, bytes) = shared.newer.entry(self.0).or_default();
        if items.insert(key, item).is_none() {
            *bytes += size;
            shared.newer_bytes += size;
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        let mut shared = SHARED.lock();
        shared.older.remove(&self.0);
        shared.newer_bytes -= shared.newer.remove(&self.0).map_or(0, |(_, bytes)| bytes);
    }
}
