//! `config.toml`, provider presets and stored keys.

mod config;
mod error;
mod fields;
mod files;
mod keys;
mod parse;
mod presets;
pub mod probe;
mod provider;
mod save;
#[cfg(test)]
mod tests;

pub use config::{Choice, Config, is_model_name};
pub use error::ConfigError;
pub use keys::{Key, KeySource, Vault};
pub use provider::{BaseUrl, Provider, ProviderName};
pub use save::Draft;
