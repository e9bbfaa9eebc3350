//! `rutter gateway`.

use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rutter_fleet::backend::Backend;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::host::{ListenArgs, socket_url};
use crate::output;
use crate::surroundings::Surroundings;
use crate::worker::{drain_on_signals, start_monitor};

#[derive(clap::Args)]
#[command(mut_arg("listen", |listen| listen.required(true)))]
pub struct Args {
    #[command(flatten)]
    remote: ListenArgs,
    /// Serve health endpoints and metrics here
    #[arg(long, value_name = "IP:PORT")]
    monitor: Option<SocketAddr>,
}

pub async fn run(Args { remote, monitor }: Args, here: &Surroundings) -> Result<(), Failure> {
    let listen = remote.checked()?.ok_or_else(|| Failure::usage("a gateway needs --listen IP:PORT"))?;
    // The usual limit is below one tenant's share of sockets.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let backend = Backend::connect(&here.env).await?;
    let gateway =
        rutter_fleet::gateway::start(backend.clone(), &here.root, &listen, rutter_gui::ASSETS).await;
    let (gateway, stopping) = (gateway.map_err(Failure::failed)?, CancellationToken::new());
    drain_on_signals(&stopping)?;
    let mut urls = socket_url(&listen, gateway.address());
    if let Some(address) = start_monitor(monitor, backend, stopping.clone()).await? {
        urls += &format!("\nhttp://{address}");
    }
    output::line(urls)?;
    gateway.serve(stopping).await;
    Ok(())
}
