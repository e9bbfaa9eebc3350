//! The slash commands. To add one, add a row to [`COMMANDS`].

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ratatui::text::{Line, Span};
use rutter_core::{Mode, SessionId, Status, TurnOptions};
use rutter_protocol::view::count;
use rutter_protocol::{GetContext, GetHead, Rename, new_input_id};

use super::App;
use crate::composer::CommandSpec;
use crate::feed::Start;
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
    ("model", "[name]", "Choose the model", App::model),
    ("mode", "[mode]", "Choose read-only, workspace or full", App::mode),
    ("setup", "", "Add a provider or a key", |app, _| app.set_up(None)),
    ("jobs", "", "List and stop background commands", |app, _| app.choose_job()),
    ("context", "", "Show where the context's tokens go", |app, _| app.context()),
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

pub(super) fn specs() -> Vec<CommandSpec> {
    let spec = |&(name, arguments, summary, _): &Command| CommandSpec {
        name: name.into(),
        arguments: arguments.into(),
        summary: summary.into(),
    };
    COMMANDS.iter().map(spec).collect()
}

impl App {
    pub(super) fn command(&mut self, name: &str, arguments: &str) {
        if let Some((.., run)) = COMMANDS.iter().find(|(known, ..)| *known == name) {
            run(self, arguments);
        }
    }

    fn help(&mut self) {
        let row = |name: &str, summary: &'static str| {
            Line::from(vec![Span::styled(format!("  {name:20}"), theme::CODE), summary.into()])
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
        if self.status() != Status::Idle {
            self.say_what_stays(0);
        }
        self.close_session();
        self.settings = None;
        match session {
            Some(session) => {
                self.launch.options =
                    TurnOptions { ask: Some(true), keep_jobs: Some(true), ..TurnOptions::default() };
                self.heading(&format!("Session {session}"), "");
                self.follow(session, Start::Open);
            }
            None => {
                self.heading("New session", &self.short_path(&self.launch.caller.directory));
                self.request(self.preview(self.launch.options.clone()), |app, settings| {
                    app.settings = Some(settings)
                });
            }
        }
    }

    fn resume_command(&mut self, id: &str) {
        let stopped = matches!(self.status(), Status::Interrupted | Status::Parked);
        match id.parse() {
            Ok(session) => self
                .request(GetHead { session: SessionId::clone(&session) }, |app, _| app.switch(Some(session))),
            Err(_) if id.is_empty() && stopped => self.resume(self.launch.options.clone()),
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

    pub(super) fn model(&mut self, name: &str) {
        match name {
            "" => self.choose_model(),
            _ => self.change(TurnOptions { model: Some(name.into()), ..TurnOptions::default() }, true),
        }
    }

    pub(super) fn mode(&mut self, word: &str) {
        match word.to_lowercase().parse() {
            Ok(mode) => self.change(TurnOptions { mode: Some(mode), ..TurnOptions::default() }, true),
            Err(_) if word.is_empty() => self.choose_mode(),
            Err(error) => self.complain(format!("There is no mode “{word}”; {error}")),
        }
    }

    pub(super) fn next_mode(&self) -> Option<Mode> {
        self.launch.options.mode.or(self.settings.as_ref().map(|settings| settings.mode))
    }

    pub(super) fn toggle_plan(&mut self) {
        let mode = match self.next_mode().unwrap_or(Mode::Workspace) {
            Mode::ReadOnly => self.mode_before_plan,
            other => {
                self.mode_before_plan = other;
                Mode::ReadOnly
            }
        };
        self.change(TurnOptions { mode: Some(mode), ..TurnOptions::default() }, false);
    }

    /// It holds at once, so that a message sent before the Host has checked it does not run without it.
    fn change(&mut self, change: TurnOptions, on_record: bool) {
        let (before, of_model) = (self.launch.options.clone(), change.model.is_some());
        self.launch.options = change.or(before.clone());
        self.ask(self.preview(self.launch.options.clone()), move |app, settings| {
            let settings = match settings {
                Ok(settings) => settings,
                Err(error) => {
                    app.launch.options = before;
                    return app.complain(error);
                }
            };
            let what = if of_model {
                format!("The model is {}", settings.model)
            } else {
                format!("The mode is {}", settings.mode)
            };
            let midway = app.is_running() || app.status() == Status::Waiting;
            let news = format!("{what}{}.", if midway { " from the next turn" } else { "" });
            if on_record {
                app.inform(news);
            } else if midway {
                app.hint = Some(news);
            }
            if !midway {
                app.settings = Some(settings);
            }
        });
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
