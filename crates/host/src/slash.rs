//! Skills and MCP prompts, which a person calls as `/name`.

use std::path::PathBuf;
use std::sync::Arc;

use rutter_config::Config;
use rutter_core::{Env, Mode};
use rutter_protocol::{Caller, ExpandCommand, ListCommands, RpcError, SlashCommand};
use rutter_sandbox::{Places, Policy};
use tokio::task::block_in_place;

use crate::host::Host;
use crate::tenancy::run_env;
use crate::{errors, instructions};

/// All that finding a command takes.
struct Reading {
    config: Config,
    caller: Caller,
    /// A repository's skill may be a link to something hidden.
    policy: Policy,
    env: Env,
}

impl Host {
    pub(crate) async fn commands(
        self: &Arc<Self>,
        ListCommands { workspace, caller }: ListCommands,
    ) -> Result<Vec<SlashCommand>, RpcError> {
        let Reading { config, caller, policy, env } = self.reading(workspace, &caller).await?;
        let mut commands = block_in_place(|| instructions::commands(policy.workspace(), &env, &policy));
        commands.extend(self.prompts(&config, policy.workspace(), &caller).await);
        Ok(commands)
    }

    pub(crate) async fn expand(
        self: &Arc<Self>,
        ExpandCommand { workspace, text, caller }: ExpandCommand,
    ) -> Result<Option<String>, RpcError> {
        let Some(command) = text.strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let Reading { config, caller, policy, env } = self.reading(workspace, &caller).await?;
        let arguments = arguments.trim();
        match block_in_place(|| instructions::expand(policy.workspace(), &env, &policy, name, arguments)) {
            Some(message) => Ok(Some(message)),
            None => self.expand_prompt(&config, policy.workspace(), &caller, name, arguments).await,
        }
    }

    /// On a fleet the request cannot name the workspace. It is the leased session's, if that has one.
    async fn reading(self: &Arc<Self>, workspace: PathBuf, caller: &Caller) -> Result<Reading, RpcError> {
        let session = self.scratch().join("none");
        let workspace = match (self.fleet(), self.lease()) {
            (None, _) => workspace,
            (_, None) => session.clone(),
            (_, Some(_)) => self.leased_workspace(None).await.unwrap_or_else(|_| session.clone()),
        };
        block_in_place(|| {
            let config = self.config()?;
            let caller = self.acting_as(&config, caller);
            let workspace = workspace.canonicalize().unwrap_or(workspace);
            let (rules, _) = config.rules(&workspace, &caller.env).map_err(errors::config)?;
            let places = Places { workspace, state_root: self.real_root.clone(), session };
            let policy = Policy::new(Mode::ReadOnly, places, &caller.env, rules);
            let env = run_env(&config, &policy, caller.env.clone());
            Ok(Reading { config, caller, policy, env })
        })
    }
}
