//! `rutter` with no command.

use std::io::IsTerminal;
use std::rc::Rc;

use rutter_core::{SessionId, TurnOptions};
use rutter_tui::{Exit, Launch, Uploader};

use crate::cli::SessionFlags;
use crate::failure::Failure;
use crate::surroundings::Surroundings;
use crate::upload::Upload;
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
    let (mut client, directory) = (here.connect().await?, flags.directory.as_deref());
    let session = if latest { Some(run::latest(&mut client, &caller, directory).await?) } else { session };
    let mut options: TurnOptions = flags.options(&caller);
    let mut fleet = None;
    if client.tenant().is_some() {
        let upload = Upload::of(directory, here);
        if let (None, Ok(upload)) = (&session, &upload) {
            // The bulk goes now, while its progress and what it leaves out can be shown.
            upload.source(true).await?;
        }
        let upload = match upload {
            Err(refusal) if session.is_none() => return Err(refusal),
            upload => upload.map_err(|refusal| refusal.message),
        };
        options.workspace = None;
        fleet = Some(Uploader(Rc::new(move || {
            let upload = upload.clone();
            Box::pin(async move { upload?.source(false).await.map_err(|failure| failure.message) })
        })));
    }
    drop(client);
    let (root, address) = (here.root.clone(), here.address.clone());
    let mut launch = Launch { root, address, caller, session, options, prompt, fleet };
    while let Exit::Setup(next) = rutter_tui::run(launch).await.map_err(Failure::failed)? {
        setup::run(setup::Args::default(), here).await?;
        launch = next;
    }
    Ok(())
}
