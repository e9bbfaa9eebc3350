//! What is known of one browser, as its events tell it. It does no I/O.

use std::collections::{HashMap, HashSet};

use rutter_core::text::one_line;
use serde_json::{Value, json};

use super::console::Console;
use super::outline::{quoted, text};

const MAX_TABS: usize = 8;
const MAX_NOTES: usize = 8;
const MAX_REFERENCES: usize = 200_000;
const MAX_REQUESTS: usize = 1_000;
pub const VIEWPORT: (u32, u32) = (1280, 800);

#[derive(Default)]
pub struct Tabs {
    /// The last is the current one.
    pub open: Vec<Tab>,
    opened: usize,
    /// The id of the context that holds the pages. It is empty until that is made.
    pub context: String,
    /// Starts every reference, so that one from an earlier browser is unknown to this one.
    mark: String,
    references: u64,
    pub console: Console,
    /// For the next result.
    notes: Vec<String>,
    /// While set, dialogs are accepted, and a prompt gets this text.
    pub consent: Option<String>,
    /// The session of the latest tab that crashed.
    pub crashed: String,
}

#[derive(Default)]
pub struct Tab {
    pub number: usize,
    /// It is also the id of the main frame.
    pub target: String,
    pub session: String,
    pub url: String,
    pub is_loading: bool,
    pub is_stuck: bool,
    /// Those for data or scripts that the latest action may have caused.
    pub requests: HashSet<String>,
    /// By Chromium's id of the node, which means nothing on the next page.
    references: HashMap<u64, u64>,
}

