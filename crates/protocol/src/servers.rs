//! The MCP servers that a local client, such as an editor, brings to its turns.

use std::fmt;

use rutter_core::Env;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Its tools ask before they run. `Debug` shows the name alone, as all the rest may hold a key.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClientServer {
    pub name: String,
    pub transport: ClientTransport,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClientTransport {
    Stdio { command: String, args: Vec<String>, env: Env },
    Http { url: String, headers: Env },
}

impl fmt::Debug for ClientServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientServer").field("name", &self.name).finish_non_exhaustive()
    }
}
