//! `rutter trust`: consent to a project's own configuration.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rutter_config::{Config, PROJECT_CONFIG, ProjectFile};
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
    let say = |text: &str| output::line(printable(text));
    let (root, workspace) = (here.root.path(), here.caller(args.directory.as_deref())?.directory);
    let path = workspace.join(PROJECT_CONFIG);
    let path = path.display();
    if args.revoke {
        let state =
            if ProjectFile::revoke(root, &workspace, PROJECT_CONFIG)? { "is no longer" } else { "was not" };
        return say(&format!("{path} {state} trusted."));
    }

    let file = Config::load(root)?.project_config(&workspace)?;
    let file = file.ok_or_else(|| Failure::usage(format!("there is no project configuration at {path}")))?;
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

    if !args.yes && !file.is_trusted(root) && !confirmed()? {
        return Err(Failure::failed("the file is not trusted"));
    }
    here.root
        .create()
        .map_err(|error| Failure::failed(format!("cannot create {}: {error}", root.display())))?;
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
