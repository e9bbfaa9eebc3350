//! From a session's context to the bytes of a request, encoding each item once.

use std::collections::BTreeMap;

use bytes::Bytes;
use rutter_core::{Item, Prefix, Session, ToolSpec};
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

    /// A run may start in the middle of a batch, and its prefix then waits for the batch's end.
    pub(crate) fn prefix_unless_logged(&self, session: &Session) -> Option<Prefix> {
        let is_new = self.encoder.is_none()
            && session.open_calls().is_empty()
            && session.prefix.as_ref() != Some(&self.prefix);
        is_new.then(|| self.prefix.clone())
    }

    /// What [`Self::build`] needs of the session. Apart from it, so that no lock is held while blobs load.
    pub(crate) fn unseen(&mut self, session: &Session) -> Unseen {
        if let Some((prefix, item)) = session.summary_request() {
            return Unseen::Summary(Box::new(prefix), item);
        }
        if self.revision != session.context.revision() {
            (self.encoder, self.revision, self.items) = (None, session.context.revision(), 0);
        }
        let items = session.context.items().get(self.items..).unwrap_or_default().to_vec();
        Unseen::Step { items, found: session.found_tools().to_vec() }
    }

    pub(crate) async fn build(&mut self, unseen: Unseen, blobs: &dyn Blobs) -> Result<Bytes, StoreError> {
        let encoder_for =
            |prefix: &Prefix| Encoder::new(prefix).map_err(|_| StoreError::TooNew("the request".into()));
        let (items, found) = match unseen {
            Unseen::Step { items, found } => (items, found),
            Unseen::Summary(prefix, item) => {
                let mut encoder = encoder_for(&prefix)?;
                encoder.push(&item, &BTreeMap::new());
                return Ok(encoder.body(&[]));
            }
        };
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            empty => empty.insert(encoder_for(&self.prefix)?),
        };
        for item in items {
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
        Ok(encoder.body(&found))
    }
}

pub(crate) enum Unseen {
    Step { items: Vec<Item>, found: Vec<ToolSpec> },
    Summary(Box<Prefix>, Item),
}
