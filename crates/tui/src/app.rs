//! The state of the UI. It touches no terminal: keys and news go in, and lines come out.

mod answers;
mod commands;
mod following;
mod graph;
mod keys;
mod menus;
mod settings;
#[cfg(test)]
mod tests;
mod turns;
mod undo;
mod view;

use std::collections::VecDeque;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use rutter_core::{Message, Mode, Settings, TurnOptions};
use rutter_protocol::{ClientError, Code, Method, Preview};

use crate::composer::Composer;
use crate::feed::Start;
use crate::link::Link;
use crate::pager::Pager;
use crate::prompt::Asking;
use crate::proposal::Proposal;
use crate::render::Level;
use crate::screen::Size;
use crate::shell::Shell;
use crate::transcript::{Entry, Transcript};
use crate::{Error, Exit, Launch};
use following::Followed;
use menus::Menu;

/// How often to look for a Host while there is none.
const HOST_RETRY: Duration = Duration::from_secs(1);
/// A request to a fleet that takes longer is waiting for a worker.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// What the terminal must be given up for.
pub enum Errand {
    Leave(Box<Result<Exit, Error>>),
    Suspend,
    Edit(String),
}

/// What is to be done once some work has finished.
type Sequel = Box<dyn FnOnce(&mut App)>;

pub struct App {
    pub errand: Option<Errand>,
    /// Control sequences that draw nothing: the bell, the clipboard.
    pub signals: String,
    /// Its mode and model are those for a new session. An open one keeps its own.
    launch: Launch,
    link: Link,
    work: FuturesUnordered<LocalBoxFuture<'static, Sequel>>,
    size: Size,
    session: Option<Followed>,
    /// Those of the latest run or preview.
    settings: Option<Settings>,
    /// Where Shift-Tab returns to.
    mode_before_plan: Mode,
    transcript: Transcript,
    composer: Composer,
    listing_files: bool,
    listing_commands: bool,
    /// When a message that has not been sent was last typed at.
    typed_at: Option<Instant>,
    /// Messages that the Host has not accepted yet. The first is on its way.
    outbox: VecDeque<Message>,
    /// Stops waiting for the first to be accepted.
    sending: Option<AbortHandle>,
    /// What was asked for while a message was on its way.
    after_sending: Option<fn(&mut App)>,
    asking: Option<Asking>,
    /// A draft that made way for a prompt.
    set_aside: String,
    proposal: Option<Proposal>,
    menu: Option<Menu>,
    pager: Option<Pager>,
    shell: Option<Shell>,
    /// Commands and their output, for the next message.
    attachments: String,
    /// Takes the place of the status line until the next key.
    hint: Option<String>,
    opened: Instant,
}

impl App {
    pub fn new(mut launch: Launch, size: Size) -> Self {
        launch.options.ask = Some(true);
        launch.options.keep_jobs = Some(true);
        let (session, prompt) = (launch.session.take(), launch.prompt.take());
        let mut app = Self {
            errand: None,
            signals: String::new(),
            link: Link::new(launch.address.clone()),
            work: FuturesUnordered::new(),
            size,
            session: None,
            settings: None,
            mode_before_plan: Mode::Workspace,
            transcript: Transcript::default(),
            composer: Composer::new(launch.root.path().join("history.jsonl"), commands::specs(Vec::new())),
            listing_files: false,
            listing_commands: false,
            typed_at: None,
            outbox: VecDeque::new(),
            sending: None,
            after_sending: None,
            asking: None,
            set_aside: String::new(),
            proposal: None,
            menu: None,
            pager: None,
            shell: None,
            attachments: String::new(),
            hint: None,
            opened: Instant::now(),
            launch,
        };
        app.resize(size);
        app.greet();
        if let Some(session) = session {
            app.follow(session, Start::Open);
        }
        if app.is_on_fleet() {
            app.configure(app.launch.options.clone());
            app.preview_new_session();
            prompt.into_iter().for_each(|prompt| app.send(prompt, false));
            return app;
        }
        app.ask(app.preview(app.launch.options.clone()), |app, settings| match settings {
            Ok(settings) => {
                app.settings.get_or_insert(settings);
                app.configure(app.launch.options.clone());
                if let Some(prompt) = prompt {
                    app.send(prompt, false);
                }
            }
            Err(ClientError::Refused(refusal))
                if refusal.code == Code::NO_MODEL && !app.launch.address.is_remote() =>
            {
                app.set_up(prompt)
            }
            Err(ClientError::Refused(refusal)) if refusal.code != Code::NOT_FOUND => {
                app.complain(refusal);
                app.give_back(&prompt.unwrap_or_default());
            }
            Err(error) => app.errand = Some(Errand::Leave(Box::new(Err(error.into())))),
        });
        app
    }

