//! config.toml, provider presets and stored keys.
