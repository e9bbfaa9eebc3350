//! The TCP ports that some processes listen on, from `/proc`. A system without it shows none.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::network::MAX_PORTS;

const LISTENING: &str = "0A";

/// One address to connect to for each port, the lowest first.
pub fn of(pids: &[i32]) -> Vec<SocketAddr> {
    let descriptors = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let sockets: HashSet<u64> = targets
        .filter_map(|target| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok())
        .collect();
    if sockets.is_empty() {
        return Vec::new();
    }
    // IPv4 comes last, and so wins.
    let tables = ["tcp6", "tcp"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")));
    let listeners = tables.iter().flatten().flat_map(|table| table.lines()).filter_map(listener);
    let owned = listeners.filter(|(_, inode)| sockets.contains(inode));
    let by_port: BTreeMap<_, _> = owned.map(|(address, _)| (address.port(), address)).collect();
    by_port.into_values().take(MAX_PORTS).collect()
}

/// Reads "ROW ADDRESS:PORT PEER STATE … INODE", where an address is 32-bit words in the machine's order.
fn listener(row: &str) -> Option<(SocketAddr, u64)> {
    let mut fields = row.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let inode = fields.nth(1).filter(|state| *state == LISTENING).and(fields.nth(5))?.parse().ok()?;
    let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match (0..4).map_while(|number| word(8 * number)).collect::<Vec<_>>().as_slice() {
        [[0, 0, 0, 0]] => Ipv4Addr::LOCALHOST.into(),
        [word] => IpAddr::from(*word),
        words if words == [[0; 4]; 4] => Ipv6Addr::LOCALHOST.into(),
        words => IpAddr::from(<[u8; 16]>::try_from(words.as_flattened()).ok()?).to_canonical(),
    };
    Some((SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?), inode))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_listener_is_found_through_its_process() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stdin = std::os::fd::OwnedFd::from(listener);
        let mut holder = std::process::Command::new("sleep").arg("600").stdin(stdin).spawn().unwrap();
        let found = super::of(&[holder.id() as i32]);
        holder.kill().unwrap();
        holder.wait().unwrap();
        assert!(found.contains(&address), "{found:?}");
    }
}
