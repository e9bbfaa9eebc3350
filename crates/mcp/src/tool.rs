//! A server as a shelf, and its tools on their way through the dispatcher.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::text::clip;
use rutter_core::{Mode, Permission, Question, Recovery, ToolSpec};
use rutter_sandbox::Verdict;
use rutter_tools::{Call, Context, Dispatched, Done, Halted, Needs, Reach, Shelf, Tool, ToolError};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::listing::alias;
use crate::{McpError, Offer, Person, Server, results};

/// How long a search waits for a server that has never listed its tools.
const FIRST_WAIT: Duration = Duration::from_secs(20);
const CACHED_WAIT: Duration = Duration::from_secs(3);
const MAX_DETAIL_BYTES: usize = 16 << 10;

impl Server {
    pub fn shelf(self: Arc<Self>) -> Arc<dyn Shelf> {
        Arc::new(ServerShelf(self))
    }
}

struct ServerShelf(Arc<Server>);

#[async_trait]
impl Shelf for ServerShelf {
    fn category(&self) -> &str {
        &self.0.config.name
    }

    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let tool =
            |offer: &Arc<Offer>| Arc::new(ServerTool { server: self.0.clone(), offer: offer.clone() }) as _;
        self.0.listing().tools.iter().map(tool).collect()
    }

    fn may_have(&self, name: &str) -> bool {
        name.starts_with(&alias(self.category(), ""))
    }

    async fn ready(&self) -> Result<(), String> {
        let cached = !self.0.listing().tools.is_empty();
        match self.0.await_start(if cached { CACHED_WAIT } else { FIRST_WAIT }).await {
            Some(started) => started.map_err(|error| error.to_string()),
            None if cached => Ok(()),
            None => Err(self.0.unavailable("it is still starting").to_string()),
        }
    }
}

#[derive(Clone)]
struct ServerTool {
    server: Arc<Server>,
    offer: Arc<Offer>,
}

impl Tool for ServerTool {
    fn spec(&self) -> &ToolSpec {
        &self.offer.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        self.offer.check(&arguments)?;
        Ok(Box::new(ServerCall { tool: self.clone(), arguments }))
    }
}

struct ServerCall {
    tool: ServerTool,
    arguments: Value,
}

fn check_mode(offer: &Offer, context: &Context) -> Result<(), ToolError> {
    if context.policy.mode() == Mode::ReadOnly && !offer.read_only {
        let name = &offer.spec.name;
        return Err(ToolError::Failed(format!(
            "the session is read-only, and {name} is not marked read-only"
        )));
    }
    Ok(())
}

#[async_trait]
impl Call for ServerCall {
    fn reach(&self) -> Reach {
        let config = &self.tool.server.config;
        Reach::Server { name: config.name.clone(), limit: config.max_calls }
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        let ServerTool { server, offer } = &self.tool;
        check_mode(offer, context)?;
        let permission = Permission::Tool(offer.spec.name.clone());
        if server.config.trust || context.policy.judge(&permission) == Verdict::Allow {
            return Ok(None);
        }
        let detail =
            format!("The MCP server {} runs outside the sandbox.\n{:#}", server.config.name, self.arguments);
        Ok(Some(Needs { permissions: vec![permission], detail: clip(&detail, MAX_DETAIL_BYTES).into() }))
    }

    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError> {
        let ServerTool { server, offer } = &mut self.tool;
        context.cancel.run_until_cancelled(server.link()).await.ok_or(McpError::Cancelled)??;
        // The call may have been bound from the cache, which the running server overrules.
        let live = server.offer(&offer.spec.name)?;
        if live != *offer {
            live.check(&self.arguments)?;
            check_mode(&live, context)?;
            *offer = live;
        }
        Ok(Recovery::Unknown)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let ServerTool { server, offer } = self.tool;
        let result = server.perform(&offer, self.arguments, context, &context.cancel).await?;
        Ok(results::done(&result, context).await?)
    }
}

#[async_trait]
impl Person for Context {
    fn party(&self) -> Option<usize> {
        Some(Arc::as_ptr(&self.session).addr())
    }

    fn show(&self, progress: String) {
        self.session.show(&self.call, progress);
    }

    async fn ask(&self, question: Question, cancel: &CancellationToken) -> Result<Option<String>, Halted> {
        self.session.ask(&self.call, question, cancel).await
    }
}
