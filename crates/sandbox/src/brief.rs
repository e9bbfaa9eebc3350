//! Blocking work that takes less time than going to another thread and back.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, spawn_blocking};

#[derive(Debug, thiserror::Error)]
#[error("an internal error")]
pub struct Panicked;

/// Runs `work` clear of other tasks. If it `is_brief` it stays on this thread, and the rest of this task waits.
pub async fn run_blocking<T: Send + 'static>(
    is_brief: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Panicked> {
    if is_brief && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
        block_in_place(|| catch_unwind(AssertUnwindSafe(work))).map_err(|_| Panicked)
    } else {
        spawn_blocking(work).await.map_err(|_| Panicked)
    }
}
