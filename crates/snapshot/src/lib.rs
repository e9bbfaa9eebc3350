//! Workspace snapshots, and what is done with them.

mod changes;
mod combine;
mod commits;
mod error;
mod identity;
mod image;
mod listing;
mod index;
mod merge;
mod moves;
mod objects;
mod partial;
mod patch;
mod plan;
mod reach;
mod rules;
mod scrub;
mod scan;
mod snapshots;
mod tracked;
mod tracker;
mod tree;
mod unpack;
mod watch;

pub use changes::TurnChanges;
pub use combine::{Combined, Conflict};
pub use error::Error;
pub use identity::Identity;
pub use image::Hidden;
pub use merge::{Merged, merge};
pub use patch::{Patch, quoted};
pub use plan::Plan;
pub use reach::Reached;
pub use snapshots::{MAX_FILE_BYTES, Snapshots, Taken};
pub use tree::{Difference, Entry, Reason};
