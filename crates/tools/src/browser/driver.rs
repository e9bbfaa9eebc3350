//! One call's use of the browser: commands, the events between their replies, and waiting for a page.
//!
//! Nothing reads the pipe between calls. So events are applied in the order they came, and what a reply
//! finds in [`Tabs`] was true when Chromium sent it.

use std::time::Duration;

use rutter_core::text::{one_line, tail};
use rutter_sandbox::Pipes;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::error::BrowserError;
use super::launch::context_options;
use super::outline::text;
use super::pipe::{Pipe, parse};
use super::tabs::{Reflex, Tab, Tabs};

pub const PATIENCE: Duration = Duration::from_secs(30);
/// An emulated machine is slow to start Chromium.
const START_PATIENCE: Duration = Duration::from_mins(3);
/// A page is taken to have settled when it has been quiet for this long,
const QUIET: Duration = Duration::from_millis(300);
/// or has loaded and been busy with requests for this long.
const BUSY: Duration = Duration::from_secs(3);

/// What lasts as long as one Chromium process.
#[derive(Default)]
pub struct Browser {
    pipe: Pipe,
    pub tabs: Tabs,
    is_set_up: bool,
}

impl Browser {
    pub fn new(seed: &str) -> Self {
        Self { tabs: Tabs::new(seed), ..Self::default() }
    }
}

pub struct Driver<'a> {
    pub browser: &'a mut Browser,
    pub pipes: &'a Pipes,
    pub cancel: &'a CancellationToken,
}

