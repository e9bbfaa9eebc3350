//! The slash commands. To add one, add a row to [`COMMANDS`].

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ratatui::text::{Line, Span};
use rutter_core::{Message, SessionId, Status, TurnOptions};
use rutter_protocol::view::count;
use rutter_protocol::{GetContext, GetHead, ListCommands, Rename, SlashCommand, new_input_id};

use super::App;
use crate::composer::CommandSpec;
use crate::feed::Start;
use crate::link::Link;
use crate::render::theme;
use crate::transcript::Entry;

/// The name, a hint for the arguments, a summary, and what it does with its arguments.
type Command = (&'static str, &'static str, &'static str, fn(&mut App, &str));

const COMMANDS: &[Command] = &[
    ("help", "", "Show commands and keys", |app, _| app.help()),
    ("new", "", "Start a new session", |app, _| app.switch(None)),
    ("sessions", "[words]", "Search, open, archive or delete sessions", App::choose_session),
    ("resume", "[id]", "Go on with an interrupted turn, or open a session", App::resume_command),
    ("rename", "<title>", "Rename this session", App::rename),
    ("diff", "", "Show what the last turn changed", |app, _| app.diff()),
    ("undo", "", "Take back the last turn, files and conversation", |app, _| app.undo()),
    ("redo", "", "Put back the turn that was undone", |app, _| app.redo()),
    ("rewind", "", "Undo back to before a turn that you pick", |app, _| app.rewind()),
    ("fork", "[turn]", "Go on in a new session with this history", App::fork),
    ("graph", "[on|off|task]", "Share work among agents, or open one", App::graph),
    ("back", "", "Return from a task to its supervisor", |app, _| app.back()),
    ("model", "[name]", "Choose the model", App::model),
    ("mode", "[mode]", "Choose read-only, workspace or full", App::mode),
    ("setup", "", "Add a provider or a key", |app, _| app.set_up(None)),
    ("jobs", "", "List and stop background commands", |app, _| app.choose_job()),
    ("context", "", "Show where the context's tokens go", |app, _| app.context()),
    ("compact", "[focus]", "Summarise earlier steps to free the context", App::compact),
    ("copy", "", "Copy the last reply", |app, _| app.copy()),
    ("exit", "", "Leave; a running turn goes on", |app, _| app.leave()),
];

const KEYS: &[(&str, &str)] = &[
    ("enter", "Send; during a turn, steer it"),
    ("tab", "Queue the message for the next turn"),
    ("ctrl-j", "New line; also shift-enter and alt-enter"),
    ("esc", "Cancel the turn"),
    ("↑  ctrl-r", "Take back a waiting message; earlier messages"),
    ("shift-tab", "Plan in read-only mode, and back"),
    ("ctrl-o", "Show results and reasoning in full"),
    ("ctrl-g", "Write in $EDITOR"),
    ("@path", "Name a file, or attach an image"),
    ("!command", "Run it in your shell, and show the model"),
];

const BAR_CELLS: u64 = 40;

/// Rutter's own commands, and then the skills and MCP prompts that have other names.
pub(super) fn specs(offered: Vec<SlashCommand>) -> Vec<CommandSpec> {
    let own = COMMANDS.iter().map(|&(name, arguments, summary, _)| CommandSpec {
        name: name.into(),
        arguments: arguments.into(),
        summary: summary.into(),
    });
    let others = offered.into_iter().filter(|command| COMMANDS.iter().all(|(own, ..)| *own != command.name));
    own.chain(others.map(|SlashCommand { name, arguments, summary }| CommandSpec {
        name,
        arguments,
        summary,
    }))
    .collect()
}

/// The name in a message that starts like a command, and not with a path.
pub(super) fn named_in(words: &str) -> Option<&str> {
    let word = words.split(char::is_whitespace).next()?;
    let name = word.strip_prefix('/')?;
    let plain = name.chars().all(|c| c.is_alphanumeric() || "-_:.".contains(c));
    (plain && !std::path::Path::new(word).exists()).then_some(name)
}

impl App {
    pub(super) fn command(&mut self, name: &str, arguments: &str) {
        match COMMANDS.iter().find(|(known, ..)| *known == name) {
            Some((.., run)) => run(self, arguments),
            None => self.send(format!("/{name} {arguments}").trim_end().into(), false),
        }
    }

    /// On a connection of its own, since an MCP server may be slow. A failure leaves the list as it was.
    pub(super) fn list_commands(&mut self) {
        if std::mem::replace(&mut self.listing_commands, true) {
            return;
        }
        let request = ListCommands { workspace: self.workspace(), caller: self.launch.caller.clone() };
        let link = Link::new(self.launch.address.clone());
        self.spawn(async move { link.call(&request).await }, |app, offered| {
            app.listing_commands = false;
            if let Ok(offered) = offered {
                app.composer.set_commands(specs(offered));
            }
        });
    }

    fn compact(&mut self, focus: &str) {
        if self.open_session().is_some() {
            let text = format!("/compact {focus}").trim_end().into();
            self.post(Message { text, compact: true, ..Message::default() });
        }
    }

    fn help(&mut self) {
        let row = |name: &str, summary: &'static str| {
            Line::from(vec![Span::styled(format!("  {name:22}"), theme::CODE), summary.into()])
        };
        let commands = COMMANDS
            .iter()
            .map(|(name, arguments, summary, _)| row(&format!("/{name} {arguments}"), summary));
        let keys = KEYS.iter().map(|(key, summary)| row(key, summary));
        self.transcript.add(Entry::Lines(commands.collect()));
        self.transcript.add(Entry::Lines(keys.collect()));
    }

    pub(super) fn open_session(&mut self) -> Option<SessionId> {
        if self.session.is_none() {
            self.inform("There is no session yet. Send a message first.");
        }
        self.session_id()
    }

    /// A new session keeps the model and the mode that were chosen. Another session has its own.
    pub(super) fn switch(&mut self, session: Option<SessionId>) {
        if !self.outbox.is_empty() {
            return self.inform("A message is still on its way. Try again in a moment.");
        }
        let open = self.session.as_ref().filter(|_| session.is_some());
        let task = open.and_then(|open| open.graph.tasks.iter().find(|task| task.child == session));
        let task = task.map(|task| format!("Task {}", task.spec.id));
        let in_family = task.is_some() || open.is_some_and(|open| open.parent == session);
        if self.status() != Status::Idle && !in_family {
            self.say_what_stays(0);
        }
        self.close_session();
        self.settings = None;
        match session {
            Some(session) => {
                self.launch.options =
                    TurnOptions { ask: Some(true), keep_jobs: Some(true), ..TurnOptions::default() };
                self.heading(&task.unwrap_or_else(|| format!("Session {session}")), "");
                self.follow(session, Start::Open);
            }
            None => {
                self.heading("New session", &self.new_workspace());
                self.preview_new_session();
            }
        }
    }

    fn resume_command(&mut self, id: &str) {
        let stopped = matches!(self.status(), Status::Interrupted | Status::Parked);
        match id.parse() {
            Ok(session) => self
                .request(GetHead { session: SessionId::clone(&session) }, |app, _| app.switch(Some(session))),
            Err(_) if id.is_empty() && stopped => self.resume(self.options()),
            Err(_) => self.choose_session(id),
        }
    }

    fn rename(&mut self, title: &str) {
        if title.is_empty() {
            return self.inform("Give the title too: /rename TITLE");
        }
        if let Some(session) = self.open_session() {
            self.request(Rename { session, id: new_input_id(), title: title.into() }, |_, ()| {});
        }
    }

    fn context(&mut self) {
        let Some(session) = self.open_session() else { return };
        self.request(GetContext { session }, |app, shares| {
            let total: u64 = shares.iter().map(|share| share.tokens).sum();
            let window = app.settings.as_ref().map_or(0, |settings| settings.context_window);
            let title =
                Line::styled(format!("  About {} of {} tokens", count(total), count(window)), theme::BOLD);
            let widest = shares.iter().map(|share| share.what.len()).max().unwrap_or(0);
            let rows = shares.iter().map(|share| {
                let cells = (share.tokens * BAR_CELLS).div_ceil(total.max(1));
                let label = format!("  {:>6}  {:widest$}  ", count(share.tokens), share.what);
                Line::from(vec![label.into(), Span::styled("━".repeat(cells as usize), theme::CODE)])
            });
            app.transcript.add(Entry::Lines([title].into_iter().chain(rows).collect()));
        });
    }

    fn copy(&mut self) {
        let Some(reply) = self.transcript.last_reply() else {
            return self.inform("There is no reply to copy yet.");
        };
        self.signals +=
            &format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(rutter_core::text::printable(reply)));
        self.hint = Some("Sent the last reply to the terminal's clipboard.".into());
    }
}
