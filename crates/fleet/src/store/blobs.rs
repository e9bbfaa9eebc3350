//! A tenant's blobs. A writer's wait in memory for its next commit, and then share one pack.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use bytes::Bytes;
use rutter_core::Digest;
use rutter_store::{Blobs, MAX_BLOB_BYTES, StoreError};

use super::pack::{PACK_BYTES, ROWS_PER_QUERY};
use super::upload::{Upload, runs};
use super::{FleetStore, Rights, blocking, digest, failed, keys};

/// With more than this waiting, `put` stores it all before it returns.
const PENDING_BYTES: usize = 8 << 20;
/// An image names blobs without their sizes, and a tenant may have crafted it.
const MAX_READ_BYTES: usize = 256 << 20;

/// A blob stays here until the database names it, so each commit covers all that was put before it.
#[derive(Default)]
pub(super) struct Pending {
    blobs: HashMap<Digest, Bytes>,
    bytes: usize,
}

pub(super) type Named = Vec<(Digest, Bytes)>;

impl FleetStore {
    pub(super) fn pending(&self) -> Named {
        self.pending.lock().blobs.iter().map(|(digest, bytes)| (*digest, bytes.clone())).collect()
    }

    pub(super) fn no_longer_pending(&self, blobs: Named) {
        let mut pending = self.pending.lock();
        for (digest, bytes) in blobs {
            pending.bytes -= pending.blobs.remove(&digest).map_or(0, |bytes| bytes.len());
            self.cache.keep_blob(digest, bytes);
        }
    }

    /// Packs those that are not stored yet.
    pub(super) async fn upload_blobs(&self, blobs: &Named) -> Result<Upload, StoreError> {
        let mut known = self.touch(&Vec::from_iter(blobs.iter().map(|(digest, _)| *digest))).await?;
        let new = Vec::from_iter(blobs.iter().filter(|(digest, _)| known.insert(*digest)).cloned());
        if new.is_empty() {
            return Ok(Upload::default());
        }
        let packed = blocking(move || compress(new)).await?.map_err(failed)?;
        if matches!(self.rights, Rights::Reader) {
            self.check_room(packed.iter().map(|(_, bytes)| bytes.len() as u64).sum()).await?;
        }
        let mut upload = Upload::default();
        for run in runs(packed, PACK_BYTES, |(_, bytes)| bytes.len()) {
            upload = upload.and(self.upload_pack(run).await?);
        }
        Ok(upload)
    }

    pub(super) async fn store_now(&self, blobs: Named) -> Result<(), StoreError> {
        self.register(self.upload_blobs(&blobs).await?).await?;
        self.no_longer_pending(blobs);
        Ok(())
    }

