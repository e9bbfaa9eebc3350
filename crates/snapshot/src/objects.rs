//! Reads files into the store. All of it blocks.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use rutter_core::Digest;
use rutter_store::Blobs;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::image::Size;
use crate::index::{Item, Stamp};
use crate::scan::in_git;
use crate::scrub::{is_git_config, is_reflog, without_credentials, without_logins};
use crate::tracker::Kind;
use crate::tree::{Child, Children, Node, split};
use crate::{Entry, Error, Identity, MAX_FILE_BYTES, Reason};

pub(crate) const CHUNK_BYTES: u64 = 4 << 20;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_BLOBS: usize = 512;
const FILES_PER_THREAD: usize = 32;
const MAX_THREADS: usize = 8;

/// Blobs on their way to the store.
#[derive(Clone)]
pub(crate) struct Batch {
    store: Arc<dyn Blobs>,
    runtime: Handle,
    blobs: Vec<Vec<u8>>,
    bytes: usize,
    /// These are in the store.
    pub(crate) stored: Arc<HashSet<Digest>>,
    discards: bool,
}

impl Batch {
    pub(crate) fn new(store: Arc<dyn Blobs>) -> Self {
        Self {
            store,
            runtime: Handle::current(),
            blobs: Vec::new(),
            bytes: 0,
            stored: Arc::default(),
            discards: false,
        }
    }

    /// It only names blobs, and stores none.
    pub(crate) fn discarding(store: Arc<dyn Blobs>) -> Self {
        Self { discards: true, ..Self::new(store) }
    }

    pub(crate) fn get(&self, digest: Digest) -> Option<Vec<u8>> {
        self.runtime.block_on(self.store.get(digest)).ok()
    }

    pub(crate) fn add(&mut self, blob: Vec<u8>) -> Result<Digest, Error> {
        let digest = Digest::of(&blob);
        if self.discards || self.stored.contains(&digest) {
            return Ok(digest);
        }
        self.bytes += blob.len();
        self.blobs.push(blob);
        if self.bytes >= BATCH_BYTES || self.blobs.len() >= BATCH_BLOBS {
            self.flush()?;
        }
        Ok(digest)
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        if !self.blobs.is_empty() {
            self.bytes = 0;
            self.runtime.block_on(self.store.put_all(std::mem::take(&mut self.blobs)))?;
        }
        Ok(())
    }
}

const READING: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Follows no link below `top`, even one that a running command has just put there.
pub(crate) fn open_folder(top: &Path, path: &[u8]) -> io::Result<OwnedFd> {
    let mut folder = rustix::fs::open(top, READING | OFlags::DIRECTORY, Mode::empty())?;
    for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
        folder = rustix::fs::openat(&folder, name, READING | OFlags::DIRECTORY, Mode::empty())?;
    }
    Ok(folder)
}

pub(crate) fn names_in(top: &Path, folder: &[u8], most: usize) -> io::Result<BTreeSet<Vec<u8>>> {
    let names = Dir::new(open_folder(top, folder)?)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
    names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).take(most).collect()
}

/// What stands for a path that could not be read. An image does not pass over a fault of the machine.
pub(crate) fn unread(error: Error, kind: Kind) -> Result<Option<Item>, Error> {
    let Error::Io { source, .. } = &error else { return Err(error) };
    // Something of another kind has just taken its place.
    let replaced = source.kind() == ErrorKind::InvalidInput
        || matches!(Errno::from_io_error(source), Some(Errno::LOOP | Errno::NXIO));
    if matches!(source.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
        Ok(None)
    } else if kind == Kind::Snapshot || replaced || source.kind() == ErrorKind::PermissionDenied {
        Ok(Some(Entry::NotKept(Reason::Unreadable).into()))
    } else {
        Err(error)
    }
}

