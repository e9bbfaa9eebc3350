//! Deferred tools: bound and discoverable, but sent to the model only once it has found them.

mod inventory;
mod ranking;
mod search;

use std::sync::Arc;

use async_trait::async_trait;

use crate::Tool;

pub use search::search_tool;

/// One source of deferred tools: the rarely used built-ins, an MCP server, or the clients.
#[async_trait]
pub trait Shelf: Send + Sync {
    fn category(&self) -> &str;

    /// Those known now, perhaps from a cache, in a stable order. It never waits.
    fn tools(&self) -> Vec<Arc<dyn Tool>>;

    /// Whether a tool of this name is its own, or may be once it has started.
    fn may_have(&self, name: &str) -> bool {
        self.tools().iter().any(|tool| tool.spec().name == name)
    }

    /// Whether it has no tools and expects none, and so is not worth naming to the model.
    fn is_vacant(&self) -> bool {
        false
    }

    /// Waits, for a bounded time, while it is starting. An error says why it has no tools, for the model.
    async fn ready(&self) -> Result<(), String> {
        Ok(())
    }
}

/// Tools that are always there.
pub struct FixedShelf {
    pub category: String,
    pub tools: Vec<Arc<dyn Tool>>,
}

impl Shelf for FixedShelf {
    fn category(&self) -> &str {
        &self.category
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.tools.clone()
    }
}

#[derive(Clone, Default)]
pub struct Catalog(pub Vec<Arc<dyn Shelf>>);

impl Catalog {
    pub fn get(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.0.iter().flat_map(|shelf| shelf.tools()).find(|tool| tool.spec().name == name)
    }

    pub fn may_have(&self, name: &str) -> bool {
        self.0.iter().any(|shelf| shelf.may_have(name))
    }

    /// Like [`Self::get`], but the tool may be on a shelf that is still starting.
    pub async fn wait_for(&self, name: &str) -> Option<Arc<dyn Tool>> {
        if self.get(name).is_none() {
            futures_util::future::join_all(
                self.0.iter().filter(|shelf| shelf.may_have(name)).map(|shelf| shelf.ready()),
            )
            .await;
        }
        self.get(name)
    }
}

#[cfg(test)]
mod tests;
