//! The guest that runs commands.
