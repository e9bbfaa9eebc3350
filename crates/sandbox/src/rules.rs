//! What a user's configuration says about the sandbox.

use std::path::PathBuf;
use std::time::Duration;

use rutter_core::{Permission, Substrate};

/// Paths here are absolute, but need be neither real nor present.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// What needs no asking.
    pub grants: Vec<Permission>,
    /// More paths that no tool may read.
    pub hide: Vec<PathBuf>,
    /// Variables that commands get although they look secret.
    pub pass_env: Vec<String>,
    /// Where providers' keys are. No command gets them in any mode, unless `pass_env` names them.
    pub key_variables: Vec<String>,
    pub quotas: Quotas,
    /// Loopback ports that a sandboxed server must never take on the user's machine.
    pub reserved_ports: Vec<u16>,
    /// The lightest that may run a command.
    pub substrate: Substrate,
    pub container: Container,
    /// Where the Python tool runs, if not beside the session's commands.
    pub python_image: Option<String>,
    /// The person does not own the machine, so these rules are a bound that no mode or approval widens.
    pub for_tenant: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    /// `None` is podman, or else Docker.
    pub engine: Option<String>,
    pub image: Option<String>,
    /// More arguments for the engine's `run`.
    pub arguments: Vec<String>,
    /// A second path to the workspace, for an image that expects it at one such as `/app`.
    pub workspace: Option<PathBuf>,
}

/// `None` is the default for this machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quotas {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
    /// The processor time of one process.
    pub cpu_time: Option<Duration>,
    pub file_bytes: Option<u64>,
    /// What the commands of one guest may add to a file system.
    pub disk_bytes: Option<u64>,
}
