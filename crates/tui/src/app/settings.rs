//! Choosing the model, the mode and Graph. An open session keeps them itself, so that all its clients agree.

use rutter_core::{Mode, TurnOptions};
use rutter_protocol::{Configure, new_input_id};

use super::App;

impl App {
    /// What goes with a message or a resume.
    pub(super) fn options(&self) -> TurnOptions {
        match self.session {
            Some(_) => TurnOptions { mode: None, model: None, graph: None, ..self.launch.options.clone() },
            None => self.launch.options.clone(),
        }
    }

    pub(super) fn model(&mut self, name: &str) {
        match name {
            "" => self.choose_model(),
            _ => self.change(TurnOptions { model: Some(name.into()), ..TurnOptions::default() }),
        }
    }

    pub(super) fn mode(&mut self, word: &str) {
        match word.to_lowercase().parse() {
            Ok(mode) => self.change(TurnOptions { mode: Some(mode), ..TurnOptions::default() }),
            Err(_) if word.is_empty() => self.choose_mode(),
            Err(error) => self.complain(format!("There is no mode “{word}”; {error}")),
        }
    }

    pub(super) fn current_mode(&self) -> Option<Mode> {
        self.options().mode.or(self.settings.as_ref().map(|settings| settings.mode))
    }

    pub(super) fn toggle_plan(&mut self) {
        let mode = match self.current_mode().unwrap_or(Mode::Workspace) {
            Mode::ReadOnly => self.mode_before_plan,
            other => {
                self.mode_before_plan = other;
                Mode::ReadOnly
            }
        };
        self.change(TurnOptions { mode: Some(mode), ..TurnOptions::default() });
    }

    /// Gives the open session whichever of a mode, a model and Graph is chosen, ahead of any later message.
    pub(super) fn configure(&mut self, TurnOptions { mode, model, graph, .. }: TurnOptions) {
        let Some(session) =
            self.session_id().filter(|_| mode.is_some() || model.is_some() || graph.is_some())
        else {
            return;
        };
        let options = TurnOptions { mode, model, graph, ..TurnOptions::default() };
        let (link, check) = (self.link.clone(), self.preview(options.clone()));
        let request = Configure { session, id: new_input_id(), options: options.clone() };
        self.spawn(async move { link.call_after(&check, &request).await }, |app, done| {
            app.rejoin();
            match done {
                Ok(()) => app.launch.options = options.or(app.launch.options.clone()),
                Err(error) => app.complain(error),
            }
        });
    }

    pub(super) fn change(&mut self, change: TurnOptions) {
        if self.session.is_some() {
            return self.configure(change);
        }
        // It holds at once, so that a message sent before the Host has checked it does not run without it.
        let before = self.launch.options.clone();
        self.launch.options = change.or(before.clone());
        self.ask(self.preview(self.launch.options.clone()), move |app, settings| match settings {
            Ok(settings) => app.settings = Some(settings),
            Err(error) => {
                app.launch.options = before;
                app.complain(error);
            }
        });
    }
}
