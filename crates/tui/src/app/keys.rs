//! Where each key goes: to the pager, a menu, a prompt, the composer, or the app itself.

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use rutter_core::Status;

use super::{App, Errand};
use crate::composer::{Outcome, list_files};
use crate::pager::Pager;
use crate::prompt::Focus;
use crate::shell::Shell;

const LEAVE_HINT: &str = "Press ctrl-c again to leave.";

impl App {
    /// `in_burst`: another key is already waiting, as in a paste that the terminal did not mark.
    pub fn input(&mut self, event: Event, in_burst: bool) {
        match event {
            Event::Key(key) if !key.is_release() => self.key(key, in_burst),
            Event::Paste(text) if self.menu.is_some() => self.menu_paste(&text),
            Event::Paste(text) if self.pager.is_none() => {
                self.proposal = None;
                if let Some(asking) = self.asking.as_mut().filter(|asking| asking.focus != Focus::Words) {
                    let answers = asking.is_question() && asking.focus == Focus::Keys;
                    asking.focus = if answers { Focus::Words } else { Focus::Draft };
                }
                self.composer.paste(&text);
            }
            _ => return,
        }
        self.refocus();
        self.rejoin();
        if self.composer.wants_files()
            && !self.launch.address.is_remote()
            && !std::mem::replace(&mut self.listing_files, true)
        {
            let workspace = self.workspace();
            self.spawn(tokio::task::spawn_blocking(move || list_files(&workspace)), |app, files| {
                app.listing_files = false;
                app.composer.set_files(files.unwrap_or_default());
            });
        }
    }

    fn key(&mut self, key: KeyEvent, in_burst: bool) {
        let hint = self.hint.take();
        if (key.code, key.modifiers) == (KeyCode::Char('z'), KeyModifiers::CONTROL) {
            self.errand = Some(Errand::Suspend);
            return;
        }
        if self.pager.is_some() || self.menu.is_some() {
            match self.pager {
                Some(_) => _ = self.pager.take_if(|pager| !pager.key(key, self.size.rows)),
                None => self.menu_key(key),
            }
            return;
        }
        if self.proposal_key(key, in_burst) {
            return;
        }
        // An empty composer has no use for Alt and a letter.
        if self.composer.is_empty() && self.escape_and_letter(key, in_burst) {
            return;
        }
        if self.prompt_key(key, in_burst) {
            return;
        }
        let last_waiting = self.transcript.waiting.last_key_value();
        if let Some((seq, message)) =
            last_waiting.filter(|_| key.code == KeyCode::Up && self.composer.is_empty())
        {
            return self.take_back(*seq, message.text.clone());
        }
        if key.code == KeyCode::Char('/') && self.composer.is_empty() {
            self.list_commands();
        }
        let outcome = if in_burst { self.composer.key_in_burst(key) } else { self.composer.key(key) };
        let types = matches!(key.code, KeyCode::Char(_) | KeyCode::Backspace)
            && !key.modifiers.contains(KeyModifiers::CONTROL);
        self.typed_at = types.then(Instant::now);
        match outcome {
            Outcome::Edited => {}
            Outcome::Submit(text) => self.send(text, false),
            Outcome::Queue(text) => self.send(text, true),
            Outcome::Command { name, arguments } => self.command(&name, &arguments),
            Outcome::Shell(command) => self.run_shell(command),
            Outcome::OpenEditor => self.errand = Some(Errand::Edit(self.composer.text())),
            Outcome::Unhandled if self.escape_and_letter(key, in_burst) => {}
            Outcome::Unhandled => self.own_key(key, hint.as_deref() == Some(LEAVE_HINT)),
        }
    }

    /// Escape with a letter right behind it reads as Alt and that letter. Whether `key` was taken for the two.
    fn escape_and_letter(&mut self, key: KeyEvent, in_burst: bool) -> bool {
        let is_alt =
            matches!(key.code, KeyCode::Char(_)) && key.modifiers - KeyModifiers::SHIFT == KeyModifiers::ALT;
        if !is_alt || !(self.has_turn() || self.shell.is_some()) {
            return false;
        }
        self.key(KeyCode::Esc.into(), false);
        // The letter is text, and no answer to a prompt that is on its way out.
        self.typed_at = Some(Instant::now());
        self.key(key.code.into(), in_burst);
        true
    }

    fn own_key(&mut self, key: KeyEvent, warned: bool) {
        use KeyCode::{BackTab, Char, Enter, Esc};
        let control = key.modifiers == KeyModifiers::CONTROL;
        if let (Some(shell), (Esc, _) | (Char('c'), true)) = (&mut self.shell, (key.code, control)) {
            return shell.interrupt();
        }
        match (key.code, control) {
            (Esc, _) if self.has_turn() || !self.transcript.waiting.is_empty() => self.cancel(),
            (Char('c'), true) if !self.composer.is_empty() => self.composer.clear(),
            (Char('c'), true) if warned => self.leave(),
            (Char('c'), true) => {
                if self.is_running() {
                    self.cancel();
                }
                self.hint = Some(LEAVE_HINT.into());
            }
            (Char('d'), true) => self.leave(),
            (Char('o'), true) => self.pager = Some(Pager::new(self.expanded())),
            (Enter, _) if self.status() == Status::Interrupted => self.resume(self.options()),
            (BackTab, _) => self.toggle_plan(),
            _ => {}
        }
    }

    fn run_shell(&mut self, command: String) {
        if self.launch.address.is_remote() {
            self.hint = Some("`!` runs commands on this machine, and the workspace is on another.".into());
            return self.give_back(&format!("!{command}"));
        }
        if self.shell.is_some() {
            self.hint = Some("Another command is running. Esc interrupts it.".into());
            return self.give_back(&format!("!{command}"));
        }
        match Shell::start(command, &self.workspace(), &self.launch.caller) {
            Ok(shell) => self.shell = Some(shell),
            Err(error) => self.complain(format!("Cannot start $SHELL: {error}")),
        }
    }
}
