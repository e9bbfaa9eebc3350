//! Holding a service for a call, and telling a first start from a loss.

use rutter_sandbox::{Command, Policy, Sandbox, Service};

use crate::tool::{Context, ToolError};

/// The service of this name, started if need be. If the session had an earlier one that is gone, it also says why.
pub(crate) async fn hold(
    sandbox: &Sandbox,
    context: &Context,
    policy: &Policy,
    name: &str,
    command: Command,
) -> Result<(Service, Option<String>), ToolError> {
    let held = context.cancel.run_until_cancelled(sandbox.service(policy, name, command)).await;
    let service = held
        .unwrap_or(Err(rutter_sandbox::NotStarted::Cancelled))
        .map_err(|cause| ToolError::Failed(format!("{name} did not start: {cause}")))?;

    // Only the log remembers a service from before a restart of the Host, or a fork.
    let key = format!("service {name}");
    let is_first = context.session.state(&key).version == 0;
    if is_first {
        let _ = context.session.swap_state(&key, 0, "started".into())?;
    }
    let loss = (service.is_new && !is_first).then(|| match &service.replaces {
        Some(loss) => loss.to_string(),
        None => "it was stopped after an earlier turn".into(),
    });
    Ok((service, loss))
}
