//! The servers of one process, shared by all who would start them alike.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rutter_config::{Config, McpServer, Transport};
use rutter_core::Env;

use crate::Server;

/// They tell one terminal from another, and would keep two from sharing a server.
const TERMINAL_VARIABLES: &[&str] =
    &["_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "STY", "WINDOW", "WINDOWID", "GPG_TTY"];
const TERMINAL_PREFIXES: &[&str] = &[
    "TERM_",
    "TMUX",
    "ITERM_",
    "KITTY_",
    "WEZTERM_",
    "ALACRITTY_",
    "ZELLIJ",
    "KONSOLE_",
    "GNOME_TERMINAL_",
    "STARSHIP_",
    "ATUIN_",
    "XDG_SESSION_ID",
    "SSH_TTY",
    "SSH_CLIENT",
    "SSH_CONNECTION",
];

#[derive(Default)]
pub struct Pool(Mutex<Vec<Arc<Server>>>);

impl Pool {
    /// The servers for a workspace, not yet woken, and warnings for the person. It reads small files.
    pub fn servers(
        &self,
        config: &Config,
        state_root: &Path,
        workspace: &Path,
        env: &Env,
    ) -> (Vec<Arc<Server>>, Vec<String>) {
        let (wanted, warnings) = config.mcp_servers(workspace, env);
        (self.share(wanted, config, state_root, workspace, env), warnings)
    }

    /// A server for each of `wanted`: the one that runs already, if it was started alike.
    pub fn share(
        &self,
        wanted: Vec<McpServer>,
        config: &Config,
        state_root: &Path,
        workspace: &Path,
        env: &Env,
    ) -> Vec<Arc<Server>> {
        let mut known = self.0.lock();
        known.retain(|server| Arc::strong_count(server) > 1 || !server.is_idle());
        let servers = wanted.into_iter().map(|wanted| {
            let (directory, env) = match &wanted.transport {
                Transport::Stdio { env: own, .. } => {
                    let keys = config.key_variables();
                    let mut env =
                        only(env, |name| !keys.iter().any(|key| key == name) && !is_of_terminal(name));
                    env.0.extend(own.0.clone());
                    (workspace.to_owned(), env)
                }
                Transport::Http(_) => {
                    (PathBuf::new(), only(env, |name| name.to_lowercase().ends_with("_proxy")))
                }
            };
            let same = |known: &&Arc<Server>| {
                known.config == wanted && known.directory == directory && known.env == env
            };
            known.iter().find(same).cloned().unwrap_or_else(|| {
                let server = Arc::new(Server::new(wanted, state_root, directory, env));
                known.push(server.clone());
                server
            })
        });
        servers.collect()
    }

    pub async fn shutdown(&self) {
        let servers = std::mem::take(&mut *self.0.lock());
        join_all(servers.iter().map(|server| server.close())).await;
    }
}

fn only(env: &Env, wanted: impl Fn(&str) -> bool) -> Env {
    env.0.iter().filter(|(name, _)| wanted(name)).collect()
}

fn is_of_terminal(name: &str) -> bool {
    TERMINAL_VARIABLES.contains(&name) || TERMINAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
