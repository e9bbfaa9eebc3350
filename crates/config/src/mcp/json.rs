//! `.mcp.json`, which other agents read too. Keys that are theirs alone are passed over.

use std::collections::BTreeMap;

use rutter_core::Env;
use rutter_core::text::one_line;
use serde::Deserialize;
use serde_json::Value;

use super::{MAX_NAME_BYTES, MAX_SERVERS, McpServer, Remote, Transport, check_name};
use crate::{ConfigError, ProjectFile};

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    disabled: bool,
    command: Option<String>,
    args: Vec<String>,
    env: Env,
    url: Option<String>,
    headers: Env,
}

pub(super) fn read(file: &ProjectFile, warnings: &mut Vec<String>) -> Result<Vec<McpServer>, ConfigError> {
    let invalid = |line, problem| ConfigError::Invalid { path: file.path.clone(), line, problem };
    // Serde's own words could quote a secret.
    let File { servers } = serde_json::from_str(&file.text)
        .map_err(|error| invalid(error.line(), r#"expected JSON such as {"mcpServers": {}}"#.into()))?;
    if servers.len() > MAX_SERVERS {
        return Err(invalid(1, format!("there can be at most {MAX_SERVERS} servers")));
    }
    let servers = servers.into_iter().filter_map(|(name, entry)| {
        server(&name, entry).unwrap_or_else(|problem| {
            let (name, path) = (one_line(&name, 80), file.path.display());
            warnings.push(format!("ignored the MCP server {name} of {path}: {problem}"));
            None
        })
    });
    Ok(servers.collect())
}

fn server(name: &str, entry: Value) -> Result<Option<McpServer>, String> {
    let Entry { r#type, disabled, command, args, env, url, headers } = serde_json::from_value(entry)
        .map_err(|_| "`command`, `url` and all that is in `args`, `env` and `headers` must be text")?;
    let transport = match (command, url) {
        _ if disabled => return Ok(None),
        _ if r#type == "sse" => return Err("the SSE transport is not supported; use Streamable HTTP".into()),
        (Some(command), None) => Transport::Stdio { command, args, env },
        (None, Some(url)) => Transport::Http(Remote { url, headers, ..Remote::default() }),
        _ => return Err("expected either `command` or `url`".into()),
    };
    McpServer::foreign(name, transport).map(Some)
}

impl McpServer {
    /// One that was named for another program, whose rules for a name are looser.
    pub fn foreign(name: &str, transport: Transport) -> Result<Self, String> {
        let mut name = name.to_owned();
        if check_name(&name).is_err() {
            name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            name.truncate(MAX_NAME_BYTES);
            check_name(&name)?;
        }
        Ok(Self::new(name, transport))
    }
}
