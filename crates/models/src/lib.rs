//! Provider adapters, retries and model limits.

mod endpoint;
mod model;

pub use endpoint::*;
pub use model::*;
