//! The browser tools: Chromium as a service in the session's sandbox, driven over its DevTools pipe.

mod act;
mod arguments;
mod console;
mod driver;
mod error;
mod keys;
mod launch;
mod look;
mod outline;
mod pipe;
mod tabs;

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Url;
use rutter_core::{Output, Permission, Recovery, SessionId, ToolSpec};
use rutter_sandbox::{Refusal, Sandbox, Target};
use serde_json::Value;
use tokio::sync::Mutex;

use self::arguments::{Errand, Reader};
use self::driver::{Browser, Driver};
use self::error::BrowserError;
use crate::bash::{bracketed, output_room};
use crate::{Call, Context, Dispatched, Done, Picture, Reach, Tool, ToolError, service};

/// How much of the page an action's result shows, and how much a look's.
const GLANCE_BYTES: usize = 8_000;
const LOOK_BYTES: usize = 30_000;

/// `program` is the configured Chromium, as the session's commands would name it.
pub fn browser_tools(
    sandbox: Arc<Sandbox>,
    session: &SessionId,
    program: Option<String>,
) -> Vec<Arc<dyn Tool>> {
    let site = Arc::new(Site { sandbox, session: session.clone(), program });
    arguments::tools()
        .map(|(spec, read)| Arc::new(BrowserTool { spec, read, site: site.clone() }) as _)
        .into()
}

struct Site {
    sandbox: Arc<Sandbox>,
    session: SessionId,
    program: Option<String>,
}

struct BrowserTool {
    spec: ToolSpec,
    read: Reader,
    site: Arc<Site>,
}

impl Tool for BrowserTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let errand = (self.read)(arguments)?;
        if matches!(errand, Errand::Screenshot { .. }) && context.is_nested() {
            return Err(ToolError::Failed("a script cannot show an image. Call this tool directly.".into()));
        }
        Ok(Box::new(BrowserCall { errand, site: self.site.clone() }))
    }
}

struct BrowserCall {
    errand: Errand,
    site: Arc<Site>,
}

#[async_trait]
impl Call for BrowserCall {
    fn reach(&self) -> Reach {
        Reach::Server { name: format!("browser of {}", self.site.session), limit: 1 }
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(if matches!(self.errand, Errand::Act { .. }) { Recovery::Unknown } else { Recovery::Repeatable })
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let Site { sandbox, program, .. } = &*self.site;
        if let Errand::Navigate { url, .. } = &self.errand {
            let asked = context.cancel.run_until_cancelled(await_leave(url, sandbox, context)).await;
            asked.unwrap_or(Err(BrowserError::Cancelled)).map_err(|it| ToolError::Failed(it.to_string()))?;
        }
        let command = launch::command(program.as_deref(), context);
        let (service, loss) = service::hold(sandbox, context, &context.policy, "Chromium", command).await?;
        sandbox.share_servers(&service, self.errand.own_port()).await;
        let browser = service.attached(|| Mutex::new(Browser::new(&context.call.to_string())));
        let mut browser = browser.lock().await;

        let mut driver = Driver { browser: &mut browser, pipes: &service, cancel: &context.cancel };
        let result = self.errand.run(&mut driver, output_room(context.room)).await;
        let loss =
            loss.filter(|_| !matches!(result, Err(BrowserError::Missing | BrowserError::Stillborn(_))));
        let mut notes = Vec::from_iter(loss.map(|why| {
            format!(
                "This is a new browser. The last one's tabs, cookies and references are lost, because {why}"
            )
        }));
        notes.extend(browser.tabs.take_notes());
        notes.extend(service.notes(result.is_err()).await);
        let notes = bracketed(&notes);

        let (text, picture) = result.map_err(|error| ToolError::Failed(format!("{error}{notes}")))?;
        let mut output = Output::ok(text + &notes);
        if let Some(picture) = picture {
            output.images.push(picture.keep(context).await?);
        }
        Ok(output.into())
    }
}

impl Errand {
    /// The port of the session's own server that it opens.
    fn own_port(&self) -> Option<u16> {
        let Self::Navigate { url, .. } = self else { return None };
        url.port_or_known_default().filter(|_| url.host_str().is_some_and(is_own))
    }

    async fn run(
        &self,
        driver: &mut Driver<'_>,
        room: usize,
    ) -> Result<(String, Option<Picture>), BrowserError> {
        driver.catch_up().await?;
        let text = match self {
            Self::Navigate { url, patience } => {
                driver.navigate(url, *patience).await?;
                driver.snapshot(0, room.min(GLANCE_BYTES)).await?
            }
            Self::Act { gesture, reference, consent } => {
                driver.perform(gesture, reference.as_deref(), consent.clone()).await?;
                let glance = driver.snapshot(0, room.min(GLANCE_BYTES)).await;
                glance
                    .unwrap_or_else(|error| format!("It was done, but there is no outline to show: {error}"))
            }
            Self::Snapshot { tab, offset } => {
                tab.map(|tab| driver.switch_to(tab)).transpose()?;
                driver.snapshot(*offset, room.min(LOOK_BYTES)).await?
            }
            Self::Screenshot { full_page } => {
                return driver.screenshot(*full_page).await.map(|(text, picture)| (text, Some(picture)));
            }
            Self::Console { last } => driver.browser.tabs.console.read(*last, room.min(LOOK_BYTES)),
        };
        Ok((text, None))
    }
}

/// The proxy is what enforces the policy. Asking first keeps a person's time out of the page's time to load.
async fn await_leave(url: &Url, sandbox: &Sandbox, context: &Context) -> Result<(), BrowserError> {
    let host = url.host_str().filter(|host| context.policy.is_confined() && !is_own(host));
    let target = host.zip(url.port_or_known_default()).and_then(|(host, port)| Target::new(host, port));
    if let Some((target, gate)) = target.zip(sandbox.gate()) {
        let wanted = Permission::Host(target.to_string());
        if gate.forbids(&wanted) {
            return Err(Refusal::Forbidden(wanted).into());
        }
        if !gate.permits(wanted.clone()).await {
            return Err(Refusal::Denied(wanted).into());
        }
    }
    Ok(())
}

fn is_own(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}
