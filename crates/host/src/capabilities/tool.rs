//! A client's tool on its way through the dispatcher.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::text::clip;
use rutter_core::{Output, Permission, Recovery, SessionId, ToolSpec};
use rutter_protocol::{Binary, CapabilityNotice, CapabilityResult};
use rutter_sandbox::Verdict;
use rutter_tools::{Call, Context, Dispatched, Done, Halted, Needs, Reach, Tool, ToolError, fit_image};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Link, Offer};
use crate::errors::blocking;

/// How long a client has to say what a cancelled call did.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);
const MAX_DETAIL_BYTES: usize = 16 << 10;
const MAX_IMAGES: usize = 8;

#[derive(Clone)]
pub(super) struct ClientTool {
    pub link: Arc<Link>,
    pub session: SessionId,
    pub offer: Arc<Offer>,
}

impl Tool for ClientTool {
    fn spec(&self) -> &ToolSpec {
        &self.offer.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        self.offer.check(&arguments).map_err(|why| ToolError::Failed(format!("invalid arguments: {why}")))?;
        Ok(Box::new(ClientCall { tool: self.clone(), arguments }))
    }
}

struct ClientCall {
    tool: ClientTool,
    arguments: Value,
}

#[async_trait]
impl Call for ClientCall {
    /// One at a time: a client has one clipboard, one screen and one keyboard.
    fn reach(&self) -> Reach {
        Reach::Server { name: format!("client {}", self.tool.link.number), limit: 1 }
    }

    async fn needs(&mut self, context: &Context) -> Result<Option<Needs>, ToolError> {
        let Offer { capability, spec, .. } = &*self.tool.offer;
        let permission = Permission::Tool(spec.name.clone());
        if !capability.needs_approval || context.policy.judge(&permission) == Verdict::Allow {
            return Ok(None);
        }
        let detail = format!("It acts on the client's computer, outside the sandbox.\n{:#}", self.arguments);
        Ok(Some(Needs { permissions: vec![permission], detail: clip(&detail, MAX_DETAIL_BYTES).into() }))
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        let ClientTool { link, session, offer } = &self.tool;
        if link.offered_to(session).iter().any(|current| current.capability == offer.capability) {
            return Ok(Recovery::Unknown);
        }
        let name = &offer.spec.name;
        Err(ToolError::Failed(format!("not run: the client has gone, or no longer offers {name}.")))
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let link = self.tool.link.clone();
        let (ticket, (sender, answer)) = (link.tickets.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        link.awaited.lock().insert(ticket, sender);
        let result = self.exchange(ticket, answer, &context.cancel).await;
        link.awaited.lock().remove(&ticket);
        let result = result.map_err(|cause| {
            ToolError::Failed(format!(
                "outcome unknown: the client {cause}. The call was not repeated; check what it did."
            ))
        })?;
        Ok(output(result, context).await?.into())
    }
}

impl ClientCall {
    /// An error completes "the client …".
    async fn exchange(
        self,
        ticket: u64,
        mut answer: oneshot::Receiver<CapabilityResult>,
        cancel: &CancellationToken,
    ) -> Result<CapabilityResult, String> {
        const GONE: &str = "went away before it answered";
        let Self { tool: ClientTool { link, session, offer }, arguments } = self;
        let (name, limit_ms) = (offer.capability.name.clone(), offer.capability.timeout_ms);
        let answered = async {
            link.send(&CapabilityNotice::Call { ticket, session, name, arguments }).await?;
            tokio::select! {
                biased;
                result = &mut answer => result.ok(),
                () = link.gone.cancelled() => None,
            }
        };
        let cause = tokio::select! {
            biased;
            result = answered => return result.ok_or_else(|| GONE.into()),
            () = cancel.cancelled() => "did not say what it had done when the call was cancelled".into(),
            () = sleep(Duration::from_millis(limit_ms)) => format!("did not answer in {limit_ms} ms"),
        };
        let last_word = async {
            link.send(&CapabilityNotice::Cancel { ticket }).await?;
            tokio::select! {
                biased;
                result = answer => result.ok(),
                () = link.gone.cancelled() => None,
            }
        };
        timeout(CANCEL_PATIENCE, last_word).await.ok().flatten().ok_or(cause)
    }
}

async fn output(result: CapabilityResult, context: &Context) -> Result<Output, Halted> {
    let CapabilityResult { mut text, failed, images: sent, .. } = result;
    if failed {
        return Ok(Output::error(text));
    }
    let (mut images, left_out) = (Vec::new(), sent.len().saturating_sub(MAX_IMAGES));
    for Binary(bytes) in sent.into_iter().take(MAX_IMAGES) {
        match blocking(move || Ok(fit_image(bytes))).await {
            Ok(Ok(picture)) => {
                text += &format!("\n[{picture}]");
                images.push(picture.keep(context).await?);
            }
            Ok(Err(why)) => text += &format!("\n[an image is not shown: {why}]"),
            Err(why) => text += &format!("\n[an image is not shown: {why}]"),
        }
    }
    if left_out > 0 {
        text += &format!("\n[{left_out} more images are not shown]");
    }
    Ok(Output { images, ..Output::ok(text) })
}
