//! Events, the [`Session`] fold and pure decisions. No I/O, clock or randomness.

mod conversation;
mod env;
mod event;
mod ids;
pub mod text;
mod turn;

pub use conversation::*;
pub use env::*;
pub use event::*;
pub use ids::*;
pub use turn::*;
