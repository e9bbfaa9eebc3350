//! Where this process stands.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Stdio;

use rutter_core::Env;
use rutter_protocol::{Address, Caller, Client, ClientError, Code, FindDirectory, LOCAL, Method, StateRoot};

use crate::failure::Failure;
use crate::output;

#[derive(Clone)]
pub struct Surroundings {
    pub root: StateRoot,
    pub address: Address,
    /// Variables that are not UTF-8 are left out.
    pub env: Env,
    /// How a command that is suggested must start, to reach the same Host.
    pub rutter: String,
}

/// Which Host a command can work with.
#[derive(Clone, Copy)]
pub enum Reach {
    Any,
    Local,
    Neither,
}

impl Surroundings {
    pub fn find(host: Option<&str>, reach: Reach) -> Result<Self, Failure> {
        let pairs = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let env: Env = pairs.collect();
        let root = StateRoot::locate(&env).map_err(Failure::usage)?;
        let address = match reach {
            Reach::Any => Address::find(&root, host, &env)?,
            Reach::Local if host.or(env.get("RUTTER_HOST")).is_some_and(|host| host != LOCAL) => {
                return Err(Failure::usage(
                    "this command does not work on a remote Host. Run it on that Host's machine, or here with --host local",
                ));
            }
            Reach::Local | Reach::Neither => Address::Local(root.clone()),
        };
        let rutter = host.map_or("rutter".into(), |host| format!("rutter --host {host}"));
        Ok(Self { root, address, env, rutter })
    }

    pub fn create_root(&self) -> Result<(), Failure> {
        let root = self.root.path().display();
        self.root.create().map_err(|error| Failure::failed(format!("cannot create {root}: {error}")))
    }

    pub fn browse(&self, page: impl AsRef<OsStr>) -> io::Result<()> {
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        let mut browser = tokio::process::Command::new(self.env.get("BROWSER").unwrap_or(opener));
        browser.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        let mut client = self.address.connect().await?;
        client.on_waiting(|| output::note("waiting for a worker"));
        Ok(client)
    }

    /// Makes one request.
    pub async fn call<M: Method>(&self, request: M) -> Result<M::Reply, Failure> {
        Ok(self.connect().await?.call(&request).await?)
    }

    /// As `caller`, but a remote Host is asked for the directory's real path.
    pub async fn located(&self, directory: Option<&Path>) -> Result<Caller, Failure> {
        let mut caller = self.caller(directory)?;
        if self.address.is_remote() {
            match self.connect().await?.call(&FindDirectory { path: caller.directory.clone() }).await {
                // Whoever only watches works nowhere, and a fleet has no directories.
                Err(ClientError::Refused(refusal)) if refusal.code == Code::FORBIDDEN => {}
                found => caller.directory = found?,
            }
        }
        Ok(caller)
    }

    /// This process as the Host will know it, standing in `directory` if that is given.
    pub fn caller(&self, directory: Option<&Path>) -> Result<Caller, Failure> {
        if self.address.is_remote() {
            let directory = directory.unwrap_or("~".as_ref()).to_owned();
            // The client keeps `env` to itself.
            return Ok(Caller { directory, env: self.env.clone(), ..Caller::default() });
        }
        let given = directory.unwrap_or(".".as_ref());
        let unusable = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot work in {}: {why}", given.display()))
        };
        let directory = given.canonicalize().map_err(|error| unusable(&error))?;
        if !directory.is_dir() || directory.to_str().is_none() {
            return Err(unusable(&"it is not a directory with a UTF-8 path"));
        }
        Ok(Caller { directory, env: self.env.clone(), mcp: Vec::new() })
    }
}
