//! Counts failed sign-ins by address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_FAILURES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(60);
/// Past this, every new address has failed too often.
const MAX_ADDRESSES: usize = 1024;

/// When each address's window began, and its failures since.
#[derive(Default)]
pub(super) struct Failures(Mutex<HashMap<IpAddr, (Instant, u32)>>);

impl Failures {
    pub(super) fn is_one_too_many(&self, from: IpAddr, now: Instant) -> bool {
        let from = match from {
            // One machine may have a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => from,
        };
        let mut counts = self.0.lock();
        counts.retain(|_, (since, _)| now.duration_since(*since) < WINDOW);
        if counts.len() >= MAX_ADDRESSES && !counts.contains_key(&from) {
            return true;
        }
        let (_, count) = counts.entry(from).or_insert((now, 0));
        *count = count.saturating_add(1);
        if *count == MAX_FAILURES + 1 {
            tracing::warn!("over {MAX_FAILURES} wrong tokens came from {from} within a minute");
        }
        *count > MAX_FAILURES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_count_for_one_network_and_one_minute() {
        let (failures, start) = (Failures::default(), Instant::now());
        let fail = |from: &str, at| failures.is_one_too_many(from.parse().unwrap(), at);
        assert!((0..MAX_FAILURES).all(|n| !fail(&format!("2001:db8::{n}"), start)));
        assert!(fail("2001:db8::ffff", start));
        assert!(!fail("2001:db8:1::1", start));
        assert!(!fail("2001:db8::1", start + WINDOW));
    }
}
