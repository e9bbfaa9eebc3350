//! Skills and MCP prompts, which a person calls as `/name`.

use rutter_config::Config;
use rutter_core::{Env, Mode};
use rutter_protocol::{ExpandCommand, ListCommands, RpcError, SlashCommand};
use rutter_sandbox::{Places, Policy};
use tokio::task::block_in_place;

use crate::host::Host;
use crate::{errors, instructions};

impl Host {
    pub(crate) async fn commands(
        &self,
        ListCommands { workspace, caller }: ListCommands,
    ) -> Result<Vec<SlashCommand>, RpcError> {
        let (root, env) = (&self.real_root, &caller.env);
        let (config, policy) = block_in_place(|| self.reading_policy(&workspace, env))?;
        let mut commands = block_in_place(|| instructions::commands(policy.workspace(), env, &policy));
        commands.extend(self.mcp.prompts(&config, root, policy.workspace(), &caller).await);
        Ok(commands)
    }

    pub(crate) async fn expand(
        &self,
        ExpandCommand { workspace, text, caller }: ExpandCommand,
    ) -> Result<Option<String>, RpcError> {
        let Some(command) = text.strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let (root, env, arguments) = (&self.real_root, &caller.env, arguments.trim());
        let (config, policy) = block_in_place(|| self.reading_policy(&workspace, env))?;
        match block_in_place(|| instructions::expand(policy.workspace(), env, &policy, name, arguments)) {
            Some(message) => Ok(Some(message)),
            None => self.mcp.expand(&config, root, policy.workspace(), &caller, name, arguments).await,
        }
    }

    /// A repository's skill may be a link to something hidden.
    fn reading_policy(&self, workspace: &std::path::Path, env: &Env) -> Result<(Config, Policy), RpcError> {
        let config = Config::load(self.root.path()).map_err(errors::config)?;
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned());
        let (rules, _) = config.rules(&workspace, env).map_err(errors::config)?;
        let places =
            Places { workspace, state_root: self.real_root.clone(), session: self.scratch().join("none") };
        Ok((config, Policy::new(Mode::ReadOnly, places, env, rules)))
    }
}
