//! Built-in tools and resource authorities.

mod authority;
mod bash;
mod files;
#[cfg(test)]
mod testing;
mod tool;

pub use authority::*;
pub use bash::bash_tool;
pub use files::{Picture, PictureError, decode_text, file_tools, fit_image, probe_file};
pub use tool::*;
