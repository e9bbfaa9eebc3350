//! What the loop knows of a model.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rutter_core::{Block, Delta, Stop, Usage};

#[async_trait]
pub trait Model: Send + Sync {
    /// Sends one request, once, and reads the whole reply. Dropping the future abandons it.
    async fn respond(&self, body: Bytes, on_delta: &(dyn Fn(Delta) + Sync)) -> Result<Reply, ModelError>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub blocks: Vec<Block>,
    /// One for each [`Block::Call`], in the same order.
    pub calls: Vec<ProposedCall>,
    pub stop: Stop,
    pub usage: Usage,
}

/// A call exactly as the model wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProposedCall {
    pub name: String,
    pub arguments: String,
}

/// One line for a person. It is logged, so it holds no key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}. {advice}")]
pub struct ModelError {
    pub kind: ErrorKind,
    pub cause: String,
    /// What to do, once Rutter has given up.
    pub advice: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The same request may succeed later.
    Transient { retry_after: Option<Duration> },
    /// No connection could be made.
    Unreachable,
    /// The request is larger than the model takes.
    Overflow,
    /// The provider refused reasoning that was sent back to it.
    Reasoning,
    /// The provider refused an image.
    Image,
    /// The provider refused the request (400, 415 or 422) for a reason that fits no other kind.
    Rejected,
    /// Trying again cannot help: a wrong key, no credit, an unknown model.
    Fatal,
}
