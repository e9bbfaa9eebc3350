//! Provider adapters, retries and model limits.
//!
//! [`settings`] makes every decision about a request once, an [`Encoder`] turns the conversation into
//! bytes, and a [`Model`] from [`Http`] sends them and reads the reply.

mod catalog;
mod draft;
mod encoder;
mod endpoint;
mod fault;
mod http;
mod json;
#[cfg(test)]
mod listener;
mod model;
mod network;
mod retry;
mod settings;
mod stream;
mod surrogates;
mod transcript;
mod wire;

pub use catalog::{context_window, price};
pub use encoder::{ENCODER, EncodeError, Encoder};
pub use endpoint::*;
pub use http::{Http, ListedModel};
pub use model::*;
pub use settings::settings;
// For the fuzz targets.
#[doc(hidden)]
pub use {
    fault::Fault,
    stream::{Habit, read_reply},
};
