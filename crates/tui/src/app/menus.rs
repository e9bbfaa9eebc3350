//! The lists to choose from: sessions, models, modes, jobs, turns and tasks.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rutter_core::{Job, Millis, Mode, SessionId, Status, text};
use rutter_protocol::{
    Archive, Delete, ListJobs, ListModels, ListSessions, Listed, StopJob, TurnEntry, new_input_id, view,
};

use super::App;
use crate::composer::{Item, Picker, PickerOutcome};
use crate::render::Level;

const MAX_SESSIONS: u32 = 200;

pub(super) struct Menu {
    pub picker: Picker,
    kind: Kind,
    /// The session that `y` would delete.
    pub doomed: Option<Listed>,
    /// A key that acts on the selection, and came before the results that it is meant for.
    early: Option<KeyEvent>,
}

pub(super) enum Kind {
    /// `searching`: a request is out. The next waits for it, so that typing cannot pile them up.
    Sessions {
        found: Vec<Listed>,
        searching: bool,
    },
    Models(Vec<String>),
    Modes,
    Jobs(Vec<Job>),
    /// The latest first.
    Turns(Vec<TurnEntry>),
    /// The session of each that has started.
    Tasks(Vec<Option<SessionId>>),
}

impl App {
    pub(super) fn open_menu(
        &mut self,
        mut picker: Picker,
        items: Vec<Item>,
        selected: Option<usize>,
        kind: Kind,
    ) {
        picker.set_items(items);
        picker.select(selected.unwrap_or(0));
        self.menu = Some(Menu { picker, kind, doomed: None, early: None });
    }

    pub(super) fn choose_session(&mut self, words: &str) {
        let hint = "enter open · ctrl-s archive · ctrl-x delete · esc close";
        let mut picker = Picker::new("Sessions", hint).without_filtering();
        picker.paste(words);
        self.open_menu(picker, Vec::new(), None, Kind::Sessions { found: Vec::new(), searching: false });
        self.search();
    }

    fn search(&mut self) {
        let Some(Menu { picker, kind: Kind::Sessions { searching: searching @ false, .. }, .. }) =
            &mut self.menu
        else {
            return;
        };
        *searching = true;
        let (link, query) = (self.link.aside(), picker.query().to_owned());
        let search = Some(query.trim().to_owned()).filter(|words| !words.is_empty());
        let request = ListSessions {
            workspace: None,
            limit: Some(MAX_SESSIONS),
            archived: search.is_some(),
            hide_tasks: search.is_none(),
            search,
        };
        self.spawn(async move { link.call(&request).await }, move |app, listed| {
            let mut listed = listed.map_err(|error| app.complain(error)).unwrap_or_default();

            let (here, now) = (app.workspace(), crate::turn::now());
            listed.sort_by_key(|session| session.summary.workspace != here);
            let items = listed.iter().map(|session| app.session_item(session, now)).collect();
            if let Some(Menu { picker, early, kind: kind @ Kind::Sessions { .. }, .. }) = &mut app.menu {
                picker.set_items(items);
                *kind = Kind::Sessions { found: listed, searching: false };
                if picker.query() != query {
                    app.search();
                } else if let Some(key) = early.take() {
                    app.menu_key(key);
                }
            }
        });
    }

    fn session_item(&self, Listed { id, summary, excerpt }: &Listed, now: Millis) -> Item {
        let age = match now.saturating_sub(summary.updated_at) / 60_000 {
            0 => "just now".into(),
            minutes @ 1..60 => format!("{minutes} min ago"),
            minutes @ 60..2880 => format!("{} h ago", minutes / 60),
            minutes => format!("{} days ago", minutes / 1440),
        };
        let details = [
            Some(age),
            (self.session_id().as_ref() == Some(id)).then(|| "open".into()),
            (summary.status != Status::Idle).then(|| summary.status.to_string()),
            summary.parent.is_some().then(|| "task".into()),
            summary.archived.then(|| "archived".into()),
            (summary.workspace != self.workspace()).then(|| self.short_path(&summary.workspace)),
            excerpt.clone().filter(|excerpt| *excerpt != summary.title),
        ];
        Item::new(&summary.title, details.into_iter().flatten().collect::<Vec<_>>().join(" · "))
    }

    pub(super) fn choose_model(&mut self) {
        let picker = Picker::new("Models", "asking the providers… · esc close");
        self.open_menu(picker, Vec::new(), None, Kind::Models(Vec::new()));
        let (link, request) =
            (self.link.aside(), ListModels { provider: None, caller: self.launch.caller.clone() });
        self.spawn(async move { link.call(&request).await }, |app, listed| {
            let Some(waiting) = app.menu.take_if(|menu| matches!(menu.kind, Kind::Models(_))) else { return };
            let listed = match listed {
                Ok(listed) => listed,
                Err(error) => return app.complain(error),
            };
            listed.problems.iter().for_each(|problem| app.transcript.notice(Level::Warning, problem));
            let in_use = app.settings.as_ref().map(|settings| &settings.model);
            let selected = listed.models.iter().position(|model| Some(&model.name) == in_use);
            let items = listed.models.iter().map(|model| {
                Item::new(&model.name, model.context_window.map(view::count).unwrap_or_default())
            });
            let mut picker = Picker::new("Models", "enter choose · esc close");
            let selected = selected.filter(|_| waiting.picker.query().is_empty());
            picker.paste(waiting.picker.query());
            let names = listed.models.iter().map(|model| model.name.clone()).collect();
            app.open_menu(picker, items.collect(), selected, Kind::Models(names));
        });
    }

