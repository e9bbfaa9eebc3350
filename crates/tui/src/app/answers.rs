//! Answering approvals, questions and parked calls.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rutter_core::{Grant, Prompt};
use rutter_protocol::{Answer, Approve, ClientError, Resolve, new_input_id};

use super::App;
use crate::prompt::{Asking, Choice, Focus, Subject};

impl App {
    pub(super) fn show_prompt(&mut self, subject: Option<Subject>) {
        if self.asking.as_ref().map(|asking| &asking.subject) == subject.as_ref() {
            return;
        }
        self.signals.extend(subject.as_ref().map(|_| '\x07'));
        self.asking = subject.map(|subject| Asking::new(subject, Focus::Keys));
        let draft = std::mem::take(&mut self.set_aside);
        if !draft.is_empty() {
            self.give_back(&draft);
        }
        self.refocus();
    }

    /// While there is a draft, every key belongs to it.
    pub(super) fn refocus(&mut self) {
        let Some(asking) = self.asking.as_mut().filter(|asking| asking.focus != Focus::Words) else { return };
        if asking.focus == Focus::Draft {
            asking.guard_again();
        }
        asking.focus = if self.composer.is_empty() { Focus::Keys } else { Focus::Draft };
    }

    /// Whether the prompt took the key.
    pub(super) fn prompt_key(&mut self, key: KeyEvent, in_burst: bool) -> bool {
        let Some(asking) = &mut self.asking else { return false };
        match (asking.focus, key.code, key.modifiers - KeyModifiers::SHIFT) {
            (Focus::Draft, KeyCode::Tab, KeyModifiers::NONE) if !in_burst => {
                asking.focus = Focus::Keys;
                self.set_aside += &self.composer.text();
                self.composer.set_text("");
            }
            (Focus::Words, KeyCode::Esc, _) => {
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
            (Focus::Keys, KeyCode::Char(typed), KeyModifiers::NONE) if !asking.is_guarded() => {
                let choice = asking.choices().into_iter().find(|(key, ..)| *key == typed && !in_burst);
                match choice.map(|(.., choice)| choice) {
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
        let (session, id, caller) = (followed.id.clone(), new_input_id(), self.launch.caller.clone());
        let (subject, words) = (
            asking.subject.clone(),
            match &choice {
                Choice::Words(words) => Some(words.clone()),
                _ => None,
            },
        );
        followed.answered = Some(subject.clone());
        followed.wants_resume = matches!(subject, Subject::Parked(_));
        let (asked, typed) = (subject.clone(), words.clone());
        let then = move |app: &mut App, result: Result<(), ClientError>| {
            let Err(error) = result else { return };
            app.complain(error);
            app.session.iter_mut().for_each(|session| session.answered = None);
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
