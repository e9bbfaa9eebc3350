//! The real binary from end to end. Only the model is scripted.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a helper's panic is how its test fails")]

mod config;
mod failures;
mod host;
mod protocol;
mod providers;
mod run;
mod sessions;
mod tools;
mod world;
