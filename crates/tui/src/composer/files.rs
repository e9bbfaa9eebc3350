//! The files that a message can name, and how it spells them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rutter_core::text::head;

const MAX_FILES: usize = 200_000;
const MAX_WALK: Duration = Duration::from_secs(3);
const PATH_BYTES: usize = 1024;
const IMAGE_EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
const OPENERS: [char; 4] = ['(', '[', '（', '，'];

/// The workspace's files that are not ignored, the shallowest first. Blocks for up to three seconds.
pub fn list_files(workspace: &Path) -> Vec<String> {
    let started = Instant::now();
    let mut walk = ignore::WalkBuilder::new(workspace);
    walk.hidden(false).filter_entry(|entry| entry.file_name() != ".git");
    // Inside a repository, the ignore files above its root do not count.
    walk.require_git(workspace.ancestors().any(|directory| directory.join(".git").exists()));
    let mut files: Vec<String> = (walk.build().take_while(|_| started.elapsed() < MAX_WALK).flatten())
        .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
        .filter_map(|entry| Some(entry.path().strip_prefix(workspace).ok()?.to_str()?.to_owned()))
        .filter(|path| !path.contains(char::is_control))
        .take(MAX_FILES)
        .collect();
    files.sort_unstable();
    files.sort_by_cached_key(|path| (path.starts_with('.'), path.matches('/').count()));
    files
}

pub fn mention(path: &str) -> String {
    if path.contains(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\\')) {
        format!("@\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        format!("@{path}")
    }
}

/// The unfinished mention that `text` ends with.
pub fn open_mention(text: &str) -> Option<&str> {
    let mention = text.get(mention_starts(text).next_back()?..)?;
    let closed = match mention.strip_prefix("@\"") {
        Some(quoted) => quoted.contains(['"', '\n']),
        None => mention.contains(char::is_whitespace),
    };
    (!closed).then_some(mention)
}

/// An `@` inside an address or a path starts no mention. One after Chinese, which has no spaces, does.
fn mention_starts(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    let joins = |c: char| c.is_ascii_graphic() && !OPENERS.contains(&c);
    text.match_indices('@').map(|(at, _)| at).filter(move |&at| !head(text, at).ends_with(joins))
}

/// The existing images that `text` names by `@path`, or by a path as a terminal writes a dropped file.
pub fn image_paths(text: &str, workspace: &Path) -> Vec<PathBuf> {
    let mut images = Vec::new();
    let mut mentions = mention_starts(text).peekable();
    let (mut resume, mut in_word) = (0, false);
    for (at, character) in text.char_indices() {
        let mentioned = mentions.next_if_eq(&at).is_some();
        let dropped = !in_word && matches!(character, '/' | '~' | 'f' | '"' | '\'');
        in_word = character.is_ascii_graphic() && !OPENERS.contains(&character);
        if at < resume || !(mentioned || dropped) {
            continue;
        }
        let rest = head(text.get(at + usize::from(mentioned)..).unwrap_or_default(), PATH_BYTES);
        let (word, length) = first_word(rest);
        // Some terminals drop a path with its spaces bare.
        let line = rest.lines().next().unwrap_or_default();
        if let Some(path) = [&word, line].into_iter().find_map(|name| image(name, mentioned, workspace)) {
            resume = at + length;
            if !images.contains(&path) {
                images.push(path);
            }
        }
    }
    images
}

/// The first word as a shell reads it, and the bytes that it took.
fn first_word(text: &str) -> (String, usize) {
    let (mut word, mut quote) = (String::new(), None);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' if quote != Some('\'') => word.extend(characters.next().map(|(_, escaped)| escaped)),
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote.is_none() && character.is_ascii_whitespace() => return (word, at),
            _ => word.push(character),
        }
    }
    (word, text.len())
}

/// The image that `text` starts with. Punctuation or prose may follow its extension.
fn image(text: &str, may_be_relative: bool, workspace: &Path) -> Option<PathBuf> {
    let resolve = |name: &str| match (name.strip_prefix("file://"), name.strip_prefix("~/")) {
        (Some(url), _) => Some(percent_decode(url.trim_start_matches("localhost"))),
        (_, Some(relative)) => Some(std::env::home_dir()?.join(relative)),
        _ => (may_be_relative || name.starts_with('/')).then(|| workspace.join(name)),
    };
    let ends = text.match_indices('.').filter_map(|(dot, _)| {
        let after = text.get(dot + 1..)?;
        let extension = after.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        let goes_on = (after.get(extension.len()..)?.strip_prefix(['.', '/', '-', '_']))
            .is_some_and(|more| more.starts_with(char::is_alphanumeric));
        let known = IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
        (known && !goes_on).then_some(dot + 1 + extension.len())
    });
    ends.take(2).filter_map(|end| resolve(head(text, end))).find(|path| path.is_file())
}

fn percent_decode(text: &str) -> PathBuf {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let code =
            part.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = code.unwrap_or((b'%', part));
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    OsString::from_vec(bytes).into()
}
