//! The one loop and the one dispatcher.
