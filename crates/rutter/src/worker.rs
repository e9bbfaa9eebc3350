//! `rutter worker`.

use std::net::SocketAddr;
use std::time::Duration;

use rutter_fleet::backend::Backend;
use rutter_fleet::monitor;
use rutter_fleet::worker::{Options, Worker};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// How many sessions to run at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1000))]
    capacity: u16,
    /// How long after this worker dies another takes its sessions
    #[arg(long, value_name = "S", default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=3600))]
    lease_seconds: u64,
    /// How long after SIGTERM a step may still run
    #[arg(long, value_name = "S", default_value_t = 60, value_parser = clap::value_parser!(u64).range(..=86_400))]
    drain_seconds: u64,
    /// Serve health checks and metrics here
    #[arg(long, value_name = "IP:PORT")]
    monitor: Option<SocketAddr>,
}

pub async fn run(args: Args, here: &Surroundings) -> Result<(), Failure> {
    let backend = Backend::connect(&here.env).await?;
    let options = Options {
        capacity: args.capacity.into(),
        term: Duration::from_secs(args.lease_seconds),
        drain: Duration::from_secs(args.drain_seconds),
    };
    let draining = CancellationToken::new();
    let worker =
        Worker::start(backend.clone(), here.root.clone(), &here.env, options, draining.clone()).await;
    let worker = worker.map_err(Failure::failed)?;
    drain_on_signals(&draining)?;
    let monitored = start_monitor(args.monitor, backend, draining).await?;
    output::line(format_args!("worker {}", worker.name()))?;
    if let Some(address) = monitored {
        output::line(format_args!("http://{address}"))?;
    }
    worker.serve().await;
    Ok(())
}

pub fn drain_on_signals(draining: &CancellationToken) -> Result<(), Failure> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, draining) = (signal(kind).map_err(Failure::failed)?, draining.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| draining.cancel()) });
    }
    Ok(())
}

pub async fn start_monitor(
    address: Option<SocketAddr>,
    backend: Backend,
    draining: CancellationToken,
) -> Result<Option<SocketAddr>, Failure> {
    let Some(address) = address else { return Ok(None) };
    let started = monitor::start(address, backend, draining).await;
    started.map(Some).map_err(|error| Failure::failed(format!("cannot listen on {address}: {error}")))
}
