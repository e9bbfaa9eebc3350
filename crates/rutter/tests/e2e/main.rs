//! The real binary from end to end. Only the model is scripted.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a helper's panic is how its test fails")]

mod acp;
mod approvals;
mod archive;
mod capabilities;
mod code_mode;
mod compaction;
mod config;
mod deferred;
mod eval;
mod failures;
mod fleet;
mod graph;
mod harbor;
mod host;
mod instructions;
mod jobs;
mod mcp;
mod parallel;
mod protocol;
mod providers;
mod python;
mod recovery;
mod released;
mod remote;
mod run;
mod sandbox;
mod service;
mod sessions;
mod settings;
mod substrates;
mod supervision;
mod tools;
mod undo;
mod wakeups;
mod web;
mod world;
