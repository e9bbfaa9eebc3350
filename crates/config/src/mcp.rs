//! MCP servers: the `[mcp]` table, the user's and the project's, and a project's `.mcp.json`.

mod json;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use rutter_core::Env;
use rutter_core::text::one_line;
use serde::Serialize;
use url::Url;

use crate::fields::{Field, Source};
use crate::parse::{header, variable};
use crate::{Config, ConfigError, ProjectFile};

pub const PROJECT_MCP: &str = ".mcp.json";
const KEYS: &str = "command, args, env, url, headers, bearer_token_env, client_id, client_secret_env, \
                    trust, timeout_seconds, max_calls";
const MAX_SERVERS: usize = 64;
const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub name: String,
    pub transport: Transport,
    /// Its tools run without asking.
    pub trust: bool,
    /// How long a call may be silent.
    pub timeout: Duration,
    pub max_calls: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: Env },
    Http(Remote),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Remote {
    pub url: String,
    pub headers: Env,
    pub bearer_token_env: Option<String>,
    /// For an OAuth server that registers no clients.
    pub client_id: Option<String>,
    pub client_secret_env: Option<String>,
}

impl McpServer {
    pub fn new(name: String, transport: Transport) -> Self {
        Self { name, transport, trust: false, timeout: Duration::from_secs(120), max_calls: 4 }
    }

    /// Fills in `${NAME}` and `${NAME:-default}`. The error is the name of a variable that is not set.
    pub fn filled(mut self, variables: &Env) -> Result<Self, String> {
        let texts: Vec<&mut String> = match &mut self.transport {
            Transport::Stdio { command, args, env } => {
                args.iter_mut().chain(env.0.values_mut()).chain([command]).collect()
            }
            Transport::Http(Remote { url, headers, bearer_token_env, .. }) => {
                if let Some(name) = bearer_token_env {
                    headers.0.insert("authorization".into(), format!("Bearer ${{{name}}}"));
                }
                headers.0.values_mut().chain([url]).collect()
            }
        };
        for text in texts {
            *text = fill(text, variables)?;
        }
        Ok(self)
    }

    /// Its program or its URL's origin, which unlike arguments and paths hold no key.
    pub fn public_target(&self) -> String {
        match &self.transport {
            Transport::Stdio { command, .. } => {
                one_line(command.split([' ', '=']).next().unwrap_or_default(), 200)
            }
            Transport::Http(remote) => {
                Url::parse(&remote.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
            }
        }
    }

    /// What consent to this server allows.
    pub(crate) fn allowance(&self) -> String {
        let what = match &self.transport {
            Transport::Stdio { command, args, env } => {
                format!("run outside the sandbox: {command:?} {args:?} with the variables {:?}", env.0)
            }
            Transport::Http(Remote { url, headers, bearer_token_env, client_secret_env, .. }) => {
                let secrets = bearer_token_env.iter().chain(client_secret_env);
                let secrets: String = secrets.map(|name| format!(" and the variable {name}")).collect();
                format!("send to {url:?} the headers {:?}{secrets}", headers.0)
            }
        };
        let calls = if self.trust { ", and call its tools" } else { "" };
        format!("for the MCP server {}, {what}{calls}", self.name)
    }
}

pub(crate) fn fill(mut text: &str, variables: &Env) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once("${")
        && let Some((inside, rest)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
        filled.extend([before, variables.get(name).or(default).ok_or(name)?]);
        text = rest;
    }
    Ok(filled + text)
}

/// `mcp__SERVER__TOOL` must be portable, and name one server only.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if plain && name.len() <= MAX_NAME_BYTES && !name.split('_').any(str::is_empty) {
        return Ok(());
    }
    Err(format!("a server's name has 1 to {MAX_NAME_BYTES} letters, digits, `-` and single inner `_`"))
}

pub(crate) fn read(table: &Field) -> Result<Vec<McpServer>, ConfigError> {
    let tables = table.fields()?;
    if tables.len() > MAX_SERVERS {
        return Err(table.bad(format_args!("there can be at most {MAX_SERVERS} servers")));
    }
    tables.iter().map(server).collect()
}

