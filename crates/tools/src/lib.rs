//! Built-in tools and resource authorities.

mod bash;
mod files;
#[cfg(test)]
mod testing;
mod authority;
mod tool;

pub use bash::bash_tool;
pub use files::{Picture, PictureError, file_tools, fit_image, probe_file};
pub use authority::*;
pub use tool::*;
