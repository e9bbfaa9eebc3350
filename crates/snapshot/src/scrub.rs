//! Takes the credentials out of a repository's settings and reflogs.

use crate::scan::in_any_git;
use crate::tree::split;

/// Sections in which tokens, passwords and the programs that give them are kept.
const PRIVATE_SECTIONS: [&str; 6] = ["credential", "http", "url", "sendemail", "imap", "github"];
const PRIVATE_WORDS: [&str; 6] = ["token", "pass", "secret", "extraheader", "apikey", "proxy"];

pub(crate) fn is_git_config(path: &[u8]) -> bool {
    let is_ref = path.split(|byte| *byte == b'/').any(|name| name == b"refs");
    in_any_git(path) && !is_ref && matches!(split(path).1, b"config" | b"config.worktree")
}

/// A reflog repeats the arguments of `git pull`, URL and all.
pub(crate) fn is_reflog(path: &[u8]) -> bool {
    let mut names = path.split(|byte| *byte == b'/').skip_while(|name| *name != b".git");
    names.find(|name| matches!(*name, b"logs" | b"refs")) == Some(b"logs")
}

pub(crate) fn without_logins(text: &[u8]) -> Vec<u8> {
    text.split_inclusive(u8::is_ascii_whitespace).flat_map(without_login).collect()
}

pub(crate) fn without_credentials(config: &[u8]) -> Vec<u8> {
    let (mut kept, mut in_private, mut goes_on_private) = (Vec::new(), false, false);
    for line in config.split_inclusive(|byte| *byte == b'\n') {
        let lower = String::from_utf8_lossy(line).to_lowercase();
        let mut text = lower.trim_start_matches('\u{feff}').trim();
        if let Some(header) = text.strip_prefix('[').filter(|_| !goes_on_private) {
            let section = header.split([' ', '\t', '.', ']']).next().unwrap_or_default();
            in_private = PRIVATE_SECTIONS.contains(&section);
            text = header.split_once(']').map_or("", |(_, setting)| setting);
        }
        let key = text.split('=').next().unwrap_or_default();
        let is_private = in_private
            || goes_on_private
            || text.starts_with(['#', ';'])
            || PRIVATE_WORDS.iter().any(|word| key.contains(word));
        goes_on_private = is_private && text.ends_with('\\');
        if !is_private {
            kept.extend(without_login(line));
        }
    }
    kept
}

/// A token may stand in the place of the user's name, so that goes too. SSH needs it, and takes no password.
fn without_login(line: &[u8]) -> Vec<u8> {
    let Some((start, rest)) = line.windows(3).position(|it| it == b"://").map(|at| line.split_at(at + 3))
    else {
        return line.to_vec();
    };
    let authority = rest.split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next().unwrap_or_default();
    let login = authority.iter().rposition(|byte| *byte == b'@').filter(|_| !start.ends_with(b"ssh://"));
    [start, rest.get(login.map_or(0, |at| at + 1)..).unwrap_or_default()].concat()
}

/// What a repository from elsewhere needs of its settings. None of it names a program.
pub(crate) fn harmless_settings(config: &[u8]) -> Vec<u8> {
    let is_plain = |text: &str| text.chars().all(|it| it.is_alphanumeric() || " +*/:@.~_-".contains(it));
    let (mut kept, mut section) = (String::new(), "");
    let config = String::from_utf8_lossy(config);
    for line in config.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            let header = header.strip_suffix(']').unwrap_or_default();
            let (kind, name) = header.split_once(' ').unwrap_or((header, ""));
            section = match (kind, name.trim_matches('"')) {
                ("core" | "extensions", "") => {
                    kept += &format!("[{kind}]\n");
                    kind
                }
                ("remote" | "branch", name) if is_plain(name) => {
                    kept += &format!("[{kind} \"{name}\"]\n");
                    kind
                }
                _ => "",
            };
        } else if let Some((key, value)) = line.split_once(" = ").filter(|(_, value)| is_plain(value)) {
            let is_harmless = match (section, key) {
                ("remote", "url") => {
                    ["https://", "http://", "ssh://", "git@"].iter().any(|it| value.starts_with(it))
                }
                ("branch", "remote") => !value.contains([':', '/']),
                ("core", "repositoryformatversion" | "filemode" | "logallrefupdates")
                | ("extensions", "objectformat" | "refstorage")
                | ("remote", "fetch")
                | ("branch", "merge") => true,
                _ => false,
            };
            if is_harmless {
                kept += &format!("\t{key} = {value}\n");
            }
        }
    }
    kept.into_bytes()
}
