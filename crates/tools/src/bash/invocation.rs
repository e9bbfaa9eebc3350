//! The arguments and the environment that bash is started with.

use std::path::Path;

use rutter_core::Env;
use rutter_core::text::head;
use rutter_sandbox::Command;

/// Linux allows one argument or variable 128 KiB.
const MAX_PIECE_BYTES: usize = 120_000;

/// Nobody is there to page, edit or type a password. An editor fails, so that nothing is accepted unseen.
const UNATTENDED: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("AWS_PAGER", ""),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    // Git takes the message that it proposed, as `rebase --continue` needs, and refuses an empty one.
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("CLICOLOR", "0"),
    // Output that waits in a buffer is missing from a job's file, and lost at a timeout.
    ("PYTHONUNBUFFERED", "1"),
];

/// These would force colour, or lead to the person's own terminal or editor.
const REMOVED: &[&str] =
    &["CLICOLOR_FORCE", "FORCE_COLOR", "COLORTERM", "GPG_TTY", "GIT_SEQUENCE_EDITOR", "SUDO_ASKPASS"];

pub fn unattended(mut env: Env) -> Env {
    env.0.retain(|name, _| !REMOVED.contains(&name.as_str()));
    env.0.extend(UNATTENDED.iter().map(|&(name, value)| (name.into(), value.into())));
    env
}

pub fn command(script: String, workspace: &Path, env: Env, terminal: bool) -> Command {
    let mut env = unattended(env);
    // `pkill -f server` would find the word in the arguments of its own shell, and kill that.
    let finds_itself = script.contains("pkill") || script.contains("pgrep");
    let script =
        if finds_itself || script.len() > MAX_PIECE_BYTES { stow(&script, &mut env) } else { script };
    // Without `--norc`, some builds of bash read ~/.bashrc when the client came in over SSH.
    let arguments = vec!["--norc".into(), "-c".into(), "--".into(), script];
    Command { program: "bash".into(), arguments, directory: workspace.into(), env, terminal }
}

/// Moves the script into variables, and returns one that unsets them and runs it.
fn stow(mut script: &str, env: &mut Env) -> String {
    let mut names = Vec::new();
    while !script.is_empty() {
        let (piece, rest) = script.split_at(head(script, MAX_PIECE_BYTES).len());
        let name = format!("RUTTER_SCRIPT_{}", names.len());
        env.0.insert(name.clone(), piece.into());
        names.push(name);
        script = rest;
    }
    format!("eval \"unset {}; ${}\"", names.join(" "), names.join("$"))
}
