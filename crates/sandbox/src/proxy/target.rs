//! Where a connection may go: a name in normal form, the grants that it needs, and the addresses judged.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rutter_core::{Env, Permission};
use tokio::time::timeout;
use url::Host;

const LOOKUP_TIME: Duration = Duration::from_secs(20);
const MAX_NAME_BYTES: usize = 253;

#[async_trait]
pub trait Gate: Send + Sync {
    /// It may wait minutes for a person. The future is dropped if the client gives up first.
    async fn permits(&self, wanted: Permission) -> bool;

    /// Whether the person could not allow it even if they were asked.
    fn forbids(&self, _wanted: &Permission) -> bool {
        false
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "The sandbox denied the request to {0}. The user can allow it when asked, or in `[sandbox] {key}` of \
         Rutter's config.toml.",
        key = if matches!(.0, Permission::PrivateHost(_)) { "allow_private_hosts" } else { "allow_hosts" }
    )]
    Denied(Permission),
    #[error("The sandbox denied the request to {0}. Only the fleet's operator can allow a private address.")]
    Forbidden(Permission),
    #[error(
        "The grant for {0} did not serve this request: {1}. The user can make another with `rutter grant`."
    )]
    Ungranted(String, String),
    #[error("Rutter's proxy cannot serve this request: {0}.")]
    Unfit(&'static str),
    #[error("Rutter's proxy cannot reach {0}: {1}.")]
    Unreachable(Target, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    host: Host,
    port: u16,
}

/// How to reach a target that was allowed.
#[derive(Debug)]
pub enum Route {
    /// At these addresses only: a second lookup could give others.
    Direct(Vec<SocketAddr>),
    /// By name, through the user's own proxy.
    Upstream(Intercept),
}

/// The one spelling of a name or address. It never holds `*`, so a request cannot pass for a pattern.
pub fn normal_host(name: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match Host::parse(name.strip_suffix('.').unwrap_or(name)).ok()? {
        Host::Domain(name) if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) => None,
        Host::Ipv6(address) => Some(address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4)),
        host => Some(host),
    }
}

impl Target {
    /// An IPv6 address is given in brackets.
    pub fn new(name: &str, port: u16) -> Option<Self> {
        Some(Self { host: normal_host(name)?, port }).filter(|_| port > 0)
    }

    pub(super) fn host(&self) -> String {
        self.host.to_string()
    }

    pub fn is_loopback(&self) -> bool {
        literal(&self.host).is_some_and(|address| address.is_loopback())
    }

    /// Judges and resolves the target. `tls` chooses between the user's `https_proxy` and `http_proxy`.
    pub async fn route(&self, tls: bool, gate: &dyn Gate, env: &Env) -> Result<Route, Refusal> {
        self.route_by(system_lookup, tls, gate, env).await
    }

    pub(super) async fn route_by<F: Future<Output = io::Result<Vec<IpAddr>>>>(
        &self,
        lookup: impl FnOnce(String) -> F,
        tls: bool,
        gate: &dyn Gate,
        env: &Env,
    ) -> Result<Route, Refusal> {
        // First, because a lookup alone can carry data out.
        require(gate, Permission::Host(self.to_string())).await?;
        let upstream = self.upstream(tls, env)?;
        let addresses = match &self.host {
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
            Host::Domain(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Domain(name) => {
                let found = timeout(LOOKUP_TIME, lookup(name.clone())).await;
                let found = match found.unwrap_or_else(|late| Err(late.into())) {
                    Ok(found) => found,
                    // Behind a company's proxy, often only the proxy can resolve outside names.
                    Err(_) if upstream.is_some() => Vec::new(),
                    Err(error) => return Err(self.unreachable(error)),
                };
                if found.iter().copied().any(is_private) {
                    require(gate, Permission::PrivateHost(self.to_string())).await?;
                }
                found
            }
        };
        // Another machine's loopback is not what was asked for.
        Ok(match upstream.filter(|_| !addresses.iter().any(IpAddr::is_loopback)) {
            Some(proxy) => Route::Upstream(proxy),
            None => Route::Direct(addresses.into_iter().map(|address| (address, self.port).into()).collect()),
        })
    }

    fn upstream(&self, tls: bool, env: &Env) -> Result<Option<Intercept>, Refusal> {
        let variable = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase()));
        let (name, scheme) = if tls { ("https_proxy", "https") } else { ("http_proxy", "http") };
        let Some(proxy) = variable(name).or_else(|| variable("all_proxy")) else { return Ok(None) };
        let matcher =
            Matcher::builder().all(proxy).no(variable("no_proxy").unwrap_or_default()).build_strict();
        let matcher =
            matcher.map_err(|_| self.unreachable(format_args!("the user's {name} is not a URL")))?;
        let uri: Uri = format!("{scheme}://{self}/").parse().map_err(|error| self.unreachable(error))?;
        Ok(matcher.intercept(&uri))
    }

    pub(super) fn unreachable(&self, cause: impl fmt::Display) -> Refusal {
        Refusal::Unreachable(self.clone(), cause.to_string())
    }

    /// As in the `Host` header of plain HTTP.
    pub(super) fn authority(&self) -> String {
        if self.port == 80 { self.host.to_string() } else { self.to_string() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) type Lookup = fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;

pub(super) fn system_lookup(name: String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
    Box::pin(async { Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect()) })
}

/// The address of a host that needs no lookup.
fn literal(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some((*address).into()),
        Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
    }
}

/// Whether `name:port` itself says that it leads to a private address.
pub(crate) fn names_private(target: &str) -> bool {
    let host = target.rsplit_once(':').and_then(|(name, _)| normal_host(name));
    host.is_none_or(|host| literal(&host).is_some_and(is_private))
}

async fn require(gate: &dyn Gate, wanted: Permission) -> Result<(), Refusal> {
    if gate.forbids(&wanted) {
        return Err(Refusal::Forbidden(wanted));
    }
    if gate.permits(wanted.clone()).await { Ok(()) } else { Err(Refusal::Denied(wanted)) }
}

/// Whether the address is anywhere but on the public internet.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            // This network, carrier-grade NAT, protocol assignments, multicast and above.
            matches!(address.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _])
                || address.is_private()
                || address.is_loopback()
                || address.is_link_local()
        }
        IpAddr::V6(address) => match address.segments() {
            // Mapped, NAT64 and 6to4 addresses stand for the IPv4 address that they hold.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                is_private(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => !(0x2000..=0x3fff).contains(&first),
        },
    }
}