fn server(table: &Field) -> Result<McpServer, ConfigError> {
    check_name(table.name).map_err(|problem| table.bad(problem))?;
    let mut server = McpServer::new(table.name.into(), Transport::Http(Remote::default()));
    let (mut command, mut args, mut env) = (String::new(), Vec::new(), Env::default());
    let mut remote = Remote::default();
    for field in table.fields()? {
        match field.name {
            "command" => command = field.text()?.into(),
            "args" => args = field.exact_list(|text| Ok(text.to_owned()))?,
            "env" => {
                for field in field.fields()? {
                    env.0.insert(field.name.into(), field.text()?.into());
                }
            }
            "url" => {
                remote.url = field.text()?.into();
                if !["http://", "https://", "${"].iter().any(|start| remote.url.starts_with(start)) {
                    return Err(field.bad("expected an address such as https://example.com/mcp"));
                }
            }
            "headers" => {
                for field in field.fields()? {
                    let (name, value) = header(&field)?;
                    remote.headers.0.insert(name, value.0);
                }
            }
            "bearer_token_env" => remote.bearer_token_env = variable(&field)?,
            "client_id" => remote.client_id = Some(field.text()?.into()),
            "client_secret_env" => remote.client_secret_env = variable(&field)?,
            "trust" => server.trust = field.flag()?,
            "timeout_seconds" => server.timeout = Duration::from_secs(field.count(86_400)?),
            "max_calls" => server.max_calls = field.count(64)?,
            _ => return Err(field.unknown(KEYS)),
        }
    }
    server.transport = if !command.is_empty() && remote == Remote::default() {
        Transport::Stdio { command, args, env }
    } else if !remote.url.is_empty() && command.is_empty() && args.is_empty() && env.0.is_empty() {
        Transport::Http(remote)
    } else {
        return Err(table.bad("expected either `command`, with `args` and `env`, or `url`, with `headers`"));
    };
    Ok(server)
}

impl ProjectFile {
    pub(crate) fn servers(&self, warnings: &mut Vec<String>) -> Result<Vec<McpServer>, ConfigError> {
        if self.path.ends_with(PROJECT_MCP) {
            return json::read(self, warnings);
        }
        let source = Source { path: &self.path, text: &self.text };
        let document = source.document()?;
        let fields = source.root(document.as_item()).fields()?;
        fields.iter().find(|field| field.name == "mcp").map_or(Ok(Vec::new()), read)
    }
}

impl Config {
    /// Those of this file, as they are written.
    pub fn own_servers(&self) -> &[McpServer] {
        &self.mcp
    }

    /// The servers for a workspace, which is a real path, by name, and warnings for the person.
    pub fn mcp_servers(&self, workspace: &Path, env: &Env) -> (Vec<McpServer>, Vec<String>) {
        let (mut servers, mut warnings) = (self.mcp.clone(), Vec::new());
        // `rules` is the one to warn of a project configuration that cannot be read.
        let own = self.project_config(workspace).unwrap_or_default();
        for file in
            [Ok(own), ProjectFile::read(workspace, PROJECT_MCP)].into_iter().filter_map(Result::transpose)
        {
            if let Err(error) = file.and_then(|file| self.admit(&file, &mut servers, &mut warnings)) {
                warnings.push(format!("{error}; its MCP servers are ignored"));
            }
        }
        servers.sort_by(|one, other| one.name.cmp(&other.name));
        let servers = servers.into_iter().filter_map(|server| {
            let name = server.name.clone();
            let unset = |variable| format!("the MCP server {name} is left out; set the variable {variable}");
            server.filled(env).map_err(|variable| warnings.push(unset(variable))).ok()
        });
        (servers.collect(), warnings.iter().map(|warning| one_line(warning, 600)).collect())
    }

    /// A project cannot take over a name, as grants go by it.
    fn admit(
        &self,
        file: &ProjectFile,
        servers: &mut Vec<McpServer>,
        warnings: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        let (theirs, path) = (file.servers(warnings)?, file.path.display());
        if !theirs.is_empty() && !self.trusts(file) {
            warnings.push(format!("the MCP servers of {path} are ignored; {}", self.how_to_trust("them")));
            return Ok(());
        }
        for server in theirs {
            if servers.iter().any(|known| known.name == server.name) {
                warnings.push(format!("ignored the MCP server {} of {path}: the name is taken", server.name));
            } else {
                servers.push(server);
            }
        }
        Ok(())
    }
}
