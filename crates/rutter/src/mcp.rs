//! `rutter mcp`. It reaches servers by itself, with no Host.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use rutter_config::{Config, McpServer, Remote, Transport, add_server, remove_server};
use rutter_core::Question;
use rutter_core::text::printable;
use rutter_mcp::{Login, McpError, Person, Pool, Server, log_out};
use rutter_tools::Halted;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::failure::{Exit, Failure};
use crate::output;
use crate::surroundings::Surroundings;

const LIST_WAIT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a server to your configuration
    Add(Add),
    /// Connect to each server, and show its state and how many tools it has
    List {
        /// Print a JSON array, with the names of the tools
        #[arg(long)]
        json: bool,
    },
    /// Remove a server, with its login and the grants for its tools
    Remove { name: String },
    /// Log in to a remote server with a browser
    Login {
        name: String,
        /// Ask for this OAuth scope
        #[arg(long)]
        scope: Vec<String>,
        /// The local port that the browser returns to [default: any]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Call one tool yourself, and print its result as JSON
    Call {
        name: String,
        tool: String,
        #[arg(value_name = "JSON", default_value = "{}", value_parser = |text: &str| text.parse::<Value>())]
        arguments: Value,
    },
}

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// A URL, or a command and its arguments after `--`
    #[arg(required = true, value_name = "URL | COMMAND")]
    target: Vec<String>,
    /// A variable for the command; '${NAME}' in a value is filled in at each start
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = |text: &str| pair(text, '='))]
    env: Vec<(String, String)>,
    /// A header for the URL
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = |text: &str| pair(text, ':'))]
    header: Vec<(String, String)>,
    /// The variable that holds a token for the URL
    #[arg(long, value_name = "NAME")]
    bearer_token_env: Option<String>,
    /// An OAuth client that you have registered
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The variable that holds that client's secret
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// Let its tools run without asking
    #[arg(long)]
    trust: bool,
}

fn pair(text: &str, between: char) -> Result<(String, String), String> {
    let (name, value) = text.split_once(between).ok_or_else(|| format!("expected NAME{between}VALUE"))?;
    Ok((name.trim().into(), value.trim().into()))
}

pub async fn run(command: Command, here: &Surroundings) -> Result<(), Failure> {
    let pool = Pool::default();
    let result = execute(command, &pool, here).await;
    pool.shutdown().await;
    result
}

async fn execute(command: Command, pool: &Pool, here: &Surroundings) -> Result<(), Failure> {
    let root = here.root.path();
    here.create_root()?;
    let servers = || -> Result<_, Failure> {
        let (servers, warnings) =
            pool.servers(&Config::load(root)?, root, &here.caller(None)?.directory, &here.env);
        warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        Ok(servers)
    };
    let named = |name: &str| {
        let server = servers()?.into_iter().find(|server| server.config.name == name);
        server.ok_or_else(|| Failure::usage(format!("there is no MCP server {name}; see `rutter mcp list`")))
    };
    match command {
        Command::Add(add) => {
            let server = add.server()?;
            add_server(root, &server)?;
            output::line(format_args!("Added {}. `rutter mcp list` tests it.", server.name))
        }
        Command::List { json } => list(&servers()?, json).await,
        Command::Remove { name } => {
            let missing = || Failure::usage(format!("your config.toml has no MCP server {name}"));
            if let Transport::Http(remote) = remove_server(root, &name)?.ok_or_else(missing)?.transport {
                log_out(root, &remote).map_err(Failure::failed)?;
            }
            output::line(format_args!("Removed {name}."))
        }
        Command::Login { name, scope, port } => {
            let server = named(&name)?;
            let login =
                Login::begin(&server, scope, port.unwrap_or(0), &here.env).await.map_err(Failure::failed)?;
            output::note(format_args!("To log in, open:\n{}", login.url));
            // With no browser, the person has the address.
            let _ = here.browse(login.url.as_str());
            login.finish().await.map_err(Failure::failed)?;
            output::line(format_args!("Logged in to {name}."))
        }
        Command::Call { name, tool, arguments } => {
            let result = named(&name)?.call(&tool, arguments, &Terminal).await.map_err(Failure::failed)?;
            output::json(&result)?;
            if result["isError"] == true { Err(Failure::new(Exit::Failed, "")) } else { Ok(()) }
        }
    }
}

impl Add {
    fn server(self) -> Result<McpServer, Failure> {
        let Self { name, target, env, header, bearer_token_env, client_id, client_secret_env, trust } = self;
        let headers = header.into_iter().collect();
        let remote = Remote { url: String::new(), headers, bearer_token_env, client_id, client_secret_env };
        let transport = match target.as_slice() {
            [url] if url.contains("://") && env.is_empty() => {
                Transport::Http(Remote { url: url.clone(), ..remote })
            }
            [command, args @ ..] if !command.contains("://") && remote == Remote::default() => {
                Transport::Stdio {
                    command: command.clone(),
                    args: args.into(),
                    env: env.into_iter().collect(),
                }
            }
            _ => {
                return Err(Failure::usage(
                    "arguments and --env go with a command; headers and clients, with a URL",
                ));
            }
        };
        Ok(McpServer { trust, ..McpServer::new(name, transport) })
    }
}

async fn list(servers: &[Arc<Server>], json: bool) -> Result<(), Failure> {
    let starts = join_all(servers.iter().map(|server| server.await_start(LIST_WAIT))).await;
    let width = servers.iter().map(|server| server.config.name.len()).max().unwrap_or_default();
    let mut rows = Vec::new();
    for (server, start) in servers.iter().zip(starts) {
        let (name, listing) = (&server.config.name, server.listing());
        let (state, problem) = match start {
            Some(Ok(())) => (
                "ready",
                (listing.left_out > 0).then(|| format!("{} tools are over a limit", listing.left_out)),
            ),
            Some(Err(error @ McpError::Login { .. })) => ("login", Some(error.to_string())),
            Some(Err(error)) => ("failed", Some(error.to_string())),
            None => ("silent", Some(format!("no answer in {} s", LIST_WAIT.as_secs()))),
        };
        let tools: Vec<_> = listing.tools.iter().map(|tool| &tool.spec.name).collect();
        let prompts: Vec<_> = listing.prompts.iter().map(|prompt| &prompt.name).collect();
        if json {
            rows.push(
                json!({"name": name, "state": state, "problem": problem, "tools": tools, "prompts": prompts}),
            );
        } else {
            let counts =
                (state == "ready").then(|| format!("{} tools, {} prompts", tools.len(), prompts.len()));
            let detail = counts.into_iter().chain(problem).collect::<Vec<_>>().join("; ");
            output::line(printable(&format!("{name:width$}  {state:6}  {detail}")))?;
        }
    }
    if json {
        output::json(&rows)?;
    } else if servers.is_empty() {
        output::note("There are no MCP servers. Add one with `rutter mcp add`.");
    }
    Ok(())
}

struct Terminal;

#[async_trait]
impl Person for Terminal {
    fn party(&self) -> Option<usize> {
        Some(0)
    }

    fn show(&self, progress: String) {
        output::note(progress.trim_end());
    }

    async fn ask(&self, question: Question, cancel: &CancellationToken) -> Result<Option<String>, Halted> {
        output::note(printable(&format!("{} [{}]", question.question, question.choices.join(", "))));
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok());
        Ok(cancel.run_until_cancelled(line).await.and_then(|line| line.ok()?))
    }
}
