//! `rutter host`.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use rutter_core::text::one_line;
use rutter_host::{Listen, Options, ServeError, Server, Tls};
use rutter_protocol::{Client, READY, YIELDED};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

const ON_DEMAND_IDLE_SECONDS: u64 = 60;
const TAKE_OVER_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Exit after this long with no client and no turn [default: never]
    #[arg(long, value_name = "N", conflicts_with_all = ["listen", "service"])]
    idle_seconds: Option<u64>,
    /// Resume interrupted turns, and take over from another Host once that is idle
    #[arg(long)]
    service: bool,
    #[command(flatten)]
    remote: ListenArgs,
    /// A client is starting this Host, and awaits one line on stdout
    #[arg(long, hide = true)]
    on_demand: bool,
}

#[derive(clap::Args)]
pub struct ListenArgs {
    /// Serve remote clients and the GUI here, such as 0.0.0.0:7777
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// A name or address by which clients reach it; give it once for each
    #[arg(long = "name", value_name = "NAME", requires = "listen")]
    names: Vec<String>,
    /// Its certificate chain, in PEM. It is required off loopback
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl ListenArgs {
    pub fn checked(&self) -> Result<Option<Listen>, Failure> {
        let Some(address) = self.listen else { return Ok(None) };
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(chain, key)| Tls { chain, key });
        let listen = Listen { address, names: self.names.clone(), tls };
        listen.check().map_err(Failure::usage)?;
        Ok(Some(listen))
    }
}

pub fn socket_url(listen: &Listen, bound: SocketAddr) -> String {
    let scheme = if listen.tls.is_some() { "wss" } else { "ws" };
    match listen.names.first().filter(|_| bound.ip().is_unspecified()) {
        Some(name) if name.parse::<Ipv6Addr>().is_ok() => format!("{scheme}://[{name}]:{}", bound.port()),
        Some(name) => format!("{scheme}://{name}:{}", bound.port()),
        None => format!("{scheme}://{bound}"),
    }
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
    let options =
        Options { assets: rutter_gui::ASSETS, listen: args.remote.checked()?, service: args.service };
    let started = start(&options, here).await;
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
    if let Some((address, listen)) = server.remote_address().zip(options.listen) {
        output::line(socket_url(&listen, address))?;
    }
    let idle = args.idle_seconds.or(args.on_demand.then_some(ON_DEMAND_IDLE_SECONDS));
    server.serve(idle.map(Duration::from_secs)).await;
    Ok(())
}

/// A service waits for the Host that some client started, and asks it to leave if it is idle.
async fn start(options: &Options, here: &Surroundings) -> Result<Server, ServeError> {
    let mut said = false;
    loop {
        match Server::start(here.root.clone(), options).await {
            Err(ServeError::Owned) if options.service => {}
            started => return started,
        }
        if !std::mem::replace(&mut said, true) {
            output::note(
                "another Host owns the State Root; waiting until it is idle, or for `rutter host stop`",
            );
        }
        if let Ok(Some(mut other)) = Client::existing(&here.root).await {
            other.stop(&here.root, true).await.ok();
        }
        tokio::time::sleep(TAKE_OVER_PAUSE).await;
    }
}

pub async fn status(json: bool, here: &Surroundings) -> Result<(), Failure> {
    let client = if here.address.is_remote() {
        here.connect().await?
    } else {
        Client::existing(&here.root).await?.ok_or_else(|| Failure::failed("no Host is running"))?
    };
    let host = client.host();
    if json {
        return output::json(host);
    }
    if let Some(tenant) = client.tenant() {
        let (version, tenant) = (one_line(&host.version, 64), one_line(tenant, 64));
        return output::line(format_args!("Fleet {version}, as the tenant {tenant}"));
    }
    let (version, pid, root, turns) = (&host.version, host.pid, &host.root, host.running_turns);
    output::line(format_args!("Host {version}, process {pid}, owns {root}; running turns: {turns}"))
}

pub async fn stop(here: &Surroundings) -> Result<(), Failure> {
    let Some(mut client) = Client::existing(&here.root).await? else {
        output::note("no Host is running");
        return Ok(());
    };
    let has_wakeups = crate::wakeups::any_armed(&mut client).await;
    client.stop(&here.root, false).await?;
    if has_wakeups {
        output::note(crate::wakeups::HOST_STOPPED);
    }
    if client.host().running_turns > 0 {
        output::note(
            "running turns were interrupted: `rutter sessions` lists them, and `rutter resume` goes on",
        );
    }
    Ok(())
}
