//! The tokens that a turn and its children may spend while nobody watches.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio_util::sync::CancellationToken;

use crate::Feed;

pub struct Budget {
    limit: u64,
    /// That of the session which a person would be watching.
    feed: Feed,
    unwatched: AtomicU64,
    /// Fires when it is used up. Every run that shares it then pauses at its next step.
    pub spent: CancellationToken,
}

impl Budget {
    pub fn new(limit: u64, feed: Feed) -> Self {
        Self { limit, feed, unwatched: AtomicU64::new(0), spent: CancellationToken::new() }
    }

    pub fn spend(&self, tokens: u64, spender: &Feed) {
        let tokens = tokens.min(self.limit.saturating_add(1));
        if self.feed.is_watched() || spender.is_watched() {
            self.unwatched.store(0, Ordering::Relaxed);
        } else if self.unwatched.fetch_add(tokens, Ordering::Relaxed).saturating_add(tokens) > self.limit {
            self.spent.cancel();
        }
    }
}
