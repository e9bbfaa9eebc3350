//! `rutter eval`.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::value_parser;
use rutter_core::{Event, SessionId, text};
use rutter_eval::{Error, Machine};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure};
use crate::output;
use crate::surroundings::Surroundings;
use crate::transcript::Transcript;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The experiment to run or continue, in TOML
    #[arg(required = true)]
    spec: Option<PathBuf>,
    /// The folder of its results [default: eval-results/NAME, after the spec]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many cells or checks run at once
    #[arg(short, long, value_name = "N", global = true, default_value_t = 1, value_parser = value_parser!(u16).range(1..=64))]
    jobs: u16,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write an experiment's reports again, and print its summary
    Report {
        #[arg(value_name = "DIR")]
        out: PathBuf,
    },
    /// Show that each task fails untouched, and passes with its solution
    Check {
        /// A task's folder, or a folder of them
        #[arg(required = true)]
        tasks: Vec<PathBuf>,
    },
}

pub async fn run(Args { command, spec, out, jobs }: Args, here: &Surroundings) -> Result<(), Failure> {
    let machine = || Machine::new(here.root.clone(), here.env.clone(), transcribe);
    let listen = |kind| signal(kind).map_err(Failure::failed);
    let (mut interrupts, mut terminations) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let is_stopped = Cell::new(false);
    let stop = async {
        tokio::select! {
            _ = interrupts.recv() => is_stopped.set(true),
            _ = terminations.recv() => is_stopped.set(true),
        }
    };
    let problem = match command {
        Some(Command::Report { out }) => return output::line(rutter_eval::report(&out)?.trim_end()),
        Some(Command::Check { tasks }) => {
            let mut flawed = 0;
            let tell = |name: &str, flaw: Option<String>| {
                flawed += usize::from(flaw.is_some());
                let flaw = flaw.as_deref().unwrap_or("ok").trim_end().replace('\n', "\n    ");
                output::line(text::printable(&format!("{name}: {flaw}"))).ok();
            };
            rutter_eval::check(&tasks, jobs.into(), &machine()?, stop, tell).await?;
            (flawed > 0).then(|| format!("tasks that are not sound: {flawed}"))
        }
        None => {
            let spec = spec.unwrap_or_default();
            let out =
                out.unwrap_or_else(|| Path::new("eval-results").join(spec.file_stem().unwrap_or_default()));
            let standing = rutter_eval::run(&spec, &out, jobs.into(), &machine()?, stop).await?;
            output::line(standing.summary.trim_end())?;
            let unscored = standing.unscored;
            (unscored > 0).then(|| format!("cells with no score: {unscored}; run the same command to go on"))
        }
    };
    match problem {
        _ if is_stopped.get() => Err(Failure::new(Exit::Cancelled, problem.unwrap_or_default())),
        Some(problem) => Err(Failure::failed(problem)),
        None => Ok(()),
    }
}

fn transcribe(session: &SessionId, events: &[Arc<Event>]) -> String {
    let mut transcript = Transcript::new(session.clone(), true);
    events
        .iter()
        .filter_map(|event| transcript.paragraph(event))
        .map(|paragraph| paragraph + "\n\n")
        .collect()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Mistake(_) => Self::usage(error),
            Error::Infrastructure(_) => Self::failed(error),
        }
    }
}
