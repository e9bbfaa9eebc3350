//! The real binary from end to end. Only the model is scripted.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a helper's panic is how its test fails")]

mod approvals;
mod archive;
mod config;
mod failures;
mod host;
mod jobs;
mod parallel;
mod protocol;
mod providers;
mod recovery;
mod run;
mod sandbox;
mod sessions;
mod tools;
mod world;
