//! One session that the editor has open: it follows the log, and shows what it finds.

mod turn;

use rutter_core::{Event, Fact, InputId, Mode, SessionId, TurnOptions};
use rutter_protocol::{
    Caller, ClientError, Code, Configure, GetBlob, GetState, ListCommands, Notification, Preview, State,
    new_input_id,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::turn::Turn;
use crate::asking::{Asked, Need, Query};
use crate::editor::{Editor, Outcome, refusal};
use crate::history;
use crate::link::Link;
use crate::requests::Block;
use crate::updates::{self, Blobs, Updates};

pub enum Command {
    New { request: Value },
    Load { request: Value, caller: Caller, replay: bool },
    Prompt { request: Value, blocks: Vec<Block> },
    SetMode { request: Value, mode: Mode },
    Close { request: Value },
    Cancel,
    Reply { id: Value, result: Value },
}

pub struct Session {
    id: SessionId,
    /// The Host stores a session with its first message, whose id gives the session its own. This is that id,
    /// until it is used.
    opening: Option<InputId>,
    /// What goes with the first message.
    options: TurnOptions,
    caller: Caller,
    link: Link,
    editor: Editor,
    updates: Updates,
    /// As the editor knows it. `None`: the session has not been opened.
    mode: Option<Mode>,
    title: String,
    /// The prompt that the editor awaits an answer to.
    turn: Option<Turn>,
    asked: Option<Asked>,
    /// It has been shown, so the next prompt answers it.
    question: Option<Need<Query>>,
    /// The editor has been told that a turn waits, which it is not asked about.
    told_of_wait: bool,
    /// Something has happened that may call for a step.
    stale: bool,
    listing_commands: Option<AbortOnDropHandle<()>>,
}

impl Session {
    pub fn new(
        id: SessionId,
        opening: Option<InputId>,
        options: TurnOptions,
        caller: Caller,
        link: Link,
        editor: Editor,
    ) -> Self {
        Self {
            updates: Updates::new(caller.directory.clone()),
            mode: None,
            title: String::new(),
            turn: None,
            asked: None,
            question: None,
            told_of_wait: false,
            stale: false,
            listing_commands: None,
            id,
            opening,
            options,
            caller,
            link,
            editor,
        }
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        loop {
            let step = if std::mem::take(&mut self.stale) {
                self.advance().await
            } else {
                tokio::select! {
                    command = commands.recv() => match command {
                        Some(command) => self.obey(command).await,
                        None => return,
                    },
                    notification = self.link.notification(), if self.link.is_connected() => {
                        self.hear(notification).await
                    }
                }
            };
            if let Err(error) = step {
                self.give_up(error).await;
            }
            if self.mode.is_none() {
                // It could not be opened. What is in the inbox is refused, and then the task ends.
                commands.close();
            }
        }
    }

    async fn obey(&mut self, command: Command) -> Result<(), ClientError> {
        if self.turn.is_none() {
            self.link.losses = 0;
        }
        let (request, outcome) = match command {
            Command::Cancel => return self.cancel().await,
            Command::Reply { id, result } => return self.take_reply(&id, &result).await,
            Command::Close { request } => (request, Ok(json!({}))),
            Command::Prompt { request, .. } | Command::SetMode { request, .. } if self.mode.is_none() => {
                (request, Err(refusal(Code::NOT_FOUND, format_args!("session {} is not open", self.id))))
            }
            Command::Prompt { request, .. } | Command::Load { request, .. } if self.turn.is_some() => {
                (request, Err(refusal(Code::BUSY, "a prompt is running; wait for it, or cancel it")))
            }
            Command::Prompt { request, blocks } => match self.begin(request.clone(), blocks).await {
                Ok(()) => return Ok(()),
                Err(error) => (request, Err(error)),
            },
            Command::SetMode { request, mode } => (request, self.set_mode(mode).await),
            Command::New { request } => {
                let opened = self.preview().await.map(|modes| json!({"sessionId": self.id, "modes": modes}));
                self.announce(&request, opened).await;
                return Ok(());
            }
            Command::Load { request, caller, replay } => {
                let opened = self.load(caller, replay).await.map(|modes| json!({"modes": modes}));
                self.announce(&request, opened).await;
                return Ok(());
            }
        };
        self.editor.respond(&request, outcome).await;
        Ok(())
    }

    /// Finds the mode that a turn would have, or why none could start.
    async fn preview(&mut self) -> Outcome {
        let session = self.opening.is_none().then(|| self.id.clone());
        let request = Preview { session, options: self.options.clone(), caller: self.caller.clone() };
        let mode = self.link.call(&request).await?.mode;
        self.mode = Some(mode);
        Ok(updates::modes(mode))
    }

    async fn load(&mut self, caller: Caller, replay: bool) -> Outcome {
        if self.opening.is_some() {
            self.caller = caller;
            return self.preview().await;
        }
        let mut link = self.link.aside();
        let state = link.call(&GetState { session: self.id.clone() }).await?;
        if let Some(settings) = &state.settings
            && !caller.directory.canonicalize().is_ok_and(|folder| folder == settings.workspace)
        {
            let (id, workspace) = (&self.id, settings.workspace.display());
            let problem = format!("session {id} works in {workspace}; open that folder to load it");
            return Err(refusal(Code::INVALID_PARAMS, problem));
        }
        let past = if replay { history::read(&mut link, &self.id, state.seq).await? } else { Vec::new() };
        link.seen = state.seq;
        link.follow(&self.id).await?;
        self.updates = Updates::new(caller.directory.clone());
        (self.link, self.caller, self.question) = (link, caller, None);
        for event in past {
            self.show(&event).await?;
        }
        let modes = match state.settings {
            Some(settings) => updates::modes(*self.mode.insert(settings.mode)),
            None => self.preview().await?,
        };
        self.stale = true;
        Ok(modes)
    }

    /// The commands follow the answer, on a connection of their own: listing them waits for MCP servers.
    async fn announce(&mut self, request: &Value, opened: Outcome) {
        let is_open = opened.is_ok();
        self.editor.respond(request, opened).await;
        if !is_open {
            return;
        }
        let (mut link, editor, id) = (self.link.aside(), self.editor.clone(), self.id.clone());
        let request = ListCommands { workspace: self.caller.directory.clone(), caller: self.caller.clone() };
        self.listing_commands = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // What would make this fail makes the next prompt fail too, which says why.
            let found = link.call(&request).await.unwrap_or_default();
            editor.update(&id, [updates::commands(found)]).await;
        })));
    }

    async fn set_mode(&mut self, mode: Mode) -> Outcome {
        self.catch_up().await?;
        if self.opening.is_some() {
            self.options.mode = Some(mode);
        } else {
            let options = TurnOptions { mode: Some(mode), ..TurnOptions::default() };
            self.link.call(&Configure { session: self.id.clone(), id: new_input_id(), options }).await?;
        }
        self.mode = Some(mode);
        Ok(json!({}))
    }

    /// Takes in every event up to the state that it returns. `None`: the session is not stored yet.
    async fn catch_up(&mut self) -> Result<Option<State>, ClientError> {
        match self.link.follow(&self.id).await {
            Err(ClientError::Refused(refused))
                if refused.code == Code::NOT_FOUND && self.opening.is_some() =>
            {
                return Ok(None);
            }
            followed => followed?,
        }
        loop {
            let state = self.link.call(&GetState { session: self.id.clone() }).await?;
            while self.link.seen < state.seq && self.link.is_connected() {
                let notification = self.link.notification().await;
                self.hear(notification).await?;
            }
            if self.link.seen >= state.seq {
                return Ok(Some(state));
            }
        }
    }

    async fn hear(&mut self, notification: Option<Notification>) -> Result<(), ClientError> {
        match notification {
            // With no prompt open, there is no reason to start another Host.
            None => self.stale = self.turn.is_some(),
            Some(Notification::Event { event, .. }) if event.seq > self.link.seen => {
                self.take(&event).await?
            }
            Some(Notification::Delta { delta, .. }) => {
                self.editor.update(&self.id, self.updates.of_delta(&delta)).await;
            }
            Some(Notification::Halted { reason, .. }) => {
                // The subscription may have ended with it.
                self.link.disconnect();
                return Err(refusal(Code::INTERNAL, reason));
            }
            Some(_) => {}
        }
        Ok(())
    }

    async fn take(&mut self, event: &Event) -> Result<(), ClientError> {
        self.link.seen = event.seq;
        if self.opening.take_if(|opening| event.input.as_ref() == Some(opening)).is_some() {
            self.options = TurnOptions::default();
        }
        let is_known = self.turn.as_mut().is_some_and(|turn| turn.take(event));
        self.stale |= self.asked.is_some()
            || self.turn.as_ref().is_some_and(Turn::is_over)
            || event.fact.may_prompt()
            || matches!(event.fact, Fact::SessionRenamed { .. } | Fact::SessionConfigured { .. })
            || matches!(event.fact, Fact::TurnStarted(_) | Fact::RunResumed { .. });
        if is_known { Ok(()) } else { self.show(event).await }
    }

    async fn show(&mut self, event: &Event) -> Result<(), ClientError> {
        let mut blobs = Blobs::new();
        for digest in self.updates.wanted_blobs(&event.fact) {
            match self.link.call(&GetBlob { digest }).await {
                Ok(bytes) => blobs.extend([(digest, bytes)]),
                // The rest is worth showing without it.
                Err(ClientError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.editor.update(&self.id, self.updates.of_event(event, &blobs)).await;
        Ok(())
    }

    /// Any client may change the mode or the title.
    async fn show_state(&mut self, State { settings, summary, .. }: &State) {
        let mut changes = Vec::new();
        if let Some(mode) = settings.as_ref().map(|settings| settings.mode)
            && self.mode.replace(mode) != Some(mode)
        {
            changes.push(json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}));
        }
        if summary.title != self.title {
            self.title.clone_from(&summary.title);
            changes.push(json!({"sessionUpdate": "session_info_update", "title": self.title}));
        }
        self.editor.update(&self.id, changes).await;
    }
}
