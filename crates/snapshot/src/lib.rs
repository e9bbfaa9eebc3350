//! Workspace snapshots, and what is done with them.

mod changes;
mod combine;
mod commits;
mod error;
mod index;
mod objects;
mod reach;
mod rules;
mod scan;
mod tracker;
mod watch;
mod merge;
mod patch;
mod plan;
mod snapshots;
mod tree;

pub use changes::TurnChanges;
pub use combine::{Combined, Conflict};
pub use error::Error;
pub use merge::{Merged, merge};
pub use patch::{Patch, quoted};
pub use plan::Plan;
pub use reach::Reached;
pub use snapshots::{MAX_FILE_BYTES, Snapshots, Taken};
pub use tree::{Difference, Entry, Reason};
