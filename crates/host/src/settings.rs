//! The settings that a client may see and change. No reply holds a secret.

use rutter_config::Config;
use rutter_core::Env;

use crate::host::Host;

/// Listed, so that a turn does not depend on which shell happened to start the Host.
const OWN_VARIABLES: [&str; 10] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "TMPDIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
];

impl Host {
    /// The environment of a turn with no local client. It reads one small file. If that is broken,
    /// whatever needs the configuration says so.
    pub(crate) fn own_env(&self) -> Env {
        let own = OWN_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        match Config::load(self.root.path()) {
            Ok(config) => config.environment(own.collect()),
            Err(_) => own.collect(),
        }
    }
}
