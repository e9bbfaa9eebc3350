//! The MCP servers of the user's own configuration.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_config::{Config, McpServer, Remote, Transport, add_server, remove_server};
use rutter_mcp::{McpError, Pool, Server, log_out};
use rutter_protocol::{AddMcp, Code, McpEntry, McpHealth, McpTarget, RpcError};
use tokio::task::block_in_place;

use crate::host::Host;

const CHECK_WAIT: Duration = Duration::from_secs(20);

impl Host {
    pub(crate) async fn add_mcp(&self, AddMcp { name, target, trust }: AddMcp) -> Result<(), RpcError> {
        let transport = match target {
            McpTarget::Command { command, args, env } => Transport::Stdio { command, args, env },
            McpTarget::Url { url, headers } => Transport::Http(Remote { url, headers, ..Remote::default() }),
        };
        self.with_files(move |root| add_server(root, &McpServer { trust, ..McpServer::new(name, transport) }))
            .await
    }

    pub(crate) async fn remove_mcp(&self, name: String) -> Result<(), RpcError> {
        let removed = self.with_files(move |root| remove_server(root, &name)).await?;
        match removed.ok_or_else(|| Code::NOT_FOUND.because("config.toml has no such MCP server"))?.transport
        {
            Transport::Http(remote) => {
                block_in_place(|| log_out(self.root.path(), &remote)).map_err(|error| {
                    Code::STORAGE.because(format!("the server is removed, but its login is not: {error}"))
                })
            }
            Transport::Stdio { .. } => Ok(()),
        }
    }

    /// In a pool of its own, so that no earlier failure is reported and nothing is left running.
    pub(crate) async fn check_mcp(&self) -> Result<BTreeMap<String, McpHealth>, RpcError> {
        let (config, env) = &self.configuration().await?;
        let (pool, home) = (&Pool::default(), Path::new(env.get("HOME").unwrap_or("/")));
        let checks = config.own_servers().iter().map(|own| async move {
            let health = match own.clone().filled(env) {
                Ok(filled) => {
                    let server =
                        block_in_place(|| pool.share(vec![filled], config, &self.real_root, home, env));
                    health(config, &server[0]).await
                }
                Err(variable) => McpHealth::Failed {
                    problem: format!("the variable {variable} is not set; give it in [environment]"),
                },
            };
            (own.name.clone(), health)
        });
        let checked = self.unless_stopping(join_all(checks)).await;
        pool.shutdown().await;
        Ok(checked?.into_iter().collect())
    }
}

async fn health(config: &Config, server: &Arc<Server>) -> McpHealth {
    match server.await_start(CHECK_WAIT).await {
        Some(Ok(())) => {
            let listing = server.listing();
            McpHealth::Ready { tools: listing.tools.len(), prompts: listing.prompts.len() }
        }
        Some(Err(McpError::Login { .. })) => McpHealth::Login,
        Some(Err(error)) => {
            McpHealth::Failed { problem: config.mask(&server.config.mask(&error.to_string())) }
        }
        None => McpHealth::Silent,
    }
}

pub(super) fn entry(server: &McpServer) -> McpEntry {
    let (remote, secrets) = match &server.transport {
        Transport::Stdio { env, .. } => (false, env),
        Transport::Http(remote) => (true, &remote.headers),
    };
    McpEntry {
        name: server.name.clone(),
        remote,
        target: server.public_target(),
        secrets: secrets.0.keys().cloned().collect(),
        trust: server.trust,
    }
}
