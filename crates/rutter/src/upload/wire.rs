//! A Host's blobs, over the protocol.

use std::sync::Arc;

use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use rutter_core::Digest;
use rutter_protocol::{Binary, Client, GetBlobs, MAX_BLOBS, Method, MissingBlobs, PutBlobs};
use rutter_store::{Blobs, StoreError};

use crate::failure::Failure;

/// A request ends before the blob that would take it over this size.
const REQUEST_BYTES: usize = 32 << 20;

pub struct Wire {
    client: tokio::sync::Mutex<Client>,
    progress: ProgressBar,
}

impl Wire {
    pub fn new(client: Client) -> Arc<Self> {
        Self::with_progress(client, ProgressBar::hidden())
    }

    /// It counts the bytes that travel, if stderr is a terminal.
    pub fn shown(client: Client) -> Arc<Self> {
        let style = ProgressStyle::with_template("{spinner} {bytes} moved");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        let progress = ProgressBar::new_spinner().with_style(style);
        Self::with_progress(client, progress.with_finish(indicatif::ProgressFinish::AndClear))
    }

    fn with_progress(client: Client, progress: ProgressBar) -> Arc<Self> {
        Arc::new(Self { client: client.into(), progress })
    }

    pub async fn call<M: Method>(&self, request: &M) -> Result<M::Reply, Failure> {
        Ok(self.client.lock().await.call(request).await?)
    }
}

fn lost(failure: Failure) -> StoreError {
    StoreError::Backend(failure.message)
}

#[async_trait]
impl Blobs for Wire {
    async fn put(&self, bytes: Vec<u8>) -> Result<Digest, StoreError> {
        let digest = Digest::of(&bytes);
        self.put_all(vec![bytes]).await.map(|()| digest)
    }

    async fn put_all(&self, blobs: Vec<Vec<u8>>) -> Result<(), StoreError> {
        let digests = Vec::from_iter(blobs.iter().map(|blob| Digest::of(blob)));
        let missing = self.missing(&digests).await?;
        let wanted = blobs.into_iter().zip(digests).filter(|(_, digest)| missing.contains(digest));
        let mut wanted = wanted.map(|(blob, _)| Binary(blob)).peekable();
        while let Some(first) = wanted.next() {
            let (mut bytes, mut blobs) = (first.0.len(), vec![first]);
            while let Some(blob) = wanted.next_if(|blob| bytes + blob.0.len() <= REQUEST_BYTES) {
                bytes += blob.0.len();
                blobs.push(blob);
            }
            self.call(&PutBlobs { blobs }).await.map_err(lost)?;
            self.progress.inc(bytes as u64);
        }
        Ok(())
    }

    async fn get(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        self.get_all(&[digest]).await?.pop().ok_or(StoreError::bad_blob(digest))
    }

    async fn get_all(&self, digests: &[Digest]) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut blobs = Vec::new();
        while let Some(rest @ [first, ..]) = digests.get(blobs.len()..) {
            let reply = self.call(&GetBlobs { digests: rest.to_vec() }).await.map_err(lost)?;
            if reply.is_empty() {
                return Err(StoreError::bad_blob(*first));
            }
            for (Binary(blob), digest) in reply.into_iter().zip(rest) {
                if Digest::of(&blob) != *digest {
                    return Err(StoreError::bad_blob(*digest));
                }
                self.progress.inc(blob.len() as u64);
                blobs.push(blob);
            }
        }
        Ok(blobs)
    }

    async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, StoreError> {
        let mut missing = Vec::new();
        for some in digests.chunks(MAX_BLOBS) {
            missing.extend(self.call(&MissingBlobs { digests: some.to_vec() }).await.map_err(lost)?);
        }
        Ok(missing)
    }
}
