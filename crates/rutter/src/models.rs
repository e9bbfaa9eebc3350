//! `rutter models`: what can follow `--model`.

use rutter_protocol::ListModels;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// List only this provider's models
    provider: Option<String>,
    /// Print an array of {name, context_window, current}
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { provider, json }: Args, here: &Surroundings) -> Result<(), Failure> {
    let found = here.connect().await?.call(&ListModels { provider, caller: here.caller(None)? }).await?;
    if json {
        output::json(&found.models)?;
    } else {
        for model in &found.models {
            output::line(format_args!("{}{}", model.name, if model.current { " *" } else { "" }))?;
        }
    }
    if !found.problems.is_empty() {
        return Err(Failure::failed(found.problems.join("\n")));
    }
    if found.models.is_empty() {
        output::note("No model was found. Run `rutter setup`.");
    }
    Ok(())
}