/// As `open_folder`, and it waits for no FIFO.
pub(crate) fn open_file(top: &Path, path: &[u8]) -> io::Result<File> {
    let (folder, name) = split(path);
    let file = File::from(rustix::fs::openat(open_folder(top, folder)?, name, READING, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// What is at a path. `None`: nothing.
type Found = (Vec<u8>, Option<Item>);

/// Stores the files, several at a time. What is left in `batch` has yet to be flushed.
pub(crate) fn store_files(
    workspace: &Path,
    paths: Vec<Vec<u8>>,
    kind: Kind,
    batch: &mut Batch,
    cancel: &CancellationToken,
) -> Result<Vec<Found>, Error> {
    let helpers = match paths.len() / FILES_PER_THREAD {
        0 => 0,
        wanted => {
            wanted.min(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) - 1)
        }
    };
    let queue = Mutex::new(paths);
    let next = || queue.lock().pop();
    let work = |batch: &mut Batch| {
        let read = std::iter::from_fn(next).map(|path| {
            let item = store_file(workspace, &path, kind, batch, cancel).map(Some);
            Ok((path, item.or_else(|error| unread(error, kind))?))
        });
        read.collect::<Result<Vec<Found>, Error>>()
    };
    std::thread::scope(|scope| {
        let spawn = |mut batch: Batch| {
            let help = move || work(&mut batch).and_then(|found| batch.flush().map(|()| found));
            std::thread::Builder::new().spawn_scoped(scope, help).ok()
        };
        let threads: Vec<_> = std::iter::repeat_n(&*batch, helpers).cloned().filter_map(spawn).collect();
        let mut found = work(batch)?;
        for thread in threads {
            found.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(found)
    })
}

fn store_file(
    workspace: &Path,
    path: &[u8],
    kind: Kind,
    batch: &mut Batch,
    cancel: &CancellationToken,
) -> Result<Item, Error> {
    let file = open_file(workspace, path).map_err(Error::at(workspace))?;
    let meta = file.metadata().map_err(Error::at(workspace))?;
    // Taken before the content, so that a write in between shows as a change.
    let (stamp, mode) = (Stamp::of(&meta), meta.mode() & 0o7777);
    let settled = stamp.is_settled();
    let read = |limit: u64| {
        if cancel.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let mut bytes = Vec::with_capacity(limit.min(meta.len()) as usize);
        (&file).take(limit).read_to_end(&mut bytes).map(|_| bytes).map_err(Error::at(workspace))
    };
    let is_whole = kind != Kind::Snapshot;
    if is_whole {
        Size { bytes: meta.len(), ..Size::default() }.check()?;
    }
    let child = if kind == Kind::Export && is_git_config(path) {
        Entry::File { mode, content: batch.add(without_credentials(&read(CHUNK_BYTES)?))? }.into()
    } else if kind == Kind::Export && is_reflog(path) {
        Entry::File { mode, content: batch.add(without_logins(&read(meta.len())?))? }.into()
    } else if (is_whole || in_git(path)) && meta.len() > CHUNK_BYTES {
        let mut chunks = Children::new();
        for number in 0..meta.len().div_ceil(CHUNK_BYTES) {
            let entry = Entry::File { mode, content: batch.add(read(CHUNK_BYTES)?)? };
            chunks.insert(number.to_be_bytes().to_vec(), entry.into());
        }
        let node = batch.add(postcard::to_stdvec(&Node::Leaf(chunks))?)?;
        Child { node: Some(node), ..Entry::File { mode, content: node }.into() }
    } else if is_whole {
        Entry::File { mode, content: batch.add(read(CHUNK_BYTES)?)? }.into()
    } else {
        let entry = match read(MAX_FILE_BYTES + 1)? {
            bytes if bytes.len() as u64 > MAX_FILE_BYTES => Entry::NotKept(Reason::TooLarge),
            bytes => Entry::File { mode, content: batch.add(bytes)? },
        };
        Child { entry, node: None, identity: Identity::of(&workspace.join(OsStr::from_bytes(path)), &meta) }
    };
    Ok(Item { child, stamp: Some(stamp), settled })
}
