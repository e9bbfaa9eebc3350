//! A confined guest's end of the tunnels, which has a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use rutter_core::Env;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

use super::HostPipe;
use crate::protocol::{News, frame};
use crate::tunnel::{Packet, TunnelId, Tunnels};

/// The last three outrank a proxy in the user's npm and cargo settings, which cannot be reached from here.
const PROXY_VARIABLES: [&str; 7] = [
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "CARGO_HTTP_PROXY",
];
const LOOPBACK: &str = "localhost,127.0.0.1,::1,0.0.0.0";

pub struct Network {
    runtime: Handle,
    tunnels: Arc<Tunnels>,
    proxy: String,
    /// By where each listens, and the server that it stands for.
    mirrors: BTreeMap<(SocketAddr, SocketAddr), AbortOnDropHandle<()>>,
}

impl Network {
    pub fn start(host: HostPipe) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let proxy = format!("http://{}", listener.local_addr()?);
        // When the Host is gone, the main thread sees that too and ends the guest.
        let tunnels = Tunnels::new(0, move |id, packet| {
            let _ = frame(&News::Tunnel(id, packet)).and_then(|frame| host.write(&frame));
        });
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let handle = runtime.handle().clone();
        let listener = {
            let _inside = handle.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let forwarding = tunnels.clone().forward(listener, None);
        std::thread::Builder::new().spawn(move || runtime.block_on(forwarding))?;
        Ok(Self { runtime: handle, tunnels, proxy, mirrors: BTreeMap::new() })
    }

    /// An address that is taken is tried again the next time.
    pub fn mirror(&mut self, servers: &[SocketAddr]) {
        self.mirrors.retain(|(_, server), _| servers.contains(server));
        let _inside = self.runtime.enter();
        // A server that is found on IPv6 often takes IPv4 as well.
        let places = |&server: &SocketAddr| {
            [server, (Ipv4Addr::LOCALHOST, server.port()).into()].map(|it| (it, server))
        };
        for (place, server) in servers.iter().flat_map(places) {
            if let Ok(listener) = TcpListener::bind(place)
                && listener.set_nonblocking(true).is_ok()
                && let Ok(listener) = tokio::net::TcpListener::from_std(listener)
            {
                let forwarding = self.runtime.spawn(self.tunnels.clone().forward(listener, Some(server)));
                self.mirrors.insert((place, server), AbortOnDropHandle::new(forwarding));
            }
        }
    }

    pub fn receive(&self, id: TunnelId, packet: Packet) {
        if let Some((tunnel, Some(server))) = self.tunnels.receive(id, packet) {
            self.runtime.spawn(async move {
                if let Ok(stream) = TcpStream::connect(server).await {
                    let _ = stream.set_nodelay(true);
                    tunnel.carry(stream).await;
                }
            });
        }
    }

    /// Points a command at the proxy.
    pub fn announce(&self, env: &mut Env) {
        env.0.retain(|name, _| !name.eq_ignore_ascii_case("all_proxy"));
        env.0.extend(PROXY_VARIABLES.map(|name| (name.into(), self.proxy.clone())));
        env.0.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), LOOPBACK.into())));
        // Node's own `fetch` ignores the variables without this.
        env.0.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    }
}
