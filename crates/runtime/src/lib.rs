//! The one loop and the one dispatcher. The log, the model, the tools and the clock are handed in.

mod agent;
mod budget;
mod dispatch;
mod feed;
mod gate;
mod journal;
mod moving;
mod nested;
mod owner;
mod prompt;
mod replay;
mod request;
mod scheduler;

pub use agent::*;
pub use budget::*;
pub use dispatch::Recorder;
pub use feed::*;
pub use gate::*;
pub use journal::*;
pub use moving::*;
pub use owner::*;
pub use prompt::*;
pub use replay::*;
pub use scheduler::*;

use rutter_core::Refusal;
use rutter_store::StoreError;
use rutter_tools::Halted;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Halted(#[from] Halted),
}

#[cfg(test)]
mod simulation;
