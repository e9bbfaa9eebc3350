//! The parameters of the editor's requests, as far as Rutter uses them.

use std::path::PathBuf;

use rutter_core::{Env, Mode, SessionId};
use rutter_protocol::{Binary, Caller, ClientError, ClientServer, ClientTransport, Code};
use serde::Deserialize;

use crate::editor::refusal;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub session_id: SessionId,
}

/// Where a session is opened, and with which servers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    cwd: PathBuf,
    #[serde(default)]
    mcp_servers: Vec<Server>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    name: String,
    r#type: Option<String>,
    command: String,
    args: Vec<String>,
    env: Vec<Pair>,
    url: String,
    headers: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

#[derive(Deserialize)]
pub struct List {
    pub cwd: Option<PathBuf>,
    pub cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetMode {
    pub mode_id: Mode,
}

#[derive(Deserialize)]
pub struct Prompt {
    pub prompt: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text { text: String },
    Image { data: Binary },
    ResourceLink { uri: String },
    Resource { resource: Resource },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub uri: String,
    pub mime_type: Option<String>,
    pub text: Option<String>,
    pub blob: Option<Binary>,
}

impl Place {
    pub fn caller(self, env: &Env) -> Result<Caller, ClientError> {
        if !(self.cwd.is_absolute() && self.cwd.is_dir()) {
            let problem = format!("cannot work in {}: give a folder's absolute path", self.cwd.display());
            return Err(refusal(Code::INVALID_PARAMS, problem));
        }
        let mcp = self.mcp_servers.into_iter().map(Server::for_host).collect::<Result<_, _>>()?;
        Ok(Caller { directory: self.cwd, env: env.clone(), mcp })
    }
}

impl Server {
    fn for_host(self) -> Result<ClientServer, ClientError> {
        let Self { name, r#type, command, args, env, url, headers } = self;
        let table = |pairs: Vec<Pair>| pairs.into_iter().map(|pair| (pair.name, pair.value)).collect();
        let transport = match r#type.as_deref() {
            None | Some("stdio") if !command.is_empty() => {
                ClientTransport::Stdio { command, args, env: table(env) }
            }
            Some("http") if !url.is_empty() => ClientTransport::Http { url, headers: table(headers) },
            _ => {
                let problem = format!(
                    "the editor's MCP server {name:.80} needs a command, or a Streamable HTTP address; \
                     change it or turn it off in the editor"
                );
                return Err(refusal(Code::INVALID_PARAMS, problem));
            }
        };
        Ok(ClientServer { name, transport })
    }
}
