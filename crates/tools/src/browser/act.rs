//! What changes a page: opening it, and the mouse and the keyboard.

use std::time::Duration;

use reqwest::Url;
use rutter_core::text::one_line;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::driver::Driver;
use super::error::BrowserError;
use super::keys::Key;
use super::outline::text;
use super::tabs::VIEWPORT;

pub const LOAD_TIME: Duration = Duration::from_secs(30);

pub enum Gesture {
    Click { times: u8 },
    Type { text: String, submit: bool },
    Press(Key),
}

type Input = (&'static str, Value);

impl Driver<'_> {
    pub async fn navigate(&mut self, url: &Url, patience: Duration) -> Result<(), BrowserError> {
        let session = self.usable_tab().await?;
        let deadline = Instant::now() + patience;
        let unopened = |why| BrowserError::Unopened(one_line(url.as_str(), 300), why);
        let begun =
            match self.call_by(deadline, &session, "Page.navigate", json!({"url": url.as_str()})).await {
                Err(BrowserError::Stuck) => {
                    self.stop_loading();
                    return Err(unopened(format!("no answer came in {} ms", patience.as_millis())));
                }
                begun => begun?,
            };
        self.settle(deadline).await?;
        match begun["errorText"].as_str() {
            Some(error) if begun["isDownload"] != true => Err(unopened(one_line(error, 100))),
            _ => Ok(()),
        }
    }

    /// `consent` is the answer to the dialogs that it opens.
    pub async fn perform(
        &mut self,
        gesture: &Gesture,
        reference: Option<&str>,
        consent: Option<String>,
    ) -> Result<(), BrowserError> {
        let stale = |reference| BrowserError::Stale(one_line(reference, 40));
        if let Some(reference) = reference {
            let (tab, _) = self.browser.tabs.resolve(reference).ok_or_else(|| stale(reference))?;
            self.switch_to(tab)?;
        }
        let session = self.front().await?;
        let element = match reference {
            Some(reference) => Some(self.find(&session, reference).await?.ok_or_else(|| stale(reference))?),
            None => None,
        };

        self.browser.tabs.consent = consent;
        let mut done = match self.deliver(&session, gesture, element).await {
            Ok(false) => Err(stale(reference.unwrap_or_default())),
            // A click can close its own tab before Chromium replies.
            Ok(true) | Err(BrowserError::Closed) => self.settle(Instant::now() + LOAD_TIME).await,
            Err(error) => Err(error),
        };
        self.browser.tabs.consent = None;
        if self.browser.tabs.crashed == session {
            done = Err(BrowserError::Crashed);
        } else if self.browser.tabs.get(&session).is_some() {
            self.send((session, "Runtime.releaseObjectGroup", json!({"objectGroup": "rutter"})));
        }
        done.map_err(|error| match error {
            BrowserError::Unfit(_) | BrowserError::Stale(_) => error,
            _ => BrowserError::Unknown(error.into()),
        })
    }

    /// The node's handle in the page, if it is still there.
    async fn find(&mut self, session: &str, reference: &str) -> Result<Option<Value>, BrowserError> {
        let Some((_, node)) = self.browser.tabs.resolve(reference) else { return Ok(None) };
        let wanted = json!({"backendNodeId": node, "objectGroup": "rutter"});
        match self.call(session, "DOM.resolveNode", wanted).await {
            Err(BrowserError::Refused(_)) => Ok(None),
            // On a page that came meanwhile, the same id is some other node's.
            Ok(_) if self.browser.tabs.resolve(reference).is_none() => Ok(None),
            found => Ok(Some(found?["object"]["objectId"].clone())),
        }
    }

    /// False if the element is gone.
    async fn deliver(
        &mut self,
        session: &str,
        gesture: &Gesture,
        mut element: Option<Value>,
    ) -> Result<bool, BrowserError> {
        if let Some(handle) = &mut element {
            let (action, typed) = match gesture {
                Gesture::Click { .. } => ("click", ""),
                Gesture::Type { text, .. } => ("type", text.as_str()),
                Gesture::Press(_) => ("focus", ""),
            };
            let call = json!({
                "objectId": handle, "functionDeclaration": include_str!("element.js").trim_end(),
                "arguments": [{"value": action}, {"value": typed}],
            });
            let reply = self.call(session, "Runtime.callFunctionOn", call).await?;
            if reply["exceptionDetails"].is_object() {
                return Err(BrowserError::Refused(one_line(text(&reply["result"]["description"]), 300)));
            }
            match reply["result"].get("value") {
                None => *handle = reply["result"]["objectId"].clone(),
                Some(Value::String(why)) => return Err(BrowserError::Unfit(one_line(why, 100))),
                Some(Value::Null) => return Ok(false),
                Some(_) => element = None,
            }
        }
        let press = |key: &Key| key.events().map(|event| ("Input.dispatchKeyEvent", event));
        let inputs: Vec<Input> = match gesture {
            Gesture::Click { times } => {
                let boxes = self.call(session, "DOM.getContentQuads", json!({"objectId": element})).await?;
                clicks(&boxes["quads"], *times).ok_or_else(|| BrowserError::Unfit("is not visible".into()))?
            }
            Gesture::Type { text, submit } => {
                let typed = element.map(|_| ("Input.insertText", json!({"text": text})));
                let enter = Key::parse("Enter").ok().filter(|_| *submit);
                typed.into_iter().chain(enter.iter().flat_map(press)).collect()
            }
            Gesture::Press(key) => press(key).into(),
        };
        for (method, input) in inputs {
            self.call(session, method, input).await?;
        }
        Ok(true)
    }
}

/// In the middle of the largest box that is in view. The boxes include those of positioned children.
fn clicks(quads: &Value, times: u8) -> Option<Vec<Input>> {
    let boxes = quads.as_array()?.iter().map(|quad| {
        let [left, top, right, bottom] = [0, 1, 4, 5].map(|index| quad[index].as_f64().unwrap_or_default());
        (left.midpoint(right), top.midpoint(bottom), (right - left).hypot(bottom - top))
    });
    let within = |place: f64, size: u32| (0.0..size.into()).contains(&place);
    let in_view = boxes.filter(|&(x, y, _)| within(x, VIEWPORT.0) && within(y, VIEWPORT.1));
    let (x, y, _) = in_view.max_by(|one, other| one.2.total_cmp(&other.2))?;
    let presses =
        (1..=times).flat_map(|count| [("mousePressed", "left", count), ("mouseReleased", "left", count)]);
    let events = [("mouseMoved", "none", 0)].into_iter().chain(presses).map(|(kind, button, count)| {
        (
            "Input.dispatchMouseEvent",
            json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": count}),
        )
    });
    Some(events.collect())
}
