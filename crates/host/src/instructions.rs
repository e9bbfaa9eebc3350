//! What a person has written down for the model: `AGENTS.md` files and skills.

mod front_matter;
mod skills;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;

use rutter_core::Env;
use rutter_core::text::head;
use rutter_sandbox::Policy;

pub(crate) use self::skills::{commands, expand};
pub(crate) use self::source::repository_top;
use self::source::{Source, Sources, find};

const MAX_INSTRUCTION_BYTES: u64 = 64 << 10;
const MAX_SKILL_LIST_BYTES: u64 = 16 << 10;
const PREFACE: &str =
    "Follow these instructions from the user and the project. Where they differ, the later one wins.";

/// The text of each topic, and warnings for the person.
pub(crate) fn briefings(
    state_root: &Path,
    workspace: &Path,
    env: &Env,
    policy: &Policy,
    window_tokens: u64,
) -> (Vec<(String, String)>, Vec<String>) {
    let mut sources = Sources::new(workspace, policy);
    // At four bytes a token, these are an eighth and a sixteenth of the window.
    let room = |divisor: u64, most: u64| (window_tokens / divisor).min(most) as usize;
    let instructions = instructions(state_root, &mut sources, room(2, MAX_INSTRUCTION_BYTES));
    let skills = skills::list(env, &mut sources, room(4, MAX_SKILL_LIST_BYTES));
    (vec![("instructions".into(), instructions), ("skills".into(), skills)], sources.warnings)
}

fn instructions(state_root: &Path, sources: &mut Sources, room: usize) -> String {
    let file_in = |folder: &Path| find(folder, &["AGENTS.md", "CLAUDE.md"]);
    let mut files: Vec<Source> =
        file_in(state_root).and_then(|path| sources.read_own(&path)).into_iter().collect();
    for path in sources.folders().into_iter().filter_map(file_in) {
        let file = sources.read(&path).filter(|file| files.iter().all(|earlier| earlier.real != file.real));
        files.extend(file);
    }
    files.retain(|file| !file.text.trim().is_empty());
    if files.is_empty() {
        return String::new();
    }
    let share = fair_share(files.iter().map(|file| file.text.len()).collect(), room);
    let mut briefing = PREFACE.to_owned();
    for file in &files {
        let (shown, rest) = start_of(file, share);
        briefing += &format!("\n\n<instructions from=\"{}\">\n{}\n", file.name, shown.trim());
        if let Some(line) = rest {
            sources.warnings.push(format!(
                "{} is sent only up to line {line}: instructions may take {room} bytes in all with this model. \
                 Shorten it, or move parts into skills.",
                file.name
            ));
            briefing += &match sources.policy.can_read(&file.real) {
                true => format!("[Cut for room. Read {} from line {line} for the rest.]\n", file.name),
                false => "[Cut for room. Only the user can show you the rest.]\n".into(),
            };
        }
        briefing += "</instructions>";
    }
    briefing
}

/// The size to which the longest of `sizes` must be cut, for all to fit in `room`.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (index, &size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

/// As much of a file as fits in `room`, and the number of the line where the rest begins, if there is more.
fn start_of(file: &Source, room: usize) -> (&str, Option<usize>) {
    if file.is_whole && file.text.len() <= room {
        return (&file.text, None);
    }
    let start = head(&file.text, room);
    let lines =
        start.rfind('\n').filter(|&end| end > start.len() / 2).map_or(start, |end| head(start, end + 1));
    (lines, Some(lines.matches('\n').count() + 1))
}
