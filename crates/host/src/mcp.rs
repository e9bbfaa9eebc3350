//! The Host's MCP servers, shared between its sessions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_config::{Config, McpServer, Remote, Transport};
use rutter_core::text::one_line;
use rutter_mcp::{McpError, Pool, Server};
use rutter_protocol::{Caller, ClientServer, ClientTransport, Code, RpcError, SlashCommand};
use rutter_tools::Shelf;
use tokio::task::block_in_place;

use crate::host::Host;

/// How long a list of commands waits for a server that is starting.
const PROMPTS_WAIT: Duration = Duration::from_secs(3);
const MAX_CLIENT_SERVERS: usize = 64;

#[derive(Default)]
pub(crate) struct Mcp(Pool);

/// The shelves, and warnings for the person.
type Stock = (Vec<Arc<dyn Shelf>>, Vec<String>);

impl Host {
    /// Those of the configuration, and then the caller's, with warnings for the person.
    fn mcp_servers(
        &self,
        config: &Config,
        workspace: &Path,
        caller: &Caller,
    ) -> (Vec<Arc<Server>>, Vec<String>) {
        let (mut wanted, mut warnings) = config.mcp_servers(workspace, &caller.env);
        if caller.mcp.len() > MAX_CLIENT_SERVERS {
            warnings
                .push(format!("only the first {MAX_CLIENT_SERVERS} of the editor's MCP servers are used"));
        }
        for server in caller.mcp.iter().take(MAX_CLIENT_SERVERS) {
            match admit(server, &wanted) {
                Ok(server) => wanted.push(server),
                Err(why) => warnings
                    .push(format!("ignored the editor's MCP server {}: {why}", one_line(&server.name, 80))),
            }
        }
        let (folder, env) = self.server_site(config, workspace, &caller.env);
        (self.mcp.0.share(wanted, config, &self.real_root, &folder, &env), warnings)
    }

    /// It starts the servers, and waits for none.
    pub fn shelves(&self, config: &Config, workspace: &Path, caller: &Caller) -> Stock {
        let (servers, mut warnings) = self.mcp_servers(config, workspace, caller);
        for server in &servers {
            warnings.extend(server.failure().map(|error| config.mask(&error.to_string())));
            server.wake();
        }
        (servers.into_iter().map(|server| server.shelf()).collect(), warnings)
    }

    pub async fn prompts(&self, config: &Config, workspace: &Path, caller: &Caller) -> Vec<SlashCommand> {
        let (servers, _) = block_in_place(|| self.mcp_servers(config, workspace, caller));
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

    pub async fn expand_prompt(
        &self,
        config: &Config,
        workspace: &Path,
        caller: &Caller,
        name: &str,
        arguments: &str,
    ) -> Result<Option<String>, RpcError> {
        let Some((owner, prompt)) = name.split_once(':') else { return Ok(None) };
        let (servers, _) = block_in_place(|| self.mcp_servers(config, workspace, caller));
        let Some(server) = servers.iter().find(|server| server.config.name == owner) else { return Ok(None) };
        server.expand(prompt, arguments).await.map_err(|error| match error {
            McpError::Arguments(_) => Code::INVALID_PARAMS.because(error),
            _ => Code::CONFIG.because(error),
        })
    }
}

impl Mcp {
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

/// A client cannot take over a name, as grants go by it. Its texts are used as they are, with no `${NAME}` filled in.
fn admit(server: &ClientServer, known: &[McpServer]) -> Result<McpServer, String> {
    let transport = match server.transport.clone() {
        ClientTransport::Stdio { command, args, env } => Transport::Stdio { command, args, env },
        ClientTransport::Http { url, headers } => {
            Transport::Http(Remote { url, headers, ..Remote::default() })
        }
    };
    let server = McpServer::foreign(&server.name, transport)?;
    if known.iter().any(|known| known.name == server.name) {
        Err("the name is taken".into())
    } else {
        Ok(server)
    }
}
