//! `rutter` with no command.

use std::io::IsTerminal;

use rutter_core::{SessionId, TurnOptions};
use rutter_tui::{Exit, Launch};

use crate::cli::SessionFlags;
use crate::failure::Failure;
use crate::surroundings::Surroundings;
use crate::{run, setup};

#[derive(clap::Args)]
pub struct Args {
    /// Open this session
    #[arg(short, long, value_name = "ID")]
    session: Option<SessionId>,
    /// Open this directory's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "session")]
    latest: bool,
    /// Send this at once
    #[arg(short, long, value_name = "TEXT")]
    prompt: Option<String>,
    #[command(flatten)]
    flags: SessionFlags,
}

pub async fn run(Args { session, latest, prompt, flags }: Args, here: &Surroundings) -> Result<(), Failure> {
    if !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) {
        return Err(Failure::usage(
            "the terminal UI needs a terminal; in a script, use: rutter run \"PROMPT\"",
        ));
    }
    let caller = here.located(flags.directory.as_deref()).await?;
    if here.address.is_remote() {
        // For the composer's history, which is not worth failing over.
        here.root.create().ok();
    }
    let session =
        if latest { Some(run::latest(&mut here.connect().await?, &caller).await?) } else { session };
    let options: TurnOptions = flags.options(&caller);
    let mut launch =
        Launch { root: here.root.clone(), address: here.address.clone(), caller, session, options, prompt };
    while let Exit::Setup(next) = rutter_tui::run(launch).await.map_err(Failure::failed)? {
        setup::run(setup::Args::default(), here).await?;
        launch = next;
    }
    Ok(())
}
