//! `rutter acp`.

use rutter_acp::Launch;
use rutter_core::{Effort, GraphUse, Mode, TurnOptions};

use crate::cli::one_of;
use crate::failure::Failure;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// The model for new sessions
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// How hard it should think
    #[arg(long, value_parser = one_of::<Effort>(Effort::WORDS))]
    effort: Option<Effort>,
    /// The mode that new sessions start in [default: workspace]
    #[arg(long, value_parser = one_of::<Mode>(Mode::WORDS))]
    mode: Option<Mode>,
    /// Show the model its tools for running tasks side by side
    #[arg(long)]
    graph: bool,
}

pub async fn run(Args { model, effort, mode, graph }: Args, here: &Surroundings) -> Result<(), Failure> {
    let graph = graph.then_some(GraphUse::Visible);
    let options = TurnOptions { model, effort, mode, graph, ..TurnOptions::default() };
    let launch = Launch { root: here.root.clone(), env: here.env.clone(), options };
    rutter_acp::serve(launch).await.map_err(Failure::failed)
}
