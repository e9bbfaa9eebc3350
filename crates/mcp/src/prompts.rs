//! A server's prompts, which a person calls as slash commands.

use std::sync::Arc;

use rutter_core::text::one_line;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::listing::{list, text};
use crate::{McpError, Nobody, Server, results};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    name_on_server: String,
    /// One word.
    pub name: String,
    pub summary: String,
    /// Each with whether it is required.
    arguments: Vec<(String, bool)>,
}

impl From<&Value> for Prompt {
    fn from(listed: &Value) -> Self {
        let arguments = list(&listed["arguments"]).iter();
        Self {
            name_on_server: text(&listed["name"]).into(),
            name: one_line(text(&listed["name"]), 100).replace(' ', "-"),
            summary: one_line(text(&listed["description"]), 200),
            arguments: arguments.map(|one| (text(&one["name"]).into(), one["required"] == true)).collect(),
        }
    }
}

impl Prompt {
    pub fn usage(&self) -> String {
        let hint = |(name, required): &(String, bool)| {
            if *required { format!("<{name}> ") } else { format!("[{name}] ") }
        };
        one_line(&self.arguments.iter().map(hint).collect::<String>(), 200)
    }

    /// Words fill the arguments in order, and the last takes the rest. Quotes hold words together.
    fn bind(&self, typed: &str) -> Result<Map<String, Value>, McpError> {
        let mut words = shlex::split(typed)
            .filter(|_| self.arguments.len() > 1 && !typed.contains('#'))
            .unwrap_or_else(|| typed.splitn(self.arguments.len().max(1), ' ').map(str::to_owned).collect())
            .into_iter();
        let mut bound = Map::new();
        for ((name, required), number) in self.arguments.iter().zip(1..) {
            let count = if number == self.arguments.len() { usize::MAX } else { 1 };
            let value = words.by_ref().take(count).collect::<Vec<_>>().join(" ");
            if !value.is_empty() {
                bound.insert(name.clone(), value.into());
            } else if *required {
                return Err(McpError::Arguments(format!("{} takes {}", self.name, self.usage())));
            }
        }
        Ok(bound)
    }
}

impl Server {
    /// The text of a prompt, if the server has one of this name.
    pub async fn expand(self: &Arc<Self>, name: &str, typed: &str) -> Result<Option<String>, McpError> {
        let (link, listing) = (self.link().await?, self.listing());
        let Some(prompt) = listing.prompts.iter().find(|prompt| prompt.name == name) else { return Ok(None) };
        let params = json!({"name": prompt.name_on_server, "arguments": prompt.bind(typed)?});
        let result = link.request("prompts/get", params, &Nobody, &link.stop).await?;
        let mut parts: Vec<_> =
            list(&result["messages"]).iter().map(|message| results::words(&message["content"])).collect();
        if prompt.arguments.is_empty() && !typed.is_empty() {
            parts.push(typed.into());
        }
        Ok(Some(parts.join("\n\n")))
    }
}
