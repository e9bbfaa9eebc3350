//! Diff, undo, redo, rewind and fork. Whatever changes something is shown first.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rutter_core::{Direction, SessionId, Status, text};
use rutter_protocol::{Changes, Fork, GetChanges, ListTurns, RestoreTurn, TurnEntry};

use super::App;
use super::menus::Kind;
use crate::composer::{Item, Picker};
use crate::pager::Pager;
use crate::proposal::{Action, Proposal};
use crate::render::{self, Level};

fn quoted(turn: &TurnEntry) -> String {
    format!("“{}”", text::one_line(&turn.prompt, 44))
}

impl App {
    pub(super) fn diff(&mut self) {
        let Some(session) = self.open_session() else { return };
        self.request(GetChanges { session, direction: Direction::Undo, turns: 1 }, |app, changes| {
            app.list(Level::Warning, "Not shown:", &changes.not_restored);
            app.page_diff(&changes);
        });
    }

    fn page_diff(&mut self, changes: &Changes) {
        let note = match changes.diff_left_out {
            0 if changes.diff.is_empty() => return self.inform("There are no file changes to show."),
            0 => String::new(),
            files => format!("# Too large to show whole: it lacks {}.\n", render::counted(files, "file")),
        };
        self.pager = Some(Pager::of_diff(note + &changes.diff, self.transcript.width, self.size.rows));
    }

    fn with_turns(&mut self, then: impl FnOnce(&mut App, Vec<TurnEntry>) + 'static) {
        let Some(session) = self.open_session() else { return };
        self.request(ListTurns { session: session.clone() }, |app, turns| {
            if app.session_id() == Some(session) {
                then(app, turns);
            }
        });
    }

    pub(super) fn undo(&mut self) {
        self.with_turns(|app, turns| match turns.last() {
            Some(turn) => app.propose_undo(turn, 1),
            None => app.inform("There is no turn to undo."),
        });
    }

    pub(super) fn redo(&mut self) {
        self.propose_restore("Redo the turn that was undone last?".into(), Direction::Redo, 1, String::new());
    }

    pub(super) fn rewind(&mut self) {
        self.with_turns(|app, turns| {
            let turns: Vec<_> = turns.into_iter().rev().take_while(|turn| turn.can_undo).collect();
            if turns.is_empty() {
                return app.inform("There is no turn to undo.");
            }
            let items = turns.iter().map(|turn| Item::new(&turn.prompt, format!("turn {}", turn.number)));
            let picker = Picker::new("Rewind to before", "enter preview · esc close");
            app.open_menu(picker, items.collect(), None, Kind::Turns(turns));
        });
    }

    /// `turn` is the earliest of the last `count`.
    pub(super) fn propose_undo(&mut self, turn: &TurnEntry, count: usize) {
        let title = match count {
            1 => format!("Undo {}?", quoted(turn)),
            _ => format!("Undo {count} turns, to before {}?", quoted(turn)),
        };
        let prompt = self.transcript.turns.prompt(count).unwrap_or(&turn.prompt).to_owned();
        self.propose_restore(title, Direction::Undo, count as u64, prompt);
    }

    fn propose_restore(&mut self, title: String, direction: Direction, turns: u64, prompt: String) {
        let Some(session) = self.open_session() else { return };
        if !matches!(self.status(), Status::Idle | Status::Interrupted) {
            return self.inform("A turn is under way. Let it end, or press esc to cancel it.");
        }
        self.request(GetChanges { session: session.clone(), direction, turns }, move |app, changes| {
            if !changes.conflicts.is_empty() {
                let title = format!("Cannot {direction}, so nothing was changed:");
                app.list(Level::Error, &title, &changes.conflicts);
                app.inform("Put these back as they were, or use /fork to go back in the conversation alone.");
            } else if app.session_id().as_ref() == Some(&session) {
                let action = Action::Restore { direction, turns, prompt, changes };
                app.proposal = Some(Proposal { session, title, action });
            }
        });
    }

    pub(super) fn fork(&mut self, number: &str) {
        let number = number.to_owned();
        self.with_turns(move |app, mut turns| {
            turns.retain(|turn| turn.ended);
            let chosen = turns.iter().rfind(|turn| number.is_empty() || number.parse() == Ok(turn.number));
            match (chosen.zip(app.session_id()), turns.len()) {
                (Some((turn, session)), _) => {
                    let title = format!("Fork after turn {}, {}?", turn.number, quoted(turn));
                    app.proposal = Some(Proposal { session, title, action: Action::Fork(turn.number) });
                }
                (None, 0) => app.inform("There is no finished turn to fork from."),
                (None, last) => app.complain(format!("Give a turn from 1 to {last}: /fork {last}")),
            }
        });
    }

    /// Whether the proposal took the key. Typing dismisses it, so that a `y` inside a word confirms nothing.
    pub(super) fn proposal_key(&mut self, key: KeyEvent, in_burst: bool) -> bool {
        let Some(proposal) = self.proposal.take() else { return false };
        let alone = !in_burst && self.composer.is_empty();
        match (key.code, key.modifiers) {
            (KeyCode::Char('y'), KeyModifiers::NONE) if alone => self.carry_out(proposal),
            (KeyCode::Char('n'), KeyModifiers::NONE) if alone => {}
            (KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL) => {}
            (KeyCode::Char('o'), KeyModifiers::CONTROL) => {
                if let Action::Restore { changes, .. } = &proposal.action {
                    self.page_diff(changes);
                }
                self.proposal = Some(proposal);
            }
            (KeyCode::Char(_), _) => return false,
            _ => self.proposal = Some(proposal),
        }
        true
    }

    fn carry_out(&mut self, Proposal { session, action, .. }: Proposal) {
        match action {
            Action::Restore { direction, turns, prompt, .. } => {
                self.restore(session, direction, turns, prompt)
            }
            Action::Fork(turn) => {
                let (link, request) = (self.link.clone(), Fork { session, turn: Some(turn) });
                self.spawn(async move { link.call_once(&request).await }, |app, fork| match fork {
                    Ok(fork) => app.switch(Some(fork)),
                    Err(error) => app.complain(error),
                });
            }
        }
    }

    /// A turn at a time, as far as the first that fails.
    fn restore(&mut self, session: SessionId, direction: Direction, turns: u64, prompt: String) {
        let (link, request) = (self.link.clone(), RestoreTurn { session: session.clone(), direction });
        self.spawn(async move { link.call_once(&request).await }, move |app, restored| {
            app.rejoin();
            match restored {
                Ok(changes) => app.list(Level::Warning, "Not restored:", &changes.not_restored),
                Err(error) => return app.complain(error),
            }
            if turns > 1 {
                app.restore(session, direction, turns - 1, prompt);
            } else {
                app.give_back(&prompt);
            }
        });
    }

    fn list(&mut self, level: Level, title: &str, lines: &[String]) {
        if !lines.is_empty() {
            self.transcript.notice(level, format!("{title}\n{}", lines.join("\n")));
        }
    }
}