    pub(super) fn choose_mode(&mut self) {
        let item = |mode: &Mode| {
            Item::new(
                mode.as_str(),
                match mode {
                    Mode::ReadOnly => "Reads and plans, and changes nothing",
                    Mode::Workspace => "Changes this workspace, and asks for more",
                    Mode::Full => "No sandbox, and no approvals",
                },
            )
        };
        let selected = Mode::ALL.iter().position(|mode| Some(*mode) == self.current_mode());
        let picker = Picker::new("Modes", "enter choose · esc close");
        self.open_menu(picker, Mode::ALL.iter().map(item).collect(), selected, Kind::Modes);
    }

    pub(super) fn choose_job(&mut self) {
        let Some(session) = self.open_session() else { return };
        self.request(ListJobs { session }, |app, jobs| {
            if jobs.is_empty() {
                return app.inform("This session has no jobs.");
            }
            let item = |job: &Job| {
                let state = if job.running { "running" } else { job.exit.as_deref().unwrap_or("ended") };
                Item::new(&job.command, format!("{state} {}", job.urls.join(" ")))
            };
            let items = jobs.iter().map(item).collect();
            app.open_menu(Picker::new("Jobs", "ctrl-x stop · esc close"), items, None, Kind::Jobs(jobs));
        });
    }

    pub(super) fn menu_paste(&mut self, text: &str) {
        if let Some(menu) = &mut self.menu {
            menu.early = None;
            menu.picker.paste(text);
        }
        self.search();
    }

    pub(super) fn menu_key(&mut self, key: KeyEvent) {
        let Some(menu) = &mut self.menu else { return };
        if let Some(doomed) = menu.doomed.take() {
            return if key.code == KeyCode::Char('y') {
                self.delete(doomed)
            };
        }
        let acts = matches!(
            (key.code, key.modifiers),
            (KeyCode::Enter, _) | (KeyCode::Char('s' | 'x'), KeyModifiers::CONTROL)
        );
        menu.early = (acts && matches!(menu.kind, Kind::Sessions { searching: true, .. })).then_some(key);
        if menu.early.is_some() {
            return;
        }
        if let (KeyCode::Char(letter @ ('s' | 'x')), KeyModifiers::CONTROL) = (key.code, key.modifiers) {
            return self.act_on_selection(letter);
        }
        match menu.picker.key(key) {
            PickerOutcome::QueryChanged => self.search(),
            PickerOutcome::Cancelled => self.menu = None,
            PickerOutcome::Chosen(index) => self.choose(index),
            PickerOutcome::Edited | PickerOutcome::Unhandled => {}
        }
    }

    fn choose(&mut self, index: usize) {
        match self.menu.take().map(|menu| menu.kind) {
            Some(Kind::Sessions { found, .. }) => {
                let chosen = found.into_iter().nth(index).map(|session| session.id);
                if chosen != self.session_id() {
                    self.switch(chosen);
                }
            }
            Some(Kind::Models(names)) => {
                if let Some(name) = names.get(index) {
                    self.model(name);
                }
            }
            Some(Kind::Modes) => {
                if let Some(mode) = Mode::ALL.get(index) {
                    self.mode(mode.as_str());
                }
            }
            Some(Kind::Turns(turns)) => {
                if let Some(turn) = turns.get(index) {
                    self.propose_undo(turn, index + 1);
                }
            }
            Some(Kind::Tasks(children)) => match children.into_iter().nth(index).flatten() {
                Some(child) => self.switch(Some(child)),
                None => self.inform("That task has not started."),
            },
            Some(Kind::Jobs(_)) | None => {}
        }
    }

    fn act_on_selection(&mut self, letter: char) {
        let Some(menu) = &mut self.menu else { return };
        let Some(index) = menu.picker.selected() else { return };
        match (&menu.kind, letter) {
            (Kind::Sessions { found, .. }, 'x') => menu.doomed = found.get(index).cloned(),
            (Kind::Sessions { found, .. }, _) => {
                let Some(Listed { id: session, summary, .. }) = found.get(index).cloned() else { return };
                self.request(
                    Archive { session, id: new_input_id(), archived: !summary.archived },
                    move |app, ()| {
                        let done = if summary.archived {
                            "is back in the list"
                        } else {
                            "is archived; a search still finds it"
                        };
                        app.inform(format!("“{}” {done}.", text::one_line(&summary.title, 30)));
                        app.search();
                    },
                );
            }
            (Kind::Jobs(jobs), 'x') => {
                let Some((Job { id: job, command, .. }, session)) =
                    jobs.get(index).cloned().zip(self.session_id())
                else {
                    return;
                };
                self.menu = None;
                self.request(StopJob { session, job }, move |app, ()| {
                    app.inform(format!("Stopped `{command}`."))
                });
            }
            _ => {}
        }
    }

    fn delete(&mut self, Listed { id, summary, .. }: Listed) {
        self.request(Delete { session: id.clone() }, move |app, ()| {
            app.inform(format!("Deleted “{}”.", summary.title));
            if app.session_id() == Some(id) {
                app.close_session();
                app.switch(None);
            }
            app.search();
        });
    }
}
