//! `rutter gui`.

use std::io;

use rutter_protocol::{SIGN_IN_FILE, ServeGui, StopGui, replace_file};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Stop serving it, and sign its pages out
    #[arg(long, conflicts_with = "no_open")]
    stop: bool,
}

pub async fn run(Args { no_open, stop }: Args, here: &Surroundings) -> Result<(), Failure> {
    if stop {
        if !here.call(StopGui {}).await? {
            output::note("the GUI was not being served");
        }
        return Ok(());
    }
    let folder =
        here.env.get("RUTTER_GUI_DIR").map(std::path::absolute).transpose().map_err(Failure::usage)?;
    if folder.is_none() && rutter_gui::ASSETS.is_empty() {
        return Err(Failure::usage(format!(
            "this Rutter was built without its GUI: {}",
            rutter_gui::WHY_MISSING
        )));
    }
    let url = here.call(ServeGui { folder }).await?;
    output::line(&url)?;
    if !no_open {
        match open(&url, here) {
            // A confined browser, or one outside WSL, starts but cannot read the file.
            Ok(()) => output::note("If your browser does not show Rutter, paste that address into it."),
            Err(error) => output::note(format_args!("cannot start a browser: {error}")),
        }
    }
    output::note(
        "That address signs a browser in, so keep it to yourself. To stop serving: rutter gui --stop",
    );
    Ok(())
}

/// Other users can read a command's arguments, so the browser is given a private file that leads to `url`.
fn open(url: &str, here: &Surroundings) -> io::Result<()> {
    let file = here.root.path().join(SIGN_IN_FILE);
    replace_file(&file, format!("<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={url}\">\n"))?;
    here.browse(file)
}
