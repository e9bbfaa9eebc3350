//! Answering approvals, questions and parked calls.

use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rutter_core::{Grant, Prompt};
use rutter_protocol::{Answer, Approve, ClientError, Resolve, new_input_id};

use super::App;
use crate::prompt::{Asking, Choice, Focus, Need, Subject};

/// A key that comes this soon after typing is more of the same.
const TYPING: Duration = Duration::from_millis(700);

impl App {
    pub(super) fn show_prompt(&mut self, need: Option<Need>) {
        if self.asking.as_ref().map(|asking| &asking.need) == need.as_ref() {
            return;
        }
        self.signals.extend(need.as_ref().map(|_| '\x07'));
        self.asking = need.map(|need| Asking { need, focus: Focus::Keys });
        let draft = std::mem::take(&mut self.set_aside);
        if !draft.is_empty() {
            self.give_back(&draft);
        }
        self.refocus();
    }

    /// While there is a draft, every key belongs to it.
    pub(super) fn refocus(&mut self) {
        if let Some(Asking { focus: focus @ (Focus::Keys | Focus::Draft), .. }) = &mut self.asking {
            *focus = if self.composer.is_empty() { Focus::Keys } else { Focus::Draft };
        }
    }

    /// Whether the prompt took the key.
    pub(super) fn prompt_key(&mut self, key: KeyEvent, in_burst: bool) -> bool {
        let Some(asking) = &mut self.asking else { return false };
        let typing = self.typed_at.is_some_and(|at| at.elapsed() < TYPING);
        match (asking.focus, key.code, key.modifiers - KeyModifiers::SHIFT) {
            (Focus::Draft, KeyCode::Tab, KeyModifiers::NONE) if !in_burst => {
                asking.focus = Focus::Keys;
                self.typed_at = None;
                self.set_aside += &self.composer.text();
                self.composer.set_text("");
            }
            (Focus::Confirm(_), KeyCode::Esc | KeyCode::Backspace, _) => asking.focus = Focus::Keys,
            (Focus::Confirm(chosen), KeyCode::Enter, _) if key.modifiers.is_empty() && !in_burst => {
                if let Some(choice) = asking.choice(chosen) {
                    self.answer(choice);
                }
            }
            (Focus::Confirm(letter), KeyCode::Char(_), KeyModifiers::NONE) => {
                asking.focus = Focus::Draft;
                self.composer.paste(&letter.to_string());
                return false;
            }
            (Focus::Confirm(_), ..) => {
                asking.focus = Focus::Keys;
                return false;
            }
            (Focus::Words, KeyCode::Esc, _) => {
                self.typed_at = None;
                asking.focus = Focus::Keys;
                self.composer.clear();
            }
            (Focus::Words, KeyCode::Enter, _) if key.modifiers.is_empty() && !in_burst => {
                let words = self.composer.text();
                if !words.trim().is_empty() {
                    self.composer.set_text("");
                    self.answer(Choice::Words(words));
                }
            }
            (Focus::Keys, KeyCode::Char(typed), KeyModifiers::NONE) if !typing => {
                match asking.choice(typed).filter(|_| !in_burst) {
                    Some(Choice::Grant(Grant::Session | Grant::Always)) => {
                        asking.focus = Focus::Confirm(typed)
                    }
                    Some(Choice::Explain) => asking.focus = Focus::Words,
                    Some(choice) => self.answer(choice),
                    None => {
                        asking.focus =
                            if asking.is_question() && typed != '/' { Focus::Words } else { Focus::Draft };
                        return false;
                    }
                }
            }
            _ => return false,
        }
        true
    }

    fn answer(&mut self, choice: Choice) {
        let Some((followed, asking)) = self.session.as_mut().zip(self.asking.as_ref()) else { return };
        let asked = asking.need.clone();
        let session = asked.child.as_ref().map_or(&followed.id, |(_, child)| child).clone();
        let (id, caller) = (new_input_id(), self.launch.caller.clone());
        let (subject, words) = (
            asked.subject.clone(),
            match &choice {
                Choice::Words(words) => Some(words.clone()),
                _ => None,
            },
        );
        followed.answered = Some(asked.clone());
        let parked = matches!(subject, Subject::Parked(_));
        followed.turn.set_resume(parked && asked.child.is_none());
        self.typed_at = None;
        let typed = words.clone();
        let then = move |app: &mut App, result: Result<(), ClientError>| {
            // A task's next parked call makes no event here, so the state is read anew.
            if let Some(session) = app.session.as_mut().filter(|_| parked && asked.child.is_some()) {
                session.feed = None;
                app.rejoin();
            }
            let Err(error) = result else { return };
            app.complain(error);
            if let Some(session) = &mut app.session {
                session.answered = None;
            }
            app.give_back(&typed.unwrap_or_default());
            if app.asking.is_none() && app.has_turn() {
                app.show_prompt(Some(asked));
            }
        };
        match (subject, choice) {
            (Subject::Prompt(Prompt::Approval { id: approval, .. }), choice) => {
                let grant = if let Choice::Grant(grant) = choice { grant } else { Grant::Deny };
                self.ask(Approve { session, id, approval, grant, note: words, caller }, then);
            }
            (Subject::Prompt(Prompt::Question { call, .. }), Choice::Words(text)) => {
                self.ask(Answer { session, id, call, text, caller }, then);
            }
            (Subject::Parked(parked), Choice::Decide(decision)) => {
                self.ask(Resolve { session, id, call: parked.call, decision }, then);
            }
            _ => {}
        }
        self.show_prompt(None);
    }
}
