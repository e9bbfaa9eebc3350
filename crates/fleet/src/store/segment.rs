//! A segment: consecutive records of a log, with copies of their large fields, as one compressed object.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use rutter_core::{Digest, Seq};
use rutter_store::{Record, StoreError};
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::upload::Upload;
use super::{FleetStore, PARALLEL, blocking, failed};

const FORMAT: &[u8; 8] = b"rutseg01";
/// A segment ends once it is this heavy, so that one always fits in memory.
pub(super) const MAX_WEIGHT: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) record: Record,
    pub(super) spilled: Vec<Bytes>,
}

/// The part of a log that an object holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) first_seq: Seq,
    pub(super) last_seq: Seq,
    pub(super) object: String,
    pub(super) weight: usize,
}

type Stored<'a> = (Seq, [u8; 32], Slice<'a>, Vec<Slice<'a>>);

/// Written at once, where serde would write a slice byte by byte.
#[derive(Deserialize)]
struct Slice<'a>(&'a [u8]);

impl Serialize for Slice<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Entry {
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + self.record.bytes.len() + self.spilled.iter().map(Bytes::len).sum::<usize>()
    }

    fn stored(&self) -> Stored<'_> {
        let Record { seq, digest, bytes } = &self.record;
        (*seq, digest.0, Slice(bytes), self.spilled.iter().map(|blob| Slice(blob)).collect())
    }
}

impl Span {
    pub(super) fn of(row: &Row) -> Self {
        let number = |column| row.get::<_, i64>(column).unsigned_abs();
        Self {
            first_seq: number("first_seq"),
            last_seq: number("last_seq"),
            object: row.get("object"),
            weight: number("weight") as usize,
        }
    }

    /// A fork may use only the start of its base's object.
    pub(super) fn within<'a>(&self, entries: &'a [Entry]) -> &'a [Entry] {
        &entries[..entries.partition_point(|entry| entry.record.seq <= self.last_seq)]
    }
}

fn encode(entries: &[Entry]) -> Result<Vec<u8>, StoreError> {
    let plain = postcard::to_stdvec(&Vec::from_iter(entries.iter().map(Entry::stored))).map_err(failed)?;
    let mut compressor = zstd::bulk::Compressor::new(3).map_err(failed)?;
    compressor.include_checksum(true).map_err(failed)?;
    Ok([&FORMAT[..], &compressor.compress(&plain).map_err(failed)?].concat())
}

fn decode(object: &[u8]) -> Option<Arc<[Entry]>> {
    let plain = zstd::decode_all(object.strip_prefix(FORMAT)?).ok()?;
    let entries = postcard::from_bytes::<Vec<Stored>>(&plain).ok()?.into_iter();
    let entries = entries.map(|(seq, digest, bytes, spilled)| Entry {
        record: Record { seq, digest: Digest(digest), bytes: bytes.0.to_vec() },
        spilled: spilled.iter().map(|blob| Bytes::copy_from_slice(blob.0)).collect(),
    });
    Some(entries.collect())
}

impl FleetStore {
    pub(super) async fn upload_segment(&self, entries: Vec<Entry>) -> Result<Upload, StoreError> {
        let entries: Arc<[Entry]> = entries.into();
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(Upload::default());
        };
        let shared = entries.clone();
        let object = self.upload("segments", blocking(move || encode(&shared)).await??).await?;
        let span = Span {
            first_seq: first.record.seq,
            last_seq: last.record.seq,
            object: object.name.clone(),
            weight: entries.iter().map(Entry::weight).sum(),
        };
        self.cache.keep_segment(&object.name, entries);
        Ok(Upload { objects: vec![object], segments: vec![span], ..Upload::default() })
    }

    pub(super) async fn segment(&self, span: Span) -> Result<Arc<[Entry]>, StoreError> {
        if let Some(entries) = self.cache.segment(&span.object) {
            return Ok(entries);
        }
        let path = self.path(&span.object);
        let object = self.backend.bucket.get(&path, None).await?.unwrap_or_default();
        let entries = blocking(move || decode(&object)).await?.ok_or_else(|| {
            let Span { first_seq, last_seq, .. } = span;
            tracing::warn!("{path} is missing or altered");
            StoreError::Damaged(format!("events {first_seq} to {last_seq} are missing or altered"))
        })?;
        self.cache.keep_segment(&span.object, entries.clone());
        Ok(entries)
    }

    pub(super) async fn segments(&self, spans: &[Span]) -> Result<Vec<Arc<[Entry]>>, StoreError> {
        stream::iter(spans.to_vec()).map(|span| self.segment(span)).buffered(PARALLEL).try_collect().await
    }

    /// After this, opening the record reads nothing.
    pub(super) fn offer(&self, entry: &Entry) -> Record {
        entry.spilled.iter().for_each(|blob| self.cache.keep_blob(Digest::of(blob), blob.clone()));
        entry.record.clone()
    }
}
