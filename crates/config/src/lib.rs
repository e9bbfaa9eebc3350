//! `config.toml`, provider presets and stored keys.

mod browser;
mod config;
mod container;
mod environment;
mod error;
mod fields;
mod files;
mod keys;
mod mask;
mod mcp;
mod parse;
mod presets;
pub mod probe;
mod project;
mod provider;
mod sandbox;
mod save;
#[cfg(test)]
mod tests;
mod trial;

pub use config::{Choice, Config, is_model_name};
pub use container::image_name;
pub use error::ConfigError;
pub use fields::{Field, Source};
pub use files::read as read_text;
pub use keys::{Key, KeySource, Vault};
pub use mcp::{McpServer, PROJECT_MCP, Remote, Transport};
pub use project::{PROJECT_CONFIG, ProjectFile};
pub use provider::{BaseUrl, Provider, ProviderName};
pub use sandbox::{WrittenSandbox, anchor};
pub use save::edits::{
    add_rule, remove_key, remove_provider, remove_rule, set_default_model, set_quota, trust_server,
};
pub use save::{Draft, add_server, remember, remove_server};
pub use trial::Trial;
