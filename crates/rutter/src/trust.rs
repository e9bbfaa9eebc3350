//! `rutter trust`: consent to a project's own configuration.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rutter_config::{Config, PROJECT_CONFIG, PROJECT_MCP, ProjectFile};
use rutter_core::text::printable;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// The workspace [default: the current directory]
    directory: Option<PathBuf>,
    /// Consent without being asked
    #[arg(long, short)]
    yes: bool,
    /// Take the consent back
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub async fn run(args: Args, here: &Surroundings) -> Result<(), Failure> {
    let (root, workspace) = (here.root.path(), here.caller(args.directory.as_deref())?.directory);
    if args.revoke {
        for name in [PROJECT_CONFIG, PROJECT_MCP] {
            let state = if ProjectFile::revoke(root, &workspace, name)? { "is no longer" } else { "was not" };
            say(&format!("{} {state} trusted.", workspace.join(name).display()))?;
        }
        return Ok(());
    }

    let files =
        [Config::load(root)?.project_config(&workspace)?, ProjectFile::read(&workspace, PROJECT_MCP)?];
    if files.iter().all(Option::is_none) {
        let path = workspace.join(PROJECT_CONFIG);
        return Err(Failure::usage(format!(
            "there is no project configuration at {}, and no {PROJECT_MCP}",
            path.display()
        )));
    }
    files.iter().flatten().try_for_each(|file| review(file, args.yes, here))
}

fn say(text: &str) -> Result<(), Failure> {
    output::line(printable(text))
}

fn review(file: &ProjectFile, yes: bool, here: &Surroundings) -> Result<(), Failure> {
    let (root, path) = (here.root.path(), file.path.display());
    let mut warnings = Vec::new();
    let allowances = file.allowances(&mut warnings)?;
    say(&format!("{path}:\n\n{}\n", file.text.trim_end()))?;
    for warning in warnings {
        output::note(printable(&format!("warning: {warning}")));
    }
    if allowances.is_empty() {
        return say("It loosens nothing, so it needs no consent.");
    }
    say(&format!("It lets the agent do this without asking:\n  {}\n", allowances.join("\n  ")))?;

    if !yes && !file.is_trusted(root) && !confirmed()? {
        return Err(Failure::failed("the file is not trusted"));
    }
    here.create_root()?;
    file.trust(root)?;
    say("Trusted until the file changes. `rutter trust --revoke` takes that back.")
}

fn confirmed() -> Result<bool, Failure> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Failure::usage("there is no terminal to ask on; to consent, run `rutter trust --yes`"));
    }
    output::note("Trust it? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Failure::failed)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
