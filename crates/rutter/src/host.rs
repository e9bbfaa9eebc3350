//! `rutter host`.

use std::time::Duration;

use rutter_host::{ServeError, Server};
use rutter_protocol::{Client, READY, YIELDED};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const ON_DEMAND_IDLE_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Exit after this long with no client and no turn [default: never]
    #[arg(long, value_name = "N")]
    idle_seconds: Option<u64>,
    /// A client is starting this Host, and awaits one line on stdout
    #[arg(long, hide = true)]
    on_demand: bool,
}

impl ServeArgs {
    /// Cuts every tie to the client that started the Host. Call it before anything is opened.
    pub fn detach(&self) {
        if self.on_demand {
            rustix::process::setsid().ok();
            // SAFETY: there is one thread, and nothing in this process owns an inherited descriptor.
            // Left open, a pipe of the client's would keep its reader waiting until the Host exits.
            unsafe { close_fds::close_open_fds(3, &[]) };
        }
    }
}

pub async fn serve(args: ServeArgs, here: &Surroundings) -> Result<(), Failure> {
    let started = Server::start(here.root.clone()).await;
    if args.on_demand {
        let word = match &started {
            Ok(_) => READY.to_owned(),
            Err(ServeError::Owned) => YIELDED.to_owned(),
            Err(error) => error.to_string(),
        };
        // The client may have gone, and others may want the Host all the same.
        output::line(word).ok();
    }
    let server = started.map_err(Failure::failed)?;
    output::note(format_args!("serving {}", here.root.path().display()));
    let idle = args.idle_seconds.or(args.on_demand.then_some(ON_DEMAND_IDLE_SECONDS));
    server.serve(idle.map(Duration::from_secs)).await;
    Ok(())
}

pub async fn status(json: bool, here: &Surroundings) -> Result<(), Failure> {
    let client = Client::existing(&here.root).await?.ok_or_else(|| Failure::failed("no Host is running"))?;
    let host = client.host();
    if json {
        return output::json(host);
    }
    let (version, pid, root, turns) = (&host.version, host.pid, &host.root, host.running_turns);
    output::line(format_args!("Host {version}, process {pid}, owns {root}; running turns: {turns}"))
}

pub async fn stop(here: &Surroundings) -> Result<(), Failure> {
    let Some(mut client) = Client::existing(&here.root).await? else {
        output::note("no Host is running");
        return Ok(());
    };
    client.stop(&here.root, false).await?;
    if client.host().running_turns > 0 {
        output::note(
            "running turns were interrupted: `rutter sessions` lists them, and `rutter resume` goes on",
        );
    }
    Ok(())
}
