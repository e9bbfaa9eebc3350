//! Workspace snapshots, and what is done with them.

mod error;
mod snapshots;
mod tree;

pub use error::Error;
pub use snapshots::{MAX_FILE_BYTES, Snapshots, Taken};
pub use tree::{Difference, Entry, Reason};
