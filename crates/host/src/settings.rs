//! The settings that a client may see and change. No reply holds a secret.

mod folders;
mod providers;
mod servers;

use std::io;
use std::path::Path;

use rutter_config::{Config, ConfigError, WrittenSandbox};
use rutter_core::{Env, Mode};
use rutter_protocol::{Code, Configuration, RpcError};
use rutter_sandbox::{Places, Policy};

use crate::errors::{self, blocking};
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

fn own_variables() -> Env {
    OWN_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect()
}

impl Host {
    /// The environment of a turn with no local client. It reads one small file. If that is broken,
    /// whatever needs the configuration says so.
    pub(crate) fn own_env(&self) -> Env {
        match Config::load(self.root.path()) {
            Ok(config) => config.environment(own_variables()),
            Err(_) => own_variables(),
        }
    }

    pub(crate) async fn settings(&self) -> Result<Configuration, RpcError> {
        let (config, env) = self.configuration().await?;
        self.with_files(move |root| {
            let WrittenSandbox { rules, quotas } = WrittenSandbox::load(root)?;
            let current = config.current(&env).ok();
            Ok(Configuration {
                path: config.path().display().to_string(),
                model: current.map(|(provider, model)| format!("{}/{model}", provider.name)),
                ready: current.is_some_and(|(it, _)| !it.needs_key || config.key_source(it, &env).is_some()),
                providers: config.providers().iter().map(|it| providers::entry(&config, it, &env)).collect(),
                mcp: config.own_servers().iter().map(servers::entry).collect(),
                rules,
                quotas,
            })
        })
        .await
    }

    pub(crate) async fn check_sandbox(&self) -> Result<String, RpcError> {
        let config = tokio::task::block_in_place(|| self.config())?;
        let env = config.environment(own_variables());
        let started = async {
            let scratch = tempfile::tempdir()?;
            let workspace = scratch.path().canonicalize()?;
            let (rules, _) = config.rules(&workspace, &env).map_err(io::Error::other)?;
            let state_root = workspace.join("state");
            let places = Places { session: state_root.join("session"), workspace, state_root };
            self.launcher.probe(&Policy::new(Mode::Workspace, places, &env, rules)).await
        };
        started.await.map_err(|error: io::Error| Code::CONFIG.because(error))
    }

    /// Runs `work` on the files of the State Root.
    pub(crate) async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, ConfigError> + Send + 'static,
    ) -> Result<T, RpcError> {
        let root = self.root.path().to_owned();
        blocking(move || work(&root).map_err(errors::config)).await
    }

    /// The file as it is now, and the environment that it gives.
    async fn configuration(&self) -> Result<(Config, Env), RpcError> {
        let config = self.with_files(Config::load).await?;
        let env = config.environment(own_variables());
        Ok((config, env))
    }

    /// A wait for someone else's server must not hold up the Host's end.
    async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Result<T, RpcError> {
        let done = self.stopping.run_until_cancelled(wait).await;
        done.ok_or_else(|| Code::BUSY.because("the Host is stopping; try again"))
    }
}
