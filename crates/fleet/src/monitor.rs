//! Health endpoints and Prometheus metrics.

use std::net::SocketAddr;
use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;

pub(crate) struct Metrics {
    pub(crate) commit_seconds: Histogram,
    pub(crate) commits_read_back: Counter,
    pub(crate) bucket_reads: Counter,
    pub(crate) bucket_writes: Counter,
    pub(crate) wake_seconds: Histogram,
    pub(crate) leases_held: Gauge,
    pub(crate) leases_taken_over: Counter,
    pub(crate) leases_lost: Counter,
    pub(crate) requests_forwarded: Counter,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 16));
    Metrics {
        commit_seconds: seconds(),
        commits_read_back: Counter::default(),
        bucket_reads: Counter::default(),
        bucket_writes: Counter::default(),
        wake_seconds: seconds(),
        leases_held: Gauge::default(),
        leases_taken_over: Counter::default(),
        leases_lost: Counter::default(),
        requests_forwarded: Counter::default(),
    }
});

/// Serves until the process ends, and returns where. It is not ready once `draining` has fired.
pub async fn start(
    _address: SocketAddr,
    _backend: Backend,
    _draining: CancellationToken,
) -> std::io::Result<SocketAddr> {
    todo!()
}
