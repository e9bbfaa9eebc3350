//! The first message of each turn that was seen, kept in step with undo and redo.

use rutter_core::{Direction, text};

/// An empty message stands for one that was not seen.
#[derive(Default)]
pub struct Turns {
    done: Vec<String>,
    undone: Vec<String>,
    pub restoring: Option<Direction>,
}

impl Turns {
    pub fn start(&mut self, prompt: String) {
        self.done.push(prompt);
        self.undone.clear();
    }

    /// Of the turn that is `back` from the end, where 1 is the last.
    pub fn prompt(&self, back: usize) -> Option<&String> {
        self.done.get(self.done.len().checked_sub(back)?).filter(|prompt| !prompt.is_empty())
    }

    /// Says what was done.
    pub fn finish_restore(&mut self) -> Option<String> {
        let (from, to, verb, advice) = match self.restoring.take()? {
            Direction::Undo => (&mut self.done, &mut self.undone, "Undid", " /redo puts it back."),
            Direction::Redo => (&mut self.undone, &mut self.done, "Redid", ""),
        };
        let prompt = from.pop().unwrap_or_default();
        let turn = match text::one_line(crate::shell::split(&prompt).0, 44) {
            words if words.is_empty() => "a turn".into(),
            words => format!("“{words}”"),
        };
        to.push(prompt);
        Some(format!("{verb} {turn}.{advice}"))
    }
}
