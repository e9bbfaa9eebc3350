//! The process that owns a State Root: it admits input, runs turns and feeds subscribers.

mod admission;
mod aftermath;
mod apply;
mod capabilities;
mod children;
mod connection;
mod copies;
mod driver;
mod errors;
mod gc;
mod history;
mod host;
mod instructions;
mod jobs;
mod library;
mod log_file;
mod mcp;
mod models;
mod peer;
mod prepare;
mod recorder;
mod serve;
mod settings;
mod slash;
mod slot;
mod subscription;
mod unattended;
mod undo;
mod web;

pub use serve::{Options, ServeError, Server};
pub use web::{Assets, Listen, ListenError, Tls};
