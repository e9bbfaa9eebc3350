//! The process that owns a State Root.