impl Driver<'_> {
    /// Sets up a new browser, or applies what an older one has said since the last call.
    pub async fn catch_up(&mut self) -> Result<(), BrowserError> {
        if self.browser.is_set_up {
            return self.call("", "Browser.getVersion", json!({})).await.map(drop);
        }
        let Err(error) = self.start().await else { return Ok(()) };
        self.pipes.stop().await;
        Err(match error {
            BrowserError::Missing | BrowserError::Cancelled => error,
            _ => BrowserError::Stillborn(one_line(tail(&self.pipes.last_words(), 1000), 1000)),
        })
    }

    async fn start(&mut self) -> Result<(), BrowserError> {
        let deadline = Instant::now() + START_PATIENCE;
        let greeting = self.receive(deadline).await?.ok_or(BrowserError::Stuck)?;
        let options = context_options(&String::from_utf8_lossy(&greeting))?;
        let made = self.call_by(deadline, "", "Target.createBrowserContext", options).await?;
        let context = made["browserContextId"].clone();
        let downloads = json!({"behavior": "deny", "browserContextId": context, "eventsEnabled": true});
        self.call_by(deadline, "", "Browser.setDownloadBehavior", downloads).await?;
        let attach = json!({
            "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": [{"type": "page"}],
        });
        self.browser.tabs.context = text(&context).into();
        self.call_by(deadline, "", "Target.setAutoAttach", attach).await?;
        self.browser.is_set_up = true;
        Ok(())
    }

    /// The session of the current tab, which is opened if there is none that works.
    pub async fn usable_tab(&mut self) -> Result<String, BrowserError> {
        if let Some(stuck) = self.browser.tabs.open.pop_if(|tab| tab.is_stuck) {
            self.send(stuck.closing());
        } else if let Ok(tab) = self.current() {
            return Ok(tab.session.clone());
        }
        let blank = json!({"url": "about:blank", "browserContextId": self.browser.tabs.context});
        self.call("", "Target.createTarget", blank).await?;
        let session = self.current()?.session.clone();
        // Its blank page must be over before the wait for the next one begins.
        self.call_by(Instant::now() + START_PATIENCE, &session, "Page.getFrameTree", json!({})).await?;
        Ok(session)
    }

    pub fn current(&mut self) -> Result<&mut Tab, BrowserError> {
        self.browser.tabs.open.last_mut().ok_or(BrowserError::NoPage)
    }

    pub fn switch_to(&mut self, number: usize) -> Result<(), BrowserError> {
        let open = &mut self.browser.tabs.open;
        let place = open.iter().position(|tab| tab.number == number).ok_or(BrowserError::NoTab(number))?;
        open[place..].rotate_left(1);
        Ok(())
    }

    pub fn send(&mut self, (session, method, params): Reflex) {
        self.browser.pipe.send(self.pipes, &session, method, params);
    }

    pub async fn call(&mut self, session: &str, method: &str, params: Value) -> Result<Value, BrowserError> {
        self.call_by(Instant::now() + PATIENCE, session, method, params).await
    }

    pub async fn call_by(
        &mut self,
        deadline: Instant,
        session: &str,
        method: &str,
        params: Value,
    ) -> Result<Value, BrowserError> {
        let id = self.browser.pipe.send(self.pipes, session, method, params);
        while let Some(mut message) = self.hear(deadline).await? {
            let tabs = &mut self.browser.tabs;
            if !session.is_empty() && tabs.get(session).is_none() {
                return Err(if tabs.crashed == session {
                    BrowserError::Crashed
                } else {
                    BrowserError::Closed
                });
            }
            if message["id"] == id {
                return match message["error"]["message"].as_str() {
                    Some(refusal) => Err(BrowserError::Refused(one_line(refusal, 300))),
                    None => Ok(message["result"].take()),
                };
            }
        }
        if let Some(tab) = self.browser.tabs.get(session) {
            tab.is_stuck = true;
        } else if self.browser.is_set_up {
            self.pipes.stop().await;
            return Err(BrowserError::Lost);
        }
        Err(BrowserError::Stuck)
    }

    /// Waits for the current tab to load and fall quiet. At `deadline` it stops the loading, because Chromium
    /// answers nothing about a page while the next one is on its way.
    pub async fn settle(&mut self, deadline: Instant) -> Result<(), BrowserError> {
        let (mut loaded, mut quiet) = (Instant::now(), Instant::now());
        while let Ok(tab) = self.current() {
            let (is_loading, is_busy) = (tab.is_loading, !tab.requests.is_empty() || tab.url.is_empty());
            let until = match (is_loading, is_busy) {
                (true, _) => deadline,
                (_, true) => loaded + BUSY,
                _ => (quiet + QUIET).min(loaded + BUSY),
            };
            if self.hear(until.min(deadline)).await?.is_none() {
                break;
            }
            let now = Instant::now();
            loaded = if is_loading { now } else { loaded };
            quiet = if is_loading || is_busy { now } else { quiet };
        }
        if let Ok(tab) = self.current() {
            tab.requests.clear();
            if tab.is_loading {
                self.stop_loading();
                self.browser
                    .tabs
                    .note("The page did not finish loading in time, so loading was stopped".into());
            }
        }
        Ok(())
    }

    pub fn stop_loading(&mut self) {
        if let Ok(tab) = self.current() {
            tab.is_loading = false;
            let session = tab.session.clone();
            self.send((session, "Page.stopLoading", json!({})));
        }
    }

    /// The next message, applied if it is an event. `None` at the deadline.
    async fn hear(&mut self, deadline: Instant) -> Result<Option<Value>, BrowserError> {
        let Some(message) = self.receive(deadline).await?.map(|bytes| parse(&bytes)) else { return Ok(None) };
        let (session, method) = (text(&message["sessionId"]), text(&message["method"]));
        for reflex in self.browser.tabs.hear(session, method, &message["params"]) {
            self.send(reflex);
        }
        Ok(Some(message))
    }

    async fn receive(&mut self, deadline: Instant) -> Result<Option<Bytes>, BrowserError> {
        if Instant::now() >= deadline {
            return Ok(None);
        }
        let next = timeout_at(deadline, self.browser.pipe.receive(self.pipes));
        self.cancel.run_until_cancelled(next).await.ok_or(BrowserError::Cancelled)?.ok().transpose()
    }
}
