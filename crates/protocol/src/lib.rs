//! What clients and the Host say to each other, and the client that says it.

mod address;
mod capabilities;
mod changes;
mod client;
mod frames;
mod jobs;
mod launch;
mod methods;
mod remote;
mod root;
mod rpc;
mod schema;
mod servers;
mod settings;
pub mod view;
mod web;

pub use address::*;
pub use capabilities::*;
pub use changes::*;
pub use client::*;
pub use frames::*;
pub use jobs::*;
pub use launch::{READY, YIELDED};
pub use methods::*;
pub use remote::*;
pub use root::*;
pub use rpc::*;
pub use servers::*;
pub use settings::*;
pub use web::*;
