//! Placeholder.

use std::sync::Arc;

use rutter_core::SessionId;
use rutter_store::{Store, StoreError};

use crate::backend::Backend;

pub enum Rights {
    /// A gateway's: it reads, and its blobs are durable when `put` returns.
    Reader,
    /// A worker's, while `leases.token` for this session is this one.
    Lease { session: SessionId, token: i64 },
    /// For a tool, beside which no worker runs.
    All,
}

pub struct FleetStore {}

impl FleetStore {
    pub fn new(_backend: Backend, _tenant: &str, _rights: Rights) -> Arc<Self> {
        todo!()
    }

    pub fn as_store(self: Arc<Self>) -> Arc<dyn Store> {
        todo!()
    }

    /// As the session goes idle: merges its segments and small packs, and writes its manifest.
    pub async fn settle(&self, _session: &SessionId) -> Result<(), StoreError> {
        todo!()
    }
}
