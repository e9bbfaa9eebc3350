//! Built-in tools and resource authorities.

mod tool;

pub use tool::*;
