//! Events, the [`Session`] fold and pure decisions. No I/O, clock or randomness.

mod admission;
mod context;
mod conversation;
mod env;
mod event;
mod ids;
mod next;
mod recovery;
mod session;
pub mod text;
mod turn;

pub use admission::*;
pub use context::*;
pub use conversation::*;
pub use env::*;
pub use event::*;
pub use ids::*;
pub use next::*;
pub use recovery::*;
pub use session::*;
pub use turn::*;

#[cfg(test)]
mod tests;
