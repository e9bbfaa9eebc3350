//! The process that owns a State Root: it admits input, runs turns and feeds subscribers.

mod admission;
mod aftermath;
mod apply;
mod recorder;
mod children;
mod copies;
mod connection;
mod driver;
mod errors;
mod gc;
mod history;
mod host;
mod slash;
mod mcp;
mod instructions;
mod library;
mod log_file;
mod models;
mod prepare;
mod serve;
mod slot;
mod subscription;
mod undo;

pub use serve::{ServeError, Server};
