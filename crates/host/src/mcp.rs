//! The Host's MCP servers, shared between its sessions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_config::Config;
use rutter_core::Env;
use rutter_mcp::{McpError, Pool};
use rutter_protocol::{Code, RpcError, SlashCommand};
use rutter_tools::Shelf;
use tokio::task::block_in_place;

/// How long a list of commands waits for a server that is starting.
const PROMPTS_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Mcp(Pool);

/// The shelves, and warnings for the person.
type Stock = (Vec<Arc<dyn Shelf>>, Vec<String>);

impl Mcp {
    /// It starts the servers, and waits for none.
    pub fn shelves(&self, config: &Config, state_root: &Path, workspace: &Path, env: &Env) -> Stock {
        let (servers, mut warnings) = self.0.servers(config, state_root, workspace, env);
        for server in &servers {
            warnings.extend(server.failure().as_ref().map(McpError::to_string));
            server.wake();
        }
        (servers.into_iter().map(|server| server.shelf()).collect(), warnings)
    }

    pub async fn prompts(
        &self,
        config: &Config,
        state_root: &Path,
        workspace: &Path,
        env: &Env,
    ) -> Vec<SlashCommand> {
        let (servers, _) = block_in_place(|| self.0.servers(config, state_root, workspace, env));
        join_all(servers.iter().map(|server| server.await_start(PROMPTS_WAIT))).await;
        let mut commands = Vec::new();
        for server in servers {
            commands.extend(server.listing().prompts.iter().map(|prompt| SlashCommand {
                name: format!("{}:{}", server.config.name, prompt.name),
                arguments: prompt.usage(),
                summary: prompt.summary.clone(),
            }));
        }
        commands
    }

    pub async fn expand(
        &self,
        config: &Config,
        state_root: &Path,
        workspace: &Path,
        env: &Env,
        name: &str,
        arguments: &str,
    ) -> Result<Option<String>, RpcError> {
        let Some((owner, prompt)) = name.split_once(':') else { return Ok(None) };
        let (servers, _) = block_in_place(|| self.0.servers(config, state_root, workspace, env));
        let Some(server) = servers.iter().find(|server| server.config.name == owner) else { return Ok(None) };
        server.expand(prompt, arguments).await.map_err(|error| match error {
            McpError::Arguments(_) => Code::INVALID_PARAMS.because(error),
            _ => Code::CONFIG.because(error),
        })
    }

    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}
