//! Which Host a client talks to: that of the State Root, or a remote one.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rutter_core::Env;

use crate::client::PATIENCE;
use crate::{Client, ClientError, Remote, StateRoot, is_name, read_json, write_json};

/// The name that stands for the State Root's own Host, and so for no profile.
pub const LOCAL: &str = "local";

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub enum Address {
    Local(StateRoot),
    Remote(Remote),
}

/// None of these repeats what was given, which may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("no saved Host has that name; `rutter host list` names them, and a URL starts with wss://")]
    NoProfile,
    #[error("a Host's URL is wss://NAME:PORT, with no path and no token")]
    Url,
    #[error("without TLS, a token is sent only to loopback; use wss://")]
    Plain,
    #[error("that Host needs a token; set RUTTER_TOKEN, or save one with `rutter host add`")]
    NoToken,
    #[error("that is not a token; `rutter token issue NAME`, on the Host's machine, prints one")]
    Token,
    #[error("the CA holds no PEM certificate that can be used")]
    Ca,
    #[error("cannot use {}: {source}", .path.display())]
    Profiles { path: PathBuf, source: io::Error },
}

impl Address {
    /// What `given`, or else `RUTTER_HOST`, names: a URL, a profile, or `local`.
    pub fn find(root: &StateRoot, given: Option<&str>, env: &Env) -> Result<Self, AddressError> {
        match given.or(env.get("RUTTER_HOST")) {
            None | Some(LOCAL) => Ok(Self::Local(root.clone())),
            Some(name) if is_name(name) => {
                Profiles::load(root)?.0.remove(name).map(Self::Remote).ok_or(AddressError::NoProfile)
            }
            Some(url) => {
                let url = url.parse()?;
                Remote::new(url, env.get("RUTTER_TOKEN").ok_or(AddressError::NoToken)?, None)
                    .map(Self::Remote)
            }
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    /// Where to look when the Host misbehaves, in words.
    pub fn host_log(&self) -> String {
        match self {
            Self::Local(root) => root.host_log().display().to_string(),
            Self::Remote(remote) => format!("host.log on {}", remote.url()),
        }
    }

    /// A local Host is started if need be.
    pub async fn connect(&self) -> Result<Client, ClientError> {
        match self {
            Self::Local(root) => Client::connect(root).await,
            Self::Remote(remote) => Client::remote(remote).await,
        }
    }

    /// For a Host that has just gone away. A remote one is given time to come back.
    pub async fn reconnect(&self) -> Result<Client, ClientError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.connect().await {
                Err(ClientError::Unreachable { .. }) if Instant::now() < deadline => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                connected => return connected,
            }
        }
    }

    /// It starts no Host.
    pub async fn existing(&self) -> Result<Option<Client>, ClientError> {
        match self {
            Self::Local(root) => Client::existing(root).await,
            Self::Remote(remote) => match Client::remote(remote).await {
                Err(ClientError::Unreachable { .. }) => Ok(None),
                connected => connected.map(Some),
            },
        }
    }
}

/// The remote Hosts that were saved, by name.
pub struct Profiles(pub BTreeMap<String, Remote>);

impl Profiles {
    const FILE: &str = "hosts.json";

    pub fn load(root: &StateRoot) -> Result<Self, AddressError> {
        let path = root.path().join(Self::FILE);
        read_json(&path).map(Self).map_err(|source| AddressError::Profiles { path, source })
    }

    pub fn save(&self, root: &StateRoot) -> Result<(), AddressError> {
        let path = root.path().join(Self::FILE);
        let saved = root.create().and_then(|()| write_json(&path, &self.0));
        saved.map_err(|source| AddressError::Profiles { path, source })
    }
}
