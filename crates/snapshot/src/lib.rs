//! Workspace snapshots, and what is done with them.

mod changes;
mod error;
mod merge;
mod patch;
mod plan;
mod snapshots;
mod tree;

pub use changes::TurnChanges;
pub use error::Error;
pub use merge::{Merged, merge};
pub use patch::{Patch, quoted};
pub use plan::Plan;
pub use snapshots::{MAX_FILE_BYTES, Snapshots, Taken};
pub use tree::{Difference, Entry, Reason};
