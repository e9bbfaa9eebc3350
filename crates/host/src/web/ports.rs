//! The ports that this State Root has been served on. Pages and clients go on sending their tokens there
//! when no Host listens, so a sandboxed server must never be given one.

use std::io;
use std::path::PathBuf;

use rutter_protocol::{StateRoot, read_json, write_json};
use serde::{Deserialize, Serialize};

const MAX_REMOTE_PORTS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ports {
    pub(super) gui: Option<u16>,
    /// Where webhooks arrive on loopback.
    pub(crate) hooks: Option<u16>,
    /// Those of `--listen`, latest first.
    remote: Vec<u16>,
}

impl Ports {
    /// A damaged file holds none.
    pub(crate) fn load(root: &StateRoot) -> Self {
        read_json(&file(root)).unwrap_or_default()
    }

    pub(crate) fn all(self) -> impl Iterator<Item = u16> {
        self.gui.into_iter().chain(self.hooks).chain(self.remote)
    }

    pub(super) fn remember_gui(root: &StateRoot, port: u16) -> io::Result<()> {
        write_json(&file(root), &Self { gui: Some(port), ..Self::load(root) })
    }

    pub(crate) fn remember_hooks(root: &StateRoot, port: u16) -> io::Result<()> {
        write_json(&file(root), &Self { hooks: Some(port), ..Self::load(root) })
    }

    pub(crate) fn remember_remote(root: &StateRoot, port: u16) -> io::Result<()> {
        let mut ports = Self::load(root);
        ports.remote.retain(|known| *known != port);
        ports.remote.insert(0, port);
        ports.remote.truncate(MAX_REMOTE_PORTS);
        write_json(&file(root), &ports)
    }
}

fn file(root: &StateRoot) -> PathBuf {
    root.path().join("ports.json")
}
