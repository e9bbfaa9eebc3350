//! Workspace snapshots, and what is done with them.