/// A command whose reply nobody awaits. An empty session is the browser's own.
pub type Reflex = (String, &'static str, Value);

impl Tabs {
    pub fn new(seed: &str) -> Self {
        let hash = blake3::hash(seed.as_bytes());
        let mark = hash.as_bytes().iter().take(2).map(|byte| char::from(b'a' + byte % 26)).collect();
        Self { mark, ..Self::default() }
    }

    pub fn get(&mut self, session: &str) -> Option<&mut Tab> {
        self.open.iter_mut().find(|tab| tab.session == session)
    }

    pub fn reference(&mut self, session: &str, node: u64) -> Option<String> {
        let tab = self.open.iter_mut().find(|tab| tab.session == session)?;
        if tab.references.len() >= MAX_REFERENCES {
            tab.references.clear();
        }
        let number = tab.references.entry(node).or_insert_with(|| {
            self.references += 1;
            self.references
        });
        Some(format!("{}{number}", self.mark))
    }

    /// The number of the reference's tab, and its node.
    pub fn resolve(&self, reference: &str) -> Option<(usize, u64)> {
        let wanted: u64 = reference.trim_matches(['[', ']', ' ']).strip_prefix(&self.mark)?.parse().ok()?;
        self.open.iter().find_map(|tab| {
            tab.references.iter().find(|(_, number)| **number == wanted).map(|(node, _)| (tab.number, *node))
        })
    }

    pub fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.notes);
        let errors = std::mem::take(&mut self.console.new_errors);
        notes.extend((errors > 0).then(|| format!("New errors in BrowserConsole: {errors}")));
        notes
    }

    pub fn hear(&mut self, session: &str, method: &str, event: &Value) -> Vec<Reflex> {
        match method {
            "Target.attachedToTarget" if event["targetInfo"]["browserContextId"] == *self.context => {
                return self.welcome(event);
            }
            "Target.detachedFromTarget" => {
                if let Some(tab) = self.remove(text(&event["sessionId"])) {
                    self.note(format!("Tab {} has closed", tab.number));
                }
            }
            "Inspector.targetCrashed" => {
                let Some(tab) = self.remove(session) else { return Vec::new() };
                self.note(format!("Tab {} has crashed, and was closed", tab.number));
                self.crashed = session.into();
                return vec![tab.closing()];
            }
            "Page.javascriptDialogOpening" => return vec![self.answer(session, event)],
            "Browser.downloadWillBegin" => {
                let url = quoted(text(&event["url"]), 300);
                self.note(format!("The download of {url} was refused. Use Bash to save a file"));
            }
            "Page.fileChooserOpened" => self.note("The page asked for a file, but none can be given".into()),
            _ => self.follow(session, method, event),
        }
        Vec::new()
    }

    pub fn remove(&mut self, session: &str) -> Option<Tab> {
        self.open.extract_if(.., |tab| tab.session == session).next()
    }

    /// A new tab waits to be told to run, so none of its dialogs or messages is missed.
    fn welcome(&mut self, event: &Value) -> Vec<Reflex> {
        let (session, info) = (text(&event["sessionId"]), &event["targetInfo"]);
        self.opened += 1;
        let is_popup = info["openerId"].is_string();
        if is_popup {
            self.note(format!("The page opened tab {}, which is now the current one", self.opened));
        }
        let (number, target) = (self.opened, text(&info["targetId"]).into());
        self.open.push(Tab { number, target, session: session.into(), ..Tab::default() });
        let (width, height) = VIEWPORT;
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let setup = [
            ("Page.enable", json!({})),
            ("Runtime.enable", json!({})),
            ("Log.enable", json!({})),
            ("Inspector.enable", json!({})),
            ("Network.enable", json!({"maxTotalBufferSize": 0, "maxPostDataSize": 1})),
            ("Page.setInterceptFileChooserDialog", json!({"enabled": true})),
            ("Emulation.setDeviceMetricsOverride", screen),
            ("Emulation.setFocusEmulationEnabled", json!({"enabled": true})),
            ("Runtime.runIfWaitingForDebugger", json!({})),
        ];
        let mut reflexes = Vec::from(setup.map(|(method, params)| (session.into(), method, params)));
        if self.open.len() > MAX_TABS {
            let oldest = self.open.remove(0);
            self.note(format!("Tab {} was closed, as only {MAX_TABS} can be open", oldest.number));
            reflexes.push(oldest.closing());
        }
        reflexes
    }

    fn answer(&mut self, session: &str, dialog: &Value) -> Reflex {
        let (kind, message) = (one_line(text(&dialog["type"]), 20), quoted(text(&dialog["message"]), 300));
        let accept = self.consent.is_some() || kind == "alert" || kind == "beforeunload";
        let fate = if accept { "accepted" } else { "dismissed; set accept_dialog to accept it" };
        self.note(format!("The page's {kind} dialog {message} was {fate}"));
        let given = self.consent.as_deref().filter(|given| !given.is_empty());
        let reply = json!({"accept": accept, "promptText": given.unwrap_or(text(&dialog["defaultPrompt"]))});
        (session.into(), "Page.handleJavaScriptDialog", reply)
    }

    fn follow(&mut self, session: &str, method: &str, event: &Value) {
        let Some(tab) = self.open.iter_mut().find(|tab| tab.session == session) else { return };
        let is_main = event["frameId"] == *tab.target || event["frame"]["id"] == *tab.target;
        match method {
            "Page.frameStartedLoading" if is_main => tab.is_loading = true,
            "Page.frameRequestedNavigation" if is_main && event["disposition"] == "currentTab" => {
                tab.is_loading = true;
            }
            "Page.frameStoppedLoading" if is_main => tab.is_loading = false,
            "Page.navigatedWithinDocument" if is_main => tab.url = quoted(text(&event["url"]), 300),
            "Page.frameNavigated" if is_main => {
                let frame = &event["frame"];
                tab.url = quoted(frame["unreachableUrl"].as_str().unwrap_or(text(&frame["url"])), 300);
                tab.references = HashMap::new();
                tab.requests.clear();
                self.console.add(format!("tab {} opened {}", tab.number, tab.url));
            }
            "Network.requestWillBeSent"
                if matches!(text(&event["type"]), "XHR" | "Fetch" | "Script" | "Document")
                    && tab.requests.len() < MAX_REQUESTS =>
            {
                tab.requests.insert(text(&event["requestId"]).into());
            }
            "Network.loadingFinished" | "Network.loadingFailed" => {
                tab.requests.remove(text(&event["requestId"]));
            }
            "Network.responseReceived" if is_main && event["type"] == "Document" => {
                if let Some(status @ 400..) = event["response"]["status"].as_u64() {
                    self.note(format!("The server answered with status {status}"));
                }
            }
            _ => self.console.hear(tab.number, method, event),
        }
    }
}

impl Tab {
    pub fn closing(&self) -> Reflex {
        (String::new(), "Target.closeTarget", json!({"targetId": self.target}))
    }
}
