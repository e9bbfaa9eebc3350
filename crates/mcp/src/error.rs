//! What can go wrong with a server.

use std::error::Error;
use std::io;

use rmcp::service::ClientInitializeError;
use rutter_core::text::one_line;
use rutter_tools::{Halted, ToolError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum McpError {
    #[error("the MCP server {server} is not available: {cause}")]
    Unavailable { server: String, cause: String },
    #[error("the MCP server {server} needs a login; run `rutter mcp login {server}{}`", scope_flag(.challenge))]
    Login { server: String, challenge: Option<String> },
    #[error("cannot log in: {0}")]
    Auth(String),
    #[error("the MCP server {server} refused: {cause}")]
    Refused { server: String, cause: String },
    #[error("outcome unknown: the MCP server {server} {cause}. The call was not repeated; check what it did")]
    Unknown { server: String, cause: String },
    #[error("invalid arguments: {0}")]
    Arguments(String),
    #[error("cancelled before it was sent")]
    Cancelled,
    #[error(transparent)]
    Halted(#[from] Halted),
}

impl From<McpError> for ToolError {
    fn from(error: McpError) -> Self {
        match error {
            McpError::Halted(halted) => Self::Halted(halted),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// The scopes that a login lacked. A person pastes this into a shell, so only plain words pass.
fn scope_flag(challenge: &Option<String>) -> String {
    let lacking = challenge.as_deref().filter(|challenge| challenge.contains("insufficient_scope"));
    let scopes = lacking.and_then(|challenge| challenge.split_once("scope=\"")?.1.split('"').next());
    let plain =
        |scope: &&str| scope.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/._-".contains(&byte));
    let scopes = scopes.unwrap_or_default().split_whitespace().filter(plain).take(32);
    scopes.map(|scope| format!(" --scope={scope}")).collect()
}

/// rmcp's own words for these name its types.
pub(crate) fn failed_start(error: &ClientInitializeError) -> String {
    use ClientInitializeError::{ConnectionClosed, ExpectedInitResponse, ExpectedInitResult, TransportError};
    const STOPPED: &str = "it stopped before it answered";
    match error {
        // A program that exits at once is noticed by the read or by the write, whichever comes first.
        ConnectionClosed(_) => STOPPED.into(),
        TransportError { error, .. } => match error.error.downcast_ref::<io::Error>() {
            Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => STOPPED.into(),
            _ => root_cause(error),
        },
        ExpectedInitResponse(_) | ExpectedInitResult(_) => "its first answer was not an MCP greeting".into(),
        other => root_cause(other),
    }
}

/// The innermost error says the most, and holds no URL, which may hold a key.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let cause = chain.last().map(ToString::to_string).unwrap_or_default();
    one_line(cause.split(" for url (").next().unwrap_or_default(), 400)
}

#[cfg(test)]
mod tests {
    use std::any::TypeId;

    use rmcp::transport::DynamicTransportError;

    use super::*;

    #[test]
    fn a_failed_start_names_no_rust_type() {
        let unsent = |kind: io::ErrorKind| {
            let cause = Box::new(io::Error::from(kind));
            let error = DynamicTransportError::from_parts("rmcp::Pipe<T>", TypeId::of::<()>(), cause);
            failed_start(&ClientInitializeError::TransportError { error, context: "send".into() })
        };
        let unanswered = failed_start(&ClientInitializeError::ConnectionClosed("initialize".into()));
        assert_eq!(unsent(io::ErrorKind::BrokenPipe), unanswered);
        assert_eq!(unsent(io::ErrorKind::ConnectionRefused), "connection refused");
    }
}
