//! The Host's side of a sandbox's network: the way out through the proxy, and the ways in to its servers.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rutter_core::Env;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::Policy;
use crate::proxy::{self, Gate};
use crate::tunnel::{MAX_TUNNELS, Tunnel, Tunnels};

const MAX_DENIALS: usize = 8;
/// How many ports of one job are opened on the user's machine.
pub const MAX_PORTS: usize = 8;
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// What the guests of one session share.
pub struct Network {
    run: Mutex<Option<Run>>,
    /// The latest, each once.
    denials: Mutex<VecDeque<(Instant, String)>>,
    slots: Arc<Semaphore>,
    /// The way to each server of a confined job, for as long as it has an entrance.
    servers: Mutex<BTreeMap<SocketAddr, Weak<Way>>>,
}

struct Way(Arc<Tunnels>);

/// What the latest run has set.
#[derive(Clone)]
pub struct Run {
    pub gate: Arc<dyn Gate>,
    pub env: Arc<Env>,
    pub policy: Policy,
}

impl Network {
    pub fn new() -> Self {
        let slots = Arc::new(Semaphore::new(2 * MAX_TUNNELS));
        Self { run: Mutex::default(), denials: Mutex::default(), slots, servers: Mutex::default() }
    }

    pub fn follow(&self, run: Option<Run>) {
        *self.run.lock() = run;
    }

    pub fn gate(&self) -> Option<Arc<dyn Gate>> {
        self.run.lock().as_ref().map(|run| run.gate.clone())
    }

    /// Serves a connection from a guest with the proxy.
    pub fn admit(self: &Arc<Self>, tunnel: Tunnel) {
        let (run, slot) = (self.run.lock().clone(), self.slots.clone().try_acquire_owned());
        let (Some(Run { gate, env, policy }), Ok(slot)) = (run, slot) else { return };
        let network = self.clone();
        tokio::spawn(async move {
            let (ours, theirs) = tokio::io::duplex(64 << 10);
            let serve = async {
                if let Some(denial) = proxy::serve(theirs, gate, env, policy.loans().cloned()).await {
                    network.note(denial);
                }
            };
            tokio::join!(serve, tunnel.carry(ours));
            drop(slot);
        });
    }

    pub fn servers(&self) -> Vec<SocketAddr> {
        self.servers
            .lock()
            .iter()
            .filter(|(_, way)| way.strong_count() > 0)
            .map(|(server, _)| *server)
            .collect()
    }

    /// Joins a connection from one guest to a job's server in another. It never touches the user's network.
    pub fn bridge(&self, tunnel: Tunnel, server: SocketAddr) {
        let way = self.servers.lock().get(&server).and_then(Weak::upgrade);
        let (Some(way), Ok(slot)) = (way, self.slots.clone().try_acquire_owned()) else { return };
        let onwards = way.0.open(Some(server));
        tokio::spawn(async move {
            let (near, far) = tokio::io::duplex(64 << 10);
            tokio::join!(tunnel.carry(near), onwards.carry(far));
            drop(slot);
        });
    }

    fn way_to(&self, server: SocketAddr, tunnels: Arc<Tunnels>) -> Arc<Way> {
        let (way, mut servers) = (Arc::new(Way(tunnels)), self.servers.lock());
        servers.retain(|_, way| way.strong_count() > 0);
        servers.insert(server, Arc::downgrade(&way));
        way
    }

    fn note(&self, denial: String) {
        let mut denials = self.denials.lock();
        denials.retain(|(_, earlier)| *earlier != denial);
        denials.truncate(MAX_DENIALS - 1);
        denials.push_front((Instant::now(), denial));
    }

    pub fn denials_since(&self, start: Instant) -> Vec<String> {
        self.denials.lock().iter().rev().filter(|(at, _)| *at >= start).map(|(_, it)| it.clone()).collect()
    }

    /// The same port on the user's loopback if that is allowed and free, and otherwise any.
    async fn listen(&self, wanted: u16) -> Option<(TcpListener, u16)> {
        let reserved = self.run.lock().as_ref()?.policy.rules().reserved_ports.clone();
        let same = Some(wanted).filter(|port| *port >= FIRST_UNPRIVILEGED_PORT && !reserved.contains(port));
        for port in same.into_iter().chain([0; 3]) {
            if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
                && let Ok(address) = listener.local_addr()
                && !reserved.contains(&address.port())
            {
                return Some((listener, address.port()));
            }
        }
        None
    }
}

/// Where the user reaches one job's servers, by their addresses in the guest. Dropping it closes the ports.
#[derive(Default)]
pub struct Entrances(BTreeMap<SocketAddr, Entrance>);

struct Entrance {
    /// `None`: only the session itself reaches the server.
    address: Option<SocketAddr>,
    _forwarding: Option<AbortOnDropHandle<()>>,
    _way: Option<Arc<Way>>,
}

impl Entrances {
    /// `tunnels` is `None` for a guest whose network is the user's own.
    pub async fn update(
        &mut self,
        servers: &[SocketAddr],
        network: &Network,
        tunnels: Option<&Arc<Tunnels>>,
    ) {
        self.0.retain(|server, _| servers.contains(server));
        for &server in servers {
            if self.0.contains_key(&server) || self.0.len() >= MAX_PORTS {
                continue;
            }
            let entrance = match tunnels {
                None => Entrance { address: Some(server), _forwarding: None, _way: None },
                // A port of the machine could be one that the worker sends its own credentials to.
                Some(tunnels)
                    if network.run.lock().as_ref().is_some_and(|run| run.policy.is_for_tenant()) =>
                {
                    Entrance {
                        address: None,
                        _forwarding: None,
                        _way: Some(network.way_to(server, tunnels.clone())),
                    }
                }
                Some(tunnels) => {
                    let Some((listener, port)) = network.listen(server.port()).await else { continue };
                    let forwarding = tokio::spawn(tunnels.clone().forward(listener, Some(server)));
                    let address = Some((Ipv4Addr::LOCALHOST, port).into());
                    let way = network.way_to(server, tunnels.clone());
                    Entrance {
                        address,
                        _forwarding: Some(AbortOnDropHandle::new(forwarding)),
                        _way: Some(way),
                    }
                }
            };
            self.0.insert(server, entrance);
        }
    }

    pub fn urls(&self) -> Vec<String> {
        self.0.values().filter_map(|entrance| Some(format!("http://{}", entrance.address?))).collect()
    }
}
