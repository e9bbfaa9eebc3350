//! Sessions that sleep in S3, with their heads in PostgreSQL, and the workers and gateways that serve them.

pub mod backend;
pub mod gateway;
mod grants;
pub mod monitor;
pub mod remote;
pub mod store;
pub mod tenants;
pub mod worker;
