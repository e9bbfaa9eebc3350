//! The log and its blobs: what every back end promises, and the SQLite one.

#[cfg(any(test, feature = "testing"))]
pub mod conformance;
mod log;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod record;
mod sqlite;

pub use log::*;
#[cfg(any(test, feature = "testing"))]
pub use memory::MemoryStore;
pub use record::*;
pub use sqlite::{Indexed, Moment, Position, SearchIndex, SqliteStore};
