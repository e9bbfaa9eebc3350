//! Experiments: each task is tried by each subject, and scored by a verifier that the subject never sees.

mod attempt;
mod harbor;
mod report;

pub use attempt::*;
