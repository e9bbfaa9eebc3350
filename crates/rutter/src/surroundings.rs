//! Where this process stands.

use rutter_core::Env;
use rutter_protocol::{Caller, Client, Method, StateRoot};

use crate::failure::Failure;

pub struct Surroundings {
    pub root: StateRoot,
    /// Variables that are not UTF-8 are left out.
    pub env: Env,
}

impl Surroundings {
    pub fn find() -> Result<Self, Failure> {
        let pairs = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let env = pairs.collect();
        Ok(Self { root: StateRoot::locate(&env).map_err(Failure::usage)?, env })
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(Client::connect(&self.root).await?)
    }

    /// Makes one request.
    pub async fn call<M: Method>(&self, request: M) -> Result<M::Reply, Failure> {
        Ok(self.connect().await?.call(&request).await?)
    }

    /// This process as the Host will know it, standing in `directory` if that is given.
    pub fn caller(&self, directory: Option<&std::path::Path>) -> Result<Caller, Failure> {
        let given = directory.unwrap_or(".".as_ref());
        let unusable = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot work in {}: {why}", given.display()))
        };
        let directory = given.canonicalize().map_err(|error| unusable(&error))?;
        if !directory.is_dir() || directory.to_str().is_none() {
            return Err(unusable(&"it is not a directory with a UTF-8 path"));
        }
        Ok(Caller { directory, env: self.env.clone() })
    }
}
