//! From a session's context to the bytes of a request, encoding each item once.

use std::collections::BTreeMap;

use bytes::Bytes;
use rutter_core::{Item, Prefix, Session};
use rutter_models::Encoder;
use rutter_store::{Blobs, StoreError};

pub(crate) struct RequestBuilder {
    prefix: Prefix,
    encoder: Option<Encoder>,
    /// The revision of the context that the encoder holds, and how many of its items.
    revision: u64,
    items: usize,
}

impl RequestBuilder {
    pub(crate) fn new(prefix: Prefix) -> Self {
        Self { prefix, encoder: None, revision: 0, items: 0 }
    }

    /// A run's prefix is logged with its first request, as the run may start in the middle of a batch.
    pub(crate) fn prefix_unless_logged(&self, session: &Session) -> Option<Prefix> {
        let is_new = self.encoder.is_none() && session.prefix.as_ref() != Some(&self.prefix);
        is_new.then(|| self.prefix.clone())
    }

    /// The items to pass to [`Self::build`]. Apart from it, so that no lock is held while blobs load.
    pub(crate) fn unseen(&mut self, session: &Session) -> Vec<Item> {
        if self.revision != session.context.revision() {
            (self.encoder, self.revision, self.items) = (None, session.context.revision(), 0);
        }
        session.context.items().get(self.items..).unwrap_or_default().to_vec()
    }

    pub(crate) async fn build(&mut self, unseen: Vec<Item>, blobs: &dyn Blobs) -> Result<Bytes, StoreError> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            empty => empty
                .insert(Encoder::new(&self.prefix).map_err(|_| StoreError::TooNew("the request".into()))?),
        };
        for item in unseen {
            let mut images = BTreeMap::new();
            for image in item.images() {
                match blobs.get(image.blob).await {
                    // The encoder puts a note in its place, so the session stays sendable.
                    Err(StoreError::Damaged(_)) => {}
                    bytes => drop(images.insert(image.blob, bytes?)),
                }
            }
            encoder.push(&item, &images);
            self.items += 1;
        }
        Ok(encoder.body())
    }
}
