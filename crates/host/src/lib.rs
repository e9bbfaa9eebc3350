//! The process that owns a State Root: it admits input, runs turns and feeds subscribers.

mod admission;
mod aftermath;
mod apply;
mod children;
mod connection;
mod copies;
mod driver;
mod errors;
mod gc;
mod history;
mod host;
mod instructions;
mod library;
mod log_file;
mod mcp;
mod models;
mod prepare;
mod recorder;
mod serve;
mod settings;
mod slash;
mod slot;
mod subscription;
mod undo;

pub use serve::{ServeError, Server};
