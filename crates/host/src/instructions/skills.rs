//! Skills: one line each until the model Reads one, or a person calls it as a slash command.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rutter_core::Env;
use rutter_core::text::{head, one_line};
use rutter_protocol::SlashCommand;
use rutter_sandbox::Policy;

use super::front_matter::{field, split};
use super::source::{Source, Sources, find};
use super::{fair_share, start_of};

const MAX_SKILLS_IN_FOLDER: usize = 500;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
/// With less, the model cannot tell when a skill applies.
const LEAST_DESCRIPTION_BYTES: usize = 80;
const MAX_EXPANDED_BYTES: usize = 64 << 10;
const PREFACE: &str = "Skills. When a task fits one, Read its file first and follow it. \
    Paths in a skill start from its folder.";

struct Skill {
    name: String,
    description: String,
    file: Source,
}

impl Skill {
    fn new(folder: &Path, file: Source) -> Self {
        let (front, body) = split(&file.text);
        let name = field(front, "name").filter(|name| !name.contains([' ', '/']));
        let name = name.unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());
        let description = field(front, "description").unwrap_or_else(|| {
            let lines = || body.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric));
            let first = lines().find(|line| !line.starts_with('#')).or_else(|| lines().next());
            first.unwrap_or_default().trim_start_matches('#').into()
        });
        Self {
            name: one_line(&name, MAX_NAME_CHARS).replace(' ', "-"),
            description: one_line(&description, MAX_DESCRIPTION_CHARS),
            file,
        }
    }

    fn field(&self, key: &str) -> Option<String> {
        field(split(&self.file.text).0, key)
    }

    fn line(&self, description_bytes: usize) -> String {
        let description = head(&self.description, description_bytes);
        let mark = if description.len() < self.description.len() { "…" } else { "" };
        format!("\n- {}: {description}{mark} ({})", self.name, self.file.name)
    }
}

/// Where skills are kept, the nearest first.
fn shelves(env: &Env, sources: &Sources) -> Vec<PathBuf> {
    let folders = sources.folders();
    let home = env.get("HOME").map(Path::new).filter(|home| home.is_absolute() && !folders.contains(home));
    let shelves = folders.into_iter().rev().chain(home).map(|folder| folder.join(".agents/skills"));
    let may_list = |shelf: &Path| {
        !sources.policy.is_for_tenant()
            || shelf.canonicalize().is_ok_and(|real| sources.policy.can_read(&real))
    };
    shelves.filter(|shelf| shelf.is_dir() && may_list(shelf)).collect()
}

/// One skill for each name, the nearest first.
fn discover(env: &Env, sources: &mut Sources) -> Vec<Skill> {
    let (mut skills, mut names) = (Vec::new(), HashSet::new());
    for shelf in shelves(env, sources) {
        let entries = fs::read_dir(&shelf).into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.take(MAX_SKILLS_IN_FOLDER + 1).map(|entry| entry.path()).collect();
        folders.sort();
        if folders.len() > MAX_SKILLS_IN_FOLDER {
            folders.pop();
            let shelf = sources.name(&shelf);
            sources
                .warnings
                .push(format!("only {MAX_SKILLS_IN_FOLDER} entries of {shelf} are read. Remove some."));
        }
        for folder in folders {
            let file = find(&folder, &["SKILL.md"]).and_then(|path| sources.read(&path));
            let skill = file.map(|file| Skill::new(&folder, file));
            skills.extend(skill.filter(|skill| names.insert(skill.name.to_lowercase())));
        }
    }
    skills
}

/// The briefing. To fit in `room`, descriptions are shortened first, and then the farthest skills left out.
pub(super) fn list(env: &Env, sources: &mut Sources, room: usize) -> String {
    let mut skills = discover(env, sources);
    skills.retain(|skill| {
        !skill.field("disable-model-invocation").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    });
    let (all, mut needed) = (skills.len(), 0);
    if all == 0 {
        return String::new();
    }
    skills.retain(|skill| {
        needed += skill.line(LEAST_DESCRIPTION_BYTES).len();
        needed <= room
    });
    let sizes = || skills.iter().map(|skill| skill.description.len());
    let frames: usize = skills.iter().map(|skill| skill.line(0).len()).sum();
    let share = fair_share(sizes().collect(), room.saturating_sub(frames)).max(LEAST_DESCRIPTION_BYTES);
    let mut briefing = skills.iter().fold(PREFACE.to_owned(), |text, skill| text + &skill.line(share));

    let (shortened, unlisted) = (sizes().filter(|&size| size > share).count(), all - skills.len());
    if unlisted > 0 {
        let shelves: Vec<_> = shelves(env, sources).iter().map(|shelf| sources.name(shelf)).collect();
        briefing +=
            &format!("\n[{unlisted} more did not fit. Grep for `^description:` in {}.]", shelves.join(", "));
    }
    if shortened + unlisted > 0 {
        sources.warnings.push(format!(
            "the list of skills may take {room} bytes with this model, so of {all} skills, {shortened} have a \
             shortened description and {unlisted} are not listed. All still work as slash commands."
        ));
    }
    briefing
}

pub(crate) fn commands(workspace: &Path, env: &Env, policy: &Policy) -> Vec<SlashCommand> {
    let command = |skill: Skill| SlashCommand {
        arguments: one_line(&skill.field("argument-hint").unwrap_or_default(), MAX_NAME_CHARS),
        name: skill.name,
        summary: skill.description,
    };
    discover(env, &mut Sources::new(workspace, policy)).into_iter().map(command).collect()
}

/// The message that `/name arguments` stands for.
pub(crate) fn expand(
    workspace: &Path,
    env: &Env,
    policy: &Policy,
    name: &str,
    arguments: &str,
) -> Option<String> {
    let skills = discover(env, &mut Sources::new(workspace, policy));
    let Skill { name, file, .. } =
        skills.into_iter().find(|it| it.name.to_lowercase() == name.to_lowercase())?;
    let (start, rest) = start_of(&file, MAX_EXPANDED_BYTES);
    let (body, arguments) = (split(start).1.trim(), arguments.trim());
    // The arguments lead the message anyway, so they need not be repeated without bound.
    let body = body.replacen("$ARGUMENTS", arguments, MAX_EXPANDED_BYTES / arguments.len().max(1));
    let rest =
        rest.map(|line| format!("\n[Cut for room. Read {} from line {line} for the rest.]", file.name));
    Some(format!(
        "{}\n\nFollow this skill. Paths in it start from its folder.\n<skill from=\"{}\">\n{body}{}\n</skill>",
        format!("/{name} {arguments}").trim_end(),
        file.name,
        rest.unwrap_or_default()
    ))
}