    /// Those that are stored. The caller will rely on them, so a collection must now spare them as if they were new.
    async fn touch(&self, digests: &[Digest]) -> Result<HashSet<Digest>, StoreError> {
        let sql = "UPDATE blobs SET touched_at = now(), unreached_at = NULL WHERE tenant = $1 AND digest = ANY (ARRAY(
                       SELECT digest FROM blobs WHERE tenant = $1 AND digest = ANY ($2) AND NOT damaged
                       ORDER BY digest FOR UPDATE
                   )) RETURNING digest";
        let mut stored = HashSet::new();
        for some in digests.chunks(ROWS_PER_QUERY) {
            for row in self.query(sql, &[&keys(some)]).await? {
                stored.insert(digest(row.get(0))?);
            }
        }
        Ok(stored)
    }

    /// Leaves out those that are missing or altered.
    pub(super) async fn find(&self, digests: &[Digest]) -> Result<HashMap<Digest, Bytes>, StoreError> {
        let (mut found, mut wanted) = (HashMap::new(), Vec::new());
        for digest in HashSet::<Digest>::from_iter(digests.iter().copied()) {
            let waiting = self.pending.lock().blobs.get(&digest).cloned();
            match waiting.or_else(|| self.cache.blob(digest)) {
                Some(bytes) => drop(found.insert(digest, bytes)),
                None => wanted.push(digest),
            }
        }
        let mut located = self.locate(&wanted).await?;
        while !located.is_empty() {
            if located.iter().map(|(place, _)| place.length).sum::<u64>() > MAX_READ_BYTES as u64 {
                return Err(StoreError::TooLarge);
            }
            let packed = self.read_packed(located.clone()).await?;
            for (digest, bytes) in blocking(move || expand(packed)).await?? {
                self.cache.keep_blob(digest, bytes.clone());
                found.insert(digest, bytes);
            }
            // Those that failed may have been moved to another pack meanwhile.
            located.retain(|(place, _)| !found.contains_key(&place.digest));
            let tried: HashMap<_, _> =
                located.into_iter().map(|(place, _)| (place.digest, place.pack)).collect();
            let damaged: Vec<_>;
            (damaged, located) = (self.locate(&Vec::from_iter(tried.keys().copied())).await?.into_iter())
                .partition(|(place, _)| tried.get(&place.digest) == Some(&place.pack));
            if !damaged.is_empty() {
                let sql = "UPDATE blobs SET damaged = true WHERE tenant = $1 AND digest = ANY ($2)";
                self.query(sql, &[&keys(damaged.iter().map(|(place, _)| &place.digest))]).await?;
            }
        }
        Ok(found)
    }

    async fn accept(&self, blobs: Named) -> Result<(), StoreError> {
        if blobs.iter().any(|(_, bytes)| bytes.len() > MAX_BLOB_BYTES) {
            return Err(StoreError::TooLarge);
        }
        if matches!(self.rights, Rights::Reader) {
            return self.store_now(blobs).await;
        }
        let is_full = || {
            let pending = self.pending.lock();
            pending.bytes > PENDING_BYTES || pending.blobs.len() > ROWS_PER_QUERY
        };
        for (digest, bytes) in blobs {
            let (mut pending, size) = (self.pending.lock(), bytes.len());
            if pending.blobs.insert(digest, bytes).is_none() {
                pending.bytes += size;
            }
        }
        if is_full() {
            let _alone = self.upkeep.flushing.lock().await;
            if is_full() {
                self.store_now(self.pending()).await?;
            }
        }
        Ok(())
    }
}

fn compress(blobs: Named) -> std::io::Result<Named> {
    let mut compressor = zstd::bulk::Compressor::new(3)?;
    blobs.into_iter().map(|(digest, bytes)| Ok((digest, compressor.compress(&bytes)?.into()))).collect()
}

/// Leaves out those that do not match their names.
fn expand(packed: HashMap<Digest, Bytes>) -> Result<Named, StoreError> {
    let (mut blobs, mut room) = (Vec::new(), MAX_READ_BYTES);
    for (digest, packed) in packed {
        if let Some(bytes) = zstd::decode_all(&*packed).ok().filter(|bytes| Digest::of(bytes) == digest) {
            room = room.checked_sub(bytes.len()).ok_or(StoreError::TooLarge)?;
            blobs.push((digest, bytes.into_boxed_slice().into()));
        }
    }
    Ok(blobs)
}

#[async_trait]
impl Blobs for FleetStore {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        let digest = Digest::of(&bytes);
        self.accept(vec![(digest, bytes.into())]).await.map(|()| digest)
    }

    async fn put_all(&self, blobs: Vec<Vec<u8>>) -> Result<(), StoreError> {
        self.accept(blobs.into_iter().map(|bytes| (Digest::of(&bytes), bytes.into())).collect()).await
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.find(&[digest]).await?.remove(&digest).map(Vec::from).ok_or_else(|| StoreError::bad_blob(digest))
    }

    async fn get_all(&self, digests: &[Digest]) -> Result<Vec<Vec<u8>>, StoreError> {
        let found = self.find(digests).await?;
        if digests.iter().filter_map(|digest| found.get(digest)).map(Bytes::len).sum::<usize>()
            > MAX_READ_BYTES
        {
            return Err(StoreError::TooLarge);
        }
        let get = |digest| {
            found.get(digest).map(|bytes| bytes.to_vec()).ok_or_else(|| StoreError::bad_blob(*digest))
        };
        digests.iter().map(get).collect()
    }

    async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, StoreError> {
        let mut missing = digests.to_vec();
        missing.retain(|digest| !self.pending.lock().blobs.contains_key(digest));
        let stored = self.touch(&missing).await?;
        missing.retain(|digest| !stored.contains(digest));
        Ok(missing)
    }
}
