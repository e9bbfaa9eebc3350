//! The system text, which is written once for a session.

use rutter_core::Settings;

const INSTRUCTIONS: &str = include_str!("prompt.md");

/// The facts come last, so that sessions share as long a cached prefix as they can.
pub fn system_prompt(settings: &Settings, in_git_repository: bool) -> String {
    let Settings { workspace, mode, date, .. } = settings;
    let git = if in_git_repository { "in a git repository" } else { "not in a git repository" };
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    format!(
        "{INSTRUCTIONS}\n# Environment\nWorkspace: {} ({git})\nMode: {mode}\nPlatform: {os} {arch}\nToday: {date}",
        workspace.display()
    )
}
