//! The places, other than this machine's own namespaces, where a guest can run.

pub(crate) mod container;
pub(crate) mod microvm;
pub(crate) mod portable;
