//! Carries one of the page's connections to the Host, and answers the calls that come on it.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use rutter_core::{Env, SessionId};
use rutter_protocol::{Address, AnyFrames, CapabilityResult, Client, ClientError, Restrict};
use tao::event_loop::EventLoopProxy;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

use crate::relay::{Action, Inbound, Relay, own_request};
use crate::screen;
use crate::tools::{self, Report};
use crate::window::Message;

/// So many go to the page in one script.
const FRAMES_AT_ONCE: usize = 256;

pub struct Dialer {
    address: Address,
    /// The binary that serves a local Host.
    rutter: PathBuf,
}

impl Dialer {
    pub fn new(address: Address, env: &Env) -> Result<Self, &'static str> {
        let beside = std::env::current_exe().ok().map(|this| this.with_file_name("rutter"));
        // A relative entry would run whatever lies in the current folder.
        let folders =
            std::env::split_paths(env.get("PATH").unwrap_or_default()).filter(|it| it.is_absolute());
        match beside.into_iter().chain(folders.map(|folder| folder.join("rutter"))).find(|it| it.is_file()) {
            None if !address.is_remote() => {
                Err("`rutter` is neither beside it nor on PATH; install it there")
            }
            rutter => Ok(Self { address, rutter: rutter.unwrap_or_default() }),
        }
    }

    /// The connection has no more rights than a browser's.
    pub async fn dial(&self) -> Result<AnyFrames, ClientError> {
        let Address::Local(root) = &self.address else {
            return Ok(self.address.connect().await?.into_frames());
        };
        let mut client = Client::connect_through(root, &self.rutter).await?;
        client.call(&Restrict {}).await?;
        Ok(client.into_frames())
    }
}

#[derive(Clone)]
pub struct Connection {
    pub id: u64,
    pub dialer: Arc<Dialer>,
    pub window: EventLoopProxy<Message>,
    /// The session that may use the screen.
    pub grant: watch::Receiver<Option<SessionId>>,
}

impl Connection {
    /// Until the page or the Host closes it.
    pub async fn carry(self, from_page: mpsc::Receiver<String>) {
        let failure = match self.dialer.dial().await {
            Ok(frames) => {
                self.exchange(frames, from_page).await;
                None
            }
            Err(error) => Some(error.to_string()),
        };
        self.window.send_event(Message::Closed { id: self.id, failure }).ok();
    }

    /// Each way runs by itself: the Host does not read while it cannot write.
    async fn exchange(&self, frames: AnyFrames, mut from_page: mpsc::Receiver<String>) {
        let relay = Mutex::new(Relay::new(tools::offer(!self.dialer.address.is_remote())));
        let (mut to_host, from_host) = frames.split();
        let (results, mut finished) = mpsc::unbounded_channel();
        let outward = async {
            let mut grant = self.grant.clone();
            grant.mark_changed();
            loop {
                let verdict = tokio::select! {
                    biased;
                    Ok(()) = grant.changed() => {
                        let session = grant.borrow_and_update().clone();
                        Ok(relay.lock().await.grant(session))
                    }
                    Some(result) = finished.recv() => Ok(Vec::from_iter(own_request(&result))),
                    text = from_page.recv() => relay.lock().await.outbound(text?),
                };
                match verdict {
                    Ok(frames) => {
                        for frame in frames {
                            to_host.send(frame).await.ok()?;
                        }
                    }
                    Err(refusal) => self.show(vec![refusal]).await,
                }
            }
        };
        let inward = async {
            let mut batches = from_host.ready_chunks(FRAMES_AT_ONCE);
            // The Host makes one call at a time. Dropping this, with the connection too, stops it.
            let mut running = None;
            loop {
                let mut for_page = Vec::new();
                for text in batches.next().await? {
                    match relay.lock().await.inbound(text.ok()?) {
                        Inbound::ForPage(text) => for_page.push(text),
                        Inbound::Call { ticket, action } => {
                            let (wanted, wanting) = oneshot::channel();
                            running = Some((ticket, wanting));
                            tokio::spawn(self.clone().answer(ticket, action, wanted, results.clone()));
                        }
                        Inbound::Cancel { ticket } => drop(running.take_if(|(it, _)| *it == ticket)),
                        Inbound::Own => {}
                    }
                }
                self.show(for_page).await;
            }
        };
        let _: Option<()> = tokio::select! { end = outward => end, end = inward => end };
    }

    /// Waits until the page has taken them, so that frames do not pile up before a slow one.
    async fn show(&self, frames: Vec<String>) {
        if !frames.is_empty() {
            let (taken, mut wait) = mpsc::channel(1);
            self.window.send_event(Message::Frames { id: self.id, frames, taken }).ok();
            wait.recv().await;
        }
    }

    /// Work on the screen stops when `wanted` closes. Any other action is one short step, which can only finish.
    async fn answer(
        self,
        ticket: u64,
        action: Result<Action, String>,
        wanted: oneshot::Sender<()>,
        results: mpsc::UnboundedSender<CapabilityResult>,
    ) {
        let outcome = match action {
            Ok(Action::System(action)) => {
                let (done, outcome) = oneshot::channel();
                self.window.send_event(Message::Act(action, done)).ok();
                outcome.await.ok().map(|outcome| outcome.map(Report::from))
            }
            Ok(Action::Screen(session, action)) => {
                let is_wanted = move || !wanted.is_closed() && self.grant.borrow().as_ref() == Some(&session);
                spawn_blocking(move || screen::perform(action, &is_wanted)).await.ok()
            }
            Err(why) => Some(Err(why)),
        };
        let outcome = outcome.unwrap_or_else(|| Err("outcome unknown: the window gave no answer".into()));
        let (failed, Report { text, images }) = (outcome.is_err(), outcome.unwrap_or_else(Report::from));
        results.send(CapabilityResult { ticket, text, failed, images }).ok();
    }
}