    /// Waits for one thing to happen, and takes it in. Dropping the future loses nothing.
    pub async fn advance(&mut self) {
        let awaits_host = self.session.as_ref().is_some_and(Followed::awaits_host);
        let feed = self.session.as_mut().and_then(|session| session.feed.as_mut());
        tokio::select! {
            Some(sequel) = self.work.next() => sequel(self),
            Some(news) = async { Some(feed?.next().await) } => self.hear(news),
            Some(ended) = async { Some(self.shell.as_mut()?.advance().await) } => {
                if let Some(mut shell) = self.shell.take_if(|_| ended) {
                    self.attachments += &shell.run.attachment();
                    self.transcript.add(Entry::Shell(std::mem::take(&mut shell.run)));
                }
            }
            () = tokio::time::sleep(HOST_RETRY), if awaits_host => self.rejoin(),
            else => pending().await,
        }
    }

    pub fn edited(&mut self, draft: std::io::Result<String>) {
        match draft {
            Ok(draft) => self.composer.set_text(&draft),
            Err(error) => self.complain(format!("The draft is unchanged, as editing failed: {error}")),
        }
    }

    fn spawn<T: 'static>(
        &self,
        work: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut App, T) + 'static,
    ) {
        self.work.push(Box::pin(async {
            let result = work.await;
            Box::new(|app: &mut App| then(app, result)) as Sequel
        }));
    }

    fn ask<M: Method + 'static>(
        &self,
        request: M,
        then: impl FnOnce(&mut App, Result<M::Reply, ClientError>) + 'static,
    ) {
        let link = self.link.clone();
        self.spawn(async move { link.call(&request).await }, |app, reply| {
            app.rejoin();
            then(app, reply);
        });
    }

    /// Shows a refusal as it is.
    fn request<M: Method + 'static>(&self, request: M, then: impl FnOnce(&mut App, M::Reply) + 'static) {
        self.ask(request, |app, reply| match reply {
            Ok(reply) => then(app, reply),
            Err(error) => app.complain(error),
        });
    }

    fn preview(&self, options: TurnOptions) -> Preview {
        Preview { session: self.session_id(), options, caller: self.launch.caller.clone() }
    }

    /// On a fleet it needs a worker, so nothing waits for it.
    fn preview_new_session(&self) {
        if self.session.is_some() {
            return;
        }
        let link =
            if self.is_on_fleet() { Link::new(self.launch.address.clone()) } else { self.link.clone() };
        let request = self.preview(self.launch.options.clone());
        self.spawn(async move { link.call(&request).await }, |app, settings| match settings {
            _ if app.session.is_some() => {}
            Ok(settings) => app.settings = Some(settings),
            Err(error) => app.complain(error),
        });
    }

    fn is_on_fleet(&self) -> bool {
        self.launch.fleet.is_some()
    }

    fn awaits_worker(&self) -> bool {
        self.is_on_fleet() && self.link.longest_wait().is_some_and(|wait| wait > QUIET_WAIT)
    }

    /// Where a new session would work.
    fn new_workspace(&self) -> String {
        if self.is_on_fleet() { "on a fleet".into() } else { self.short_path(&self.launch.caller.directory) }
    }

    fn workspace(&self) -> PathBuf {
        let known = self.settings.as_ref().map(|settings| &settings.workspace);
        known.unwrap_or(&self.launch.caller.directory).clone()
    }

    fn short_path(&self, path: &Path) -> String {
        // Where a worker keeps a folder means nothing to its owner.
        if let Some(name) = path.file_name().filter(|_| self.is_on_fleet()) {
            return name.display().to_string();
        }
        let home = self.launch.caller.env.get("HOME").filter(|_| !self.launch.address.is_remote());
        let inside = home.and_then(|home| path.strip_prefix(home).ok());
        inside.map_or(path.display().to_string(), |rest| format!("~/{}", rest.display()))
    }

    fn inform(&mut self, text: impl ToString) {
        self.transcript.notice(Level::Info, text);
    }

    fn complain(&mut self, text: impl ToString) {
        self.transcript.notice(Level::Error, text);
    }

    fn set_up(&mut self, prompt: Option<String>) {
        if self.is_on_fleet() {
            return self
                .complain("This Host is a fleet, whose operator sets up its models. /model lists them.");
        }
        if self.launch.address.is_remote() {
            return self.complain("This Host is remote. Run `rutter setup` on its machine, or use its GUI.");
        }
        let launch =
            Launch { session: self.session_id(), prompt, options: self.options(), ..self.launch.clone() };
        self.errand = Some(Errand::Leave(Box::new(Ok(Exit::Setup(launch)))));
    }
}
