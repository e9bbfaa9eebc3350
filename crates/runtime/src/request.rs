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
                images.insert(image.blob, blobs.get(image.blob).await?);
            }
            encoder.push(&item, &images);
            self.items += 1;
        }
        Ok(encoder.body())
    }
}
