//! Starting, replacing and stopping the Host.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant, UNIX_EPOCH};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::client::PATIENCE;
use crate::{Client, ClientError, HostStatus, PROTOCOL_VERSION, StateRoot, StopHost};

/// The one line that a Host started on demand prints: one of these two, or else why it failed.
pub const READY: &str = "ready";
/// Another Host has the lock.
pub const YIELDED: &str = "yielded";

const MAX_DEATHS_AT_START: u32 = 3;

/// All that the Host keeps of the environment of the client that happened to start it.
const HOST_VARIABLES: [&str; 5] = ["HOME", "PATH", "TZ", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

impl HostStatus {
    /// The status that this binary would give as the Host of `root`.
    pub fn of_this_binary(root: &StateRoot) -> Self {
        Self::of_binary(root, &std::env::current_exe().unwrap_or_default())
    }

    fn of_binary(root: &StateRoot, binary: &Path) -> Self {
        let written = binary.metadata().and_then(|found| found.modified());
        Self {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            built: written
                .ok()
                .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
                .unwrap_or_default()
                .as_secs(),
            protocol: PROTOCOL_VERSION,
            root: root.path().display().to_string(),
            running_turns: 0,
        }
    }

    fn age(&self) -> (Vec<u64>, u64) {
        (self.version.split(['.', '-']).map_while(|part| part.parse().ok()).collect(), self.built)
    }
}

impl Client {
    /// Connects to the Host. It starts one if none runs, or if the one that does is older and idle.
    pub async fn connect(root: &StateRoot) -> Result<Self, ClientError> {
        let this = std::env::current_exe().map_err(|error| ClientError::Start(error.to_string()))?;
        Self::connect_through(root, &this).await
    }

    /// The same, for a program that is not `rutter` itself.
    pub async fn connect_through(root: &StateRoot, rutter: &Path) -> Result<Self, ClientError> {
        let this = HostStatus::of_binary(root, rutter);
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
        let (mut replaced, mut deaths) = (false, 0);
        while Instant::now() < deadline {
            match Self::existing(root).await? {
                Some(mut client) if !replaced && client.host().age() < this.age() => {
                    replaced = true;
                    client.stop(root, true).await?;
                }
                Some(client) if client.host().protocol == PROTOCOL_VERSION => return Ok(client),
                Some(client) => return Err(ClientError::Incompatible(client.host().version.clone())),
                None => match start_host(root, rutter).await?.as_deref() {
                    Some(READY) => {}
                    Some(YIELDED) => {
                        tokio::time::sleep(pause).await;
                        pause = (pause * 2).min(Duration::from_millis(100));
                    }
                    Some(reason) => return Err(ClientError::Start(reason.to_owned())),
                    None if deaths < MAX_DEATHS_AT_START => deaths += 1,
                    None => {
                        return Err(ClientError::Start(format!(
                            "it keeps dying; see {}",
                            root.host_log().display()
                        )));
                    }
                },
            }
        }
        Err(ClientError::Unresponsive(root.path().to_owned()))
    }

    /// Asks the Host to stop, and returns once it is gone or has declined.
    pub async fn stop(&mut self, root: &StateRoot, if_idle: bool) -> Result<(), ClientError> {
        match self.call(&StopHost { if_idle }).await {
            Ok(false) => return Ok(()),
            Ok(true) | Err(ClientError::Disconnected) => {}
            Err(error) => return Err(error),
        }
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let vacant = root.try_lock().map_err(ClientError::root(root))?.is_some();
            if vacant || Self::existing(root).await?.is_some_and(|next| next.host().pid != self.host().pid) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Err(ClientError::Unresponsive(root.path().to_owned()))
    }
}

/// Returns what the new Host said, unless it died first.
async fn start_host(root: &StateRoot, rutter: &Path) -> Result<Option<String>, ClientError> {
    if root.create().and_then(|()| root.try_lock()).map_err(ClientError::root(root))?.is_none() {
        return Ok(Some(YIELDED.to_owned()));
    }
    let first_line = async {
        let mut host = Command::new(rutter)
            .args(["host", "serve", "--on-demand"])
            .env_clear()
            .envs(HOST_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("RUTTER_HOME", root.path())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let Some(stdout) = host.stdout.take() else { return Ok(None) };
        BufReader::new(stdout).lines().next_line().await
    };
    first_line.await.map_err(|error| ClientError::Start(error.to_string()))
}
