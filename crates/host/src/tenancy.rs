//! On a fleet, whoever sends a message or approves does not own the machine. Its operator's configuration is the only
//! one, and nothing of the worker's own environment is theirs.

use std::path::{Path, PathBuf};

use rutter_config::Config;
use rutter_core::{Env, Mode, Substrate, TurnOptions};
use rutter_protocol::{Caller, Code, RpcError};
use rutter_sandbox::Policy;

use crate::errors;
use crate::host::Host;

/// The identity of every workspace on a fleet, where each worker makes the session's anew.
pub(crate) const LEASED_WORKSPACE: &str = "leased";
pub(crate) const ON_A_FLEET: &str = "You work on a shared machine, and may move to another between steps. Only the \
    workspace goes with you: /tmp, $HOME and caches may be emptied. Nothing runs unconfined, and private addresses \
    are closed.";
/// All that a run has of the worker's own variables. Commands get the sandbox's proxy in place of these.
#[rustfmt::skip]
const SHARED_VARIABLES: &[&str] = &[
    "PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "http_proxy", "https_proxy", "all_proxy",
    "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
];

fn variables(wanted: impl Fn(&str) -> bool) -> Env {
    let all =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, _)| wanted(name)).collect()
}

/// `[environment]` is filled in from the shared variables alone, so it cannot copy a secret by mistake.
fn shared_env(config: &Config) -> Env {
    config.environment(variables(|name| SHARED_VARIABLES.contains(&name)))
}

/// What tools and commands start from.
pub(crate) fn run_env(config: &Config, policy: &Policy, callers: Env) -> Env {
    let Some(home) = policy.tenant_home() else { return callers };
    let mut env = shared_env(config);
    env.0.insert("HOME".into(), home.to_string_lossy().into_owned());
    env
}

impl Host {
    /// It reads small files.
    pub(crate) fn config(&self) -> Result<Config, RpcError> {
        let config = Config::load(self.root.path()).map_err(errors::config)?;
        Ok(match self.fleet() {
            Some(_) => config.clone().for_tenants(&self.operators_env(&config)),
            None => config,
        })
    }

    /// It holds the fleet's credentials, and is only for what the worker does itself.
    pub(crate) fn operators_env(&self, config: &Config) -> Env {
        config.environment(variables(|_| true))
    }

    /// Whom the work is done as. On a fleet, nothing that the request says of that counts.
    pub(crate) fn acting_as(&self, config: &Config, caller: &Caller) -> Caller {
        match self.fleet() {
            Some(_) => Caller { env: self.operators_env(config), ..Caller::default() },
            None => caller.clone(),
        }
    }

    /// The folder and the variables of MCP servers, which run unconfined. In a tenant's workspace, `npx` or
    /// `python -m` would run the tenant's code.
    pub(crate) fn server_site(&self, config: &Config, workspace: &Path, env: &Env) -> (PathBuf, Env) {
        if self.fleet().is_none() {
            return (workspace.into(), env.clone());
        }
        let (folder, mut env) = (self.home.join("servers"), variables(|name| name == "HOME"));
        // A server that cannot start says so.
        let _ = std::fs::create_dir_all(&folder);
        env.0.extend(shared_env(config).0);
        (folder, env)
    }

    /// Refuses the choices that are the operator's.
    pub(crate) fn check_tenant(
        &self,
        options: &TurnOptions,
        substrate: Option<Substrate>,
    ) -> Result<(), RpcError> {
        let refusal = match (options.mode, options.substrate.zip(substrate)) {
            _ if self.fleet().is_none() => return Ok(()),
            (Some(Mode::Full), _) => {
                "full mode has no sandbox, so a fleet refuses it; use --mode workspace".into()
            }
            (_, Some((wanted, given))) if wanted > given => {
                format!("on a fleet, the operator chooses the substrate; use --substrate {given}")
            }
            _ => return Ok(()),
        };
        Err(Code::CONFIG.because(refusal))
    }
}
