//! The GUI's files. `build.rs` builds them from `web/`.

/// `index.html`, `app.js` and `app.css`, by name. Empty if the GUI could not be built.
pub static ASSETS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Why [`ASSETS`] is empty and what to do about it, for a person. Empty if the GUI was built.
pub const WHY_MISSING: &str = include_str!(concat!(env!("OUT_DIR"), "/why-missing.txt"));
