//! A pack: blobs, each compressed alone, after an index from which the database's can be rebuilt.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rutter_core::Digest;
use rutter_store::StoreError;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::upload::{Place, Upload, runs};
use super::{FleetStore, PARALLEL, digest, keys};

/// Then the number of blobs, then each one's digest and length. Numbers take four bytes, the lowest first.
const FORMAT: &[u8; 8] = b"rutpak01";
const HEADER_BYTES: u64 = 12;
pub(super) const INDEX_ENTRY_BYTES: u64 = 36;
pub(super) const PACK_BYTES: usize = 16 << 20;
/// Such a pack is read whole, and so is a gap of this size: that costs less than another request.
const SMALL_BYTES: u64 = 512 << 10;
pub(super) const ROWS_PER_QUERY: usize = 5000;

/// A blob's place, and the size of its pack.
pub(super) type Located = (Place, u64);

fn places(pack: &str, index: &[(Digest, u64)]) -> Vec<Place> {
    let mut end = HEADER_BYTES + INDEX_ENTRY_BYTES * index.len() as u64;
    let place = |&(digest, length): &(Digest, u64)| {
        end += length;
        Place { digest, pack: pack.to_owned(), start: end - length, length }
    };
    index.iter().map(place).collect()
}

/// From the columns `digest, pack, start, length` and the pack's size.
pub(super) fn located(row: &Row) -> Result<Located, StoreError> {
    let number = |column| row.get::<_, Option<i64>>(column).map_or(u64::MAX, i64::unsigned_abs);
    Ok((
        Place { digest: digest(row.get(0))?, pack: row.get(1), start: number(2), length: number(3) },
        number(4),
    ))
}

/// The requests that cover `located`, each with the blobs that it brings.
fn requests(mut located: Vec<Located>) -> Vec<(String, Range<u64>, Vec<Place>)> {
    located.sort_by(|(a, _), (b, _)| (&a.pack, a.start).cmp(&(&b.pack, b.start)));
    let mut requests = Vec::<(String, Range<u64>, Vec<Place>)>::new();
    for (place, size) in located {
        let wanted = if size <= SMALL_BYTES { 0..size } else { place.start..place.start + place.length };
        match requests.last_mut() {
            Some((pack, range, places)) if *pack == place.pack && wanted.start <= range.end + SMALL_BYTES => {
                range.end = wanted.end;
                places.push(place);
            }
            _ => requests.push((place.pack.clone(), wanted, vec![place])),
        }
    }
    requests
}

impl FleetStore {
    /// The blobs are compressed already.
    pub(super) async fn upload_pack(&self, blobs: Vec<(Digest, Bytes)>) -> Result<Upload, StoreError> {
        if blobs.is_empty() {
            return Ok(Upload::default());
        }
        let index = Vec::from_iter(blobs.iter().map(|(digest, bytes)| (*digest, bytes.len() as u64)));
        let mut pack = [&FORMAT[..], &(index.len() as u32).to_le_bytes()].concat();
        for (digest, length) in &index {
            pack.extend_from_slice(&digest.0);
            pack.extend_from_slice(&(*length as u32).to_le_bytes());
        }
        blobs.into_iter().for_each(|(_, bytes)| pack.extend_from_slice(&bytes));
        let object = self.upload("packs", pack).await?;
        Ok(Upload { blobs: places(&object.name, &index), objects: vec![object], ..Upload::default() })
    }

    /// `None`: it is no whole pack.
    pub(super) async fn pack_index(&self, pack: &str, size: u64) -> Result<Option<Vec<Place>>, StoreError> {
        if size < HEADER_BYTES {
            return Ok(None);
        }
        let path = self.path(pack);
        let mut start =
            self.backend.bucket.get(&path, Some(0..size.min(64 << 10))).await?.unwrap_or_default();
        let Some(count) = start.strip_prefix(FORMAT).and_then(<[u8]>::first_chunk) else { return Ok(None) };
        let end = HEADER_BYTES + INDEX_ENTRY_BYTES * u64::from(u32::from_le_bytes(*count));
        if (start.len() as u64..=size).contains(&end) {
            start = self.backend.bucket.get(&path, Some(0..end)).await?.unwrap_or_default();
        }
        let Some(index) = start.get(HEADER_BYTES as usize..end as usize) else { return Ok(None) };
        let entries = index.chunks(INDEX_ENTRY_BYTES as usize).filter_map(|entry| {
            Some((Digest(*entry.first_chunk()?), u32::from_le_bytes(*entry.last_chunk()?).into()))
        });
        Ok(Some(places(pack, &Vec::from_iter(entries))))
    }

    /// Leaves out those that are not stored.
    pub(super) async fn locate(&self, digests: &[Digest]) -> Result<Vec<Located>, StoreError> {
        let sql = "SELECT digest, pack, start, length, (SELECT bytes FROM objects WHERE tenant = $1 AND name = pack)
                   FROM unnest($2::bytea[]) AS wanted,
                   LATERAL (SELECT * FROM blobs WHERE tenant = $1 AND digest = wanted LIMIT 1) AS found";
        let mut located = Vec::new();
        for some in digests.chunks(ROWS_PER_QUERY) {
            for row in self.query(sql, &[&keys(some)]).await? {
                located.push(self::located(&row)?);
            }
        }
        Ok(located)
    }

    /// Still compressed. Leaves out those whose pack is gone.
    pub(super) async fn read_packed(
        &self,
        located: Vec<Located>,
    ) -> Result<HashMap<Digest, Bytes>, StoreError> {
        let reads = stream::iter(requests(located)).map(|(pack, range, places)| async move {
            let bytes = self.read_range(&pack, range.clone()).await?;
            let blobs = places.into_iter().filter_map(|place| {
                let start = (place.start - range.start) as usize;
                Some((place.digest, Bytes::copy_from_slice(bytes.get(start..start + place.length as usize)?)))
            });
            Ok::<_, StoreError>(Vec::from_iter(blobs))
        });
        let (mut reads, mut packed) = (reads.buffer_unordered(PARALLEL), HashMap::new());
        while let Some(blobs) = reads.next().await {
            packed.extend(blobs?);
        }
        Ok(packed)
    }

    async fn read_range(&self, pack: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        // No blob starts at 0, so such a range is a whole small pack.
        let whole = range.start == 0;
        if let Some(bytes) = self.cache.pack(pack).filter(|_| whole) {
            return Ok(bytes);
        }
        let bytes = self.backend.bucket.get(&self.path(pack), (!whole).then_some(range)).await?;
        bytes.iter().filter(|_| whole).for_each(|bytes| self.cache.keep_pack(pack, bytes.clone()));
        Ok(bytes.unwrap_or_default())
    }

    /// Copies the blobs into new packs, and drops each old one that this empties.
    pub(super) async fn repack(&self, located: Vec<Located>) -> Result<(), StoreError> {
        for run in runs(located, PACK_BYTES, |(place, _)| (place.length + INDEX_ENTRY_BYTES) as usize) {
            let mut from = Vec::from_iter(run.iter().map(|(place, _)| place.pack.clone()));
            from.dedup();
            let upload = self.upload_pack(self.read_packed(run).await?.into_iter().collect()).await?;
            self.query("SELECT move_blobs($1, $2, $3)", &[&Json(upload), &from]).await?;
        }
        Ok(())
    }
}
