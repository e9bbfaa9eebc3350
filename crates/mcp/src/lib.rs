//! The MCP client: servers as shelves of deferred tools.

mod elicit;
mod error;
mod http;
mod lines;
mod link;
mod listing;
mod oauth;
mod pool;
mod prompts;
mod results;
mod server;
mod stdio;
#[cfg(test)]
mod tests;
mod tool;

pub use elicit::{Nobody, Person};
pub use error::McpError;
pub use listing::{Listing, Offer};
pub use oauth::{Login, log_out};
pub use pool::Pool;
pub use prompts::Prompt;
pub use server::Server;
