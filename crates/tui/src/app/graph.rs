//! Turning Graph on and off, and moving between a supervisor and its tasks.

use rutter_core::{GraphUse, TurnOptions};

use super::App;
use super::menus::Kind;
use crate::composer::{Item, Picker};
use crate::{render, turn};

impl App {
    pub(super) fn graph(&mut self, words: &str) {
        if self.settings.as_ref().is_some_and(|settings| settings.graph == GraphUse::Denied) {
            return self.inform("A task has no graph of its own. /back returns to its supervisor.");
        }
        let (graph, task) = match words.to_lowercase().as_str() {
            "" => return self.choose_task(),
            "on" => (GraphUse::Visible, None),
            "off" => (GraphUse::Deferred, None),
            _ => (GraphUse::Visible, Some(words)),
        };
        self.change(TurnOptions { graph: Some(graph), ..TurnOptions::default() });
        match task {
            Some(task) => self.send(task.into(), false),
            // An open session says so itself, in every terminal.
            None if self.session.is_none() => self.inform(render::graph_use(graph)),
            None => {}
        }
    }

    fn choose_task(&mut self) {
        let tasks = self.session.iter().flat_map(|session| render::by_urgency(&session.graph));
        let (items, children): (Vec<_>, Vec<_>) = tasks
            .map(|task| {
                let item = Item::new(task.spec.id.to_string(), render::task_figures(task, turn::now()));
                (item, task.child.clone())
            })
            .unzip();
        if items.is_empty() {
            return self.inform("There are no tasks yet. Use /graph TASK, /graph on or /graph off.");
        }
        self.open_menu(Picker::new("Tasks", "enter open · esc close"), items, None, Kind::Tasks(children));
    }

    pub(super) fn back(&mut self) {
        match self.session.as_ref().and_then(|session| session.parent.clone()) {
            Some(parent) => self.switch(Some(parent)),
            None => self.inform("This session is not a task of a graph."),
        }
    }
}
