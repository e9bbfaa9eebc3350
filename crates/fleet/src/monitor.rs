//! Health endpoints and Prometheus metrics. They take no token, so they name no tenant and no session.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::Backend;

const MAX_EXCHANGES: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(10);
/// For the database and the bucket. A scrape has the process's own metrics even while they are away.
const BACKEND_PATIENCE: Duration = Duration::from_secs(2);

/// The name and meaning of each column of `FLEET_QUERY`.
const FLEET_GAUGES: [(&str, &str); 4] = [
    ("fleet_sessions_held", "Sessions that a worker holds"),
    ("fleet_sessions_queued", "Sessions that wait for a worker"),
    ("fleet_sessions_waiting", "Sessions that wait for a person's approval or answer"),
    ("fleet_sessions_parked", "Sessions that wait for a person to resolve a call"),
];
const FLEET_QUERY: &str = "SELECT held, waiting,
    (SELECT count(*) FROM sessions WHERE status = 'waiting'),
    (SELECT count(*) FROM sessions WHERE status = 'parked')
    FROM queue_depth";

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

impl Metrics {
    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("rutter");
        for (name, help, histogram) in [
            ("commit_seconds", "How long a commit took", &self.commit_seconds),
            ("wake_seconds", "How long a session took to wake on this worker", &self.wake_seconds),
        ] {
            registry.register(name, help, histogram.clone());
        }
        for (name, help, counter) in [
            ("commits_read_back", "Commits whose outcome had to be read back", &self.commits_read_back),
            ("bucket_reads", "Reads of the bucket", &self.bucket_reads),
            ("bucket_writes", "Writes to the bucket", &self.bucket_writes),
            ("leases_taken_over", "Sessions taken from a worker that fell silent", &self.leases_taken_over),
            ("leases_lost", "Sessions that this worker lost", &self.leases_lost),
            ("requests_forwarded", "Requests passed to a session's owner", &self.requests_forwarded),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("leases_held", "Sessions that this worker holds", self.leases_held.clone());
        registry
    }
}

/// Serves until the process ends, and returns where. It is not ready once `draining` has fired.
pub async fn start(
    address: SocketAddr,
    backend: Backend,
    draining: CancellationToken,
) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    tokio::spawn(Arc::new(Monitor { backend: Mutex::new(backend), draining }).serve(listener));
    Ok(address)
}

struct Monitor {
    /// One question at a time, so that whoever reaches this port cannot take the sessions' connections.
    backend: Mutex<Backend>,
    draining: CancellationToken,
}

impl Monitor {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut exchanges = VecDeque::<AbortOnDropHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(200)).await;
                continue;
            };
            exchanges.retain(|exchange| !exchange.is_finished());
            // The oldest gives way, so that connections which say nothing cannot fail a probe.
            if exchanges.len() == MAX_EXCHANGES {
                exchanges.pop_front();
            }
            let exchange = timeout(EXCHANGE_PATIENCE, self.clone().exchange(stream));
            exchanges.push_back(AbortOnDropHandle::new(tokio::spawn(exchange)));
        }
    }

    async fn exchange(self: Arc<Self>, stream: TcpStream) {
        let monitor = &self;
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(match (request.method(), request.uri().path()) {
                (&Method::GET | &Method::HEAD, "/healthz") => plain(StatusCode::OK, "alive"),
                (&Method::GET | &Method::HEAD, "/readyz") => monitor.readiness().await,
                (&Method::GET | &Method::HEAD, "/metrics") => monitor.metrics().await,
                _ => plain(StatusCode::NOT_FOUND, "GET /healthz, /readyz or /metrics"),
            })
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
        http.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    async fn readiness(&self) -> Response<Full<Bytes>> {
        if self.draining.is_cancelled() {
            return plain(StatusCode::SERVICE_UNAVAILABLE, "draining");
        }
        match timeout(BACKEND_PATIENCE, async { self.backend.lock().await.check().await }).await {
            Ok(Ok(())) => return plain(StatusCode::OK, "ready"),
            // The cause may name addresses, so it is for the log alone.
            Ok(Err(error)) => tracing::warn!("not ready: {error}"),
            Err(_) => {}
        }
        plain(StatusCode::SERVICE_UNAVAILABLE, "the database or the bucket does not answer")
    }

    async fn metrics(&self) -> Response<Full<Bytes>> {
        let mut registry = METRICS.registry();
        let counts = async {
            let backend = self.backend.lock().await;
            backend.with(|client| async move { client.query_one(FLEET_QUERY, &[]).await }).await
        };
        if let Ok(Ok(row)) = timeout(BACKEND_PATIENCE, counts).await {
            for (column, (name, help)) in FLEET_GAUGES.into_iter().enumerate() {
                if let Ok(count) = row.try_get::<_, i64>(column) {
                    registry.register(name, help, ConstGauge::new(count));
                }
            }
        }
        let mut text = String::new();
        match encode(&mut text, &registry) {
            Ok(()) => {
                respond(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text)
            }
            Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be written"),
        }
    }
}

fn respond(status: StatusCode, media_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn plain(status: StatusCode, text: &str) -> Response<Full<Bytes>> {
    respond(status, "text/plain; charset=utf-8", format!("{text}\n"))
}
