//! Earlier messages, one JSON string a line in a file that every terminal appends to.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use rutter_protocol::private_folder;

use super::editor::clean;

/// How much of the file's end is read, and kept once the file is twice as long.
const KEPT_BYTES: u64 = 1 << 20;
/// A longer message is remembered for this run only.
const ENTRY_BYTES: usize = 64 << 10;

pub struct History {
    path: PathBuf,
    loaded: bool,
    /// The oldest first, each once.
    entries: Vec<String>,
    /// The entry being shown, and the draft that it displaced.
    position: Option<usize>,
    draft: String,
}

impl History {
    pub fn new(path: PathBuf) -> Self {
        Self { path, loaded: false, entries: Vec::new(), position: None, draft: String::new() }
    }

    pub fn entries(&mut self) -> &[String] {
        if !std::mem::replace(&mut self.loaded, true) {
            let mut entries = self.read().unwrap_or_default();
            entries.append(&mut self.entries);
            let mut seen = HashSet::new();
            self.entries = entries.iter().rev().filter(|entry| seen.insert(*entry)).cloned().collect();
            self.entries.reverse();
        }
        &self.entries
    }

    pub fn remember(&mut self, text: String) {
        if !text.trim().is_empty() {
            self.entries.retain(|entry| *entry != text);
            self.entries.push(text);
        }
    }

    pub fn record(&mut self, text: &str) {
        self.remember(text.into());
        if text.len() <= ENTRY_BYTES {
            // A full or read-only disk must not keep a message from being sent.
            _ = self.append(text);
        }
    }

    pub fn is_showing(&self, text: &str) -> bool {
        self.position.and_then(|position| self.entries.get(position)).is_some_and(|entry| entry == text)
    }

    pub fn stop_browsing(&mut self) {
        self.position = None;
    }

    /// The text to show in place of `current`: the next entry, or the draft after the newest one.
    pub fn browse(&mut self, older: bool, current: &str) -> Option<String> {
        let next = match self.position {
            None if older => self.entries().len().checked_sub(1)?,
            position if older => position?.checked_sub(1)?,
            position => position? + 1,
        };
        if self.position.is_none() {
            self.draft = current.into();
        }
        self.position = (next < self.entries.len()).then_some(next);
        Some(self.entries.get(next).unwrap_or(&self.draft).clone())
    }

    fn read(&self) -> io::Result<Vec<String>> {
        let mut file = File::open(&self.path)?;
        file.lock_shared()?;
        let bytes = read_end(&mut file)?;
        let lines = bytes.split(|&byte| byte == b'\n');
        Ok(lines
            .filter_map(|line| serde_json::from_slice::<String>(line).ok())
            .map(|text| clean(&text))
            .collect())
    }

    fn append(&self, text: &str) -> io::Result<()> {
        if let Some(directory) = self.path.parent() {
            private_folder(directory)?;
        }
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        file.lock()?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        file.set_permissions(Permissions::from_mode(0o600))?;
        if metadata.len() > 2 * KEPT_BYTES {
            let kept = read_end(&mut file)?;
            file.set_len(0)?;
            file.write_all(&kept)?;
        }
        // The newline comes first, so that a line torn by a crash cannot spoil this one.
        file.write_all(format!("\n{}", serde_json::to_string(text)?).as_bytes())
    }
}

fn read_end(file: &mut File) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(KEPT_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(KEPT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
