//! The pop-ups for `/commands` and `@files`.

use ratatui::text::Line;
use rutter_core::text::{printable, tail};

use super::CommandSpec;
use super::editor::Editor;
use super::files;
use super::list::List;

const ROWS: usize = 8;
const MENTION_BYTES: usize = 1024;

/// The word being completed, as typed up to the caret.
#[derive(Default)]
enum Word {
    #[default]
    None,
    Command(String),
    File(String),
}

#[derive(Default)]
pub struct Completion {
    word: Word,
    commands: Vec<CommandSpec>,
    command_list: List,
    files: Vec<String>,
    file_list: List,
    wants_files: bool,
}

impl Completion {
    pub fn new(commands: Vec<CommandSpec>) -> Self {
        let mut completion = Self::default();
        completion.set_commands(commands);
        completion
    }

    pub fn set_commands(&mut self, commands: Vec<CommandSpec>) {
        if commands == self.commands {
            return;
        }
        self.command_list = List::new(commands.iter().map(|command| &command.name));
        self.commands = commands;
        self.filter();
    }

    pub fn knows(&self, name: &str) -> bool {
        self.commands.iter().any(|command| command.name == name)
    }

    pub fn wants_files(&self) -> bool {
        self.wants_files
    }

    pub fn set_files(&mut self, files: Vec<String>) {
        // The same list again must not move the selection under the user's finger.
        if files != self.files {
            self.file_list = List::new(files.iter());
            self.files = files;
            self.filter();
        }
        self.wants_files = false;
    }

    pub fn close(&mut self) {
        self.word = Word::None;
    }

    pub fn is_open(&self) -> bool {
        match self.word {
            Word::None => false,
            Word::Command(_) => self.command_list.selected().is_some(),
            Word::File(_) => self.file_list.selected().is_some(),
        }
    }

    pub fn update(&mut self, editor: &Editor) {
        let before = editor.before_caret();
        let at_word_end = !editor.slice(editor.caret()..usize::MAX).starts_with(char::is_alphanumeric);
        self.word = if !at_word_end {
            Word::None
        } else if before.starts_with('/')
            && before.len() < MENTION_BYTES
            && !before.contains(char::is_whitespace)
        {
            Word::Command(before.into())
        } else if let Some(mention) = files::open_mention(tail(before, MENTION_BYTES)) {
            self.wants_files |= !matches!(self.word, Word::File(_));
            Word::File(mention.into())
        } else {
            Word::None
        };
        self.filter();
    }

    fn filter(&mut self) {
        match &self.word {
            Word::None => {}
            // By prefix, so that a path such as `/tmp` is not taken for a command with those letters.
            Word::Command(word) => self.command_list.filter_by_prefix(tail(word, word.len() - 1)),
            Word::File(word) => {
                self.file_list.filter(word.trim_start_matches(['@', '"']).trim_start_matches("./"))
            }
        }
    }

    pub fn step(&mut self, by: isize) {
        match self.word {
            Word::Command(_) => self.command_list.step(by),
            _ => self.file_list.step(by),
        }
    }

    /// Puts the selection in the editor. True if Enter should go on to submit.
    pub fn accept(&mut self, editor: &mut Editor) -> bool {
        let command = self.command_list.selected().and_then(|index| self.commands.get(index));
        let file = self.file_list.selected().and_then(|index| self.files.get(index));
        let (typed, full, ready) = match (std::mem::take(&mut self.word), command, file) {
            (Word::Command(typed), Some(command), _) => {
                (typed, format!("/{}", command.name), !command.arguments.starts_with('<'))
            }
            (Word::File(typed), _, Some(file)) => (typed, files::mention(file), false),
            _ => return false,
        };
        editor.replace_before_caret(typed.len(), &format!("{} ", printable(&full)));
        editor.at_end() && (ready || typed == full)
    }

    pub fn view(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        match self.word {
            Word::None => Vec::new(),
            Word::Command(_) => self.command_list.view(width, height.min(ROWS), |index| {
                let command = self.commands.get(index)?;
                Some((format!("/{} {}", command.name, command.arguments), command.summary.clone()))
            }),
            Word::File(_) => self.file_list.view(width, height.min(ROWS), |index| {
                let path = self.files.get(index)?;
                let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
                Some((name.into(), directory.into()))
            }),
        }
    }
}
