//! What clients and the Host say to each other, and the client that says it.

mod changes;
mod client;
mod launch;
mod methods;
mod root;
mod rpc;
mod schema;
pub mod view;

pub use changes::*;
pub use client::*;
pub use launch::{READY, YIELDED};
pub use methods::*;
pub use root::*;
pub use rpc::*;
