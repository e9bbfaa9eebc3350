//! Events, the [`Session`] fold and pure decisions. No I/O, clock or randomness.

mod admission;
mod batch;
mod compaction;
mod context;
mod conversation;
mod env;
mod event;
pub mod git_index;
mod graph;
mod ids;
mod job;
mod next;
mod open_turn;
mod past;
mod permission;
mod recovery;
mod session;
mod shares;
mod spending;
mod supervision;
pub mod text;
mod turn;
mod unsent;
mod waiting;
mod wakeup;

pub use admission::*;
pub use batch::*;
pub use compaction::*;
pub use context::*;
pub use conversation::*;
pub use env::*;
pub use event::*;
pub use graph::*;
pub use ids::*;
pub use job::*;
pub use next::*;
pub use open_turn::*;
pub use past::*;
pub use permission::*;
pub use recovery::*;
pub use session::*;
pub use shares::*;
pub use spending::*;
pub use supervision::*;
pub use turn::*;
pub use unsent::*;
pub use waiting::*;
pub use wakeup::*;

#[cfg(test)]
mod tests;
