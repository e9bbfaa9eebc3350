//! `rutter jobs`.

use rutter_core::{CallId, SessionId};
use rutter_protocol::{ListJobs, StopJob, view};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    session: SessionId,
    /// Stop this job
    #[arg(long, value_name = "JOB")]
    stop: Option<CallId>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { session, stop, json }: Args, here: &Surroundings) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    if let Some(job) = stop {
        return Ok(client.call(&StopJob { session, job }).await?);
    }
    let jobs = client.call(&ListJobs { session: session.clone() }).await?;
    if json {
        return output::json(&jobs);
    }
    if jobs.is_empty() {
        output::note(format_args!("session {session} has no job"));
    }
    jobs.iter().try_for_each(|job| output::line(view::job_line(job)))
}
