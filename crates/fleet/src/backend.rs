//! The database and the bucket, as one process reaches them.

mod address;
mod bucket;
mod listen;
mod schema;

use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{Client, Manager, Pool, PoolError};
use futures_util::stream::BoxStream;
use rutter_core::Env;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::address::Address;
pub(crate) use self::bucket::Bucket;
use self::listen::Listener;

/// How long a service may be away before a call fails.
const PATIENCE: Duration = Duration::from_mins(2);
/// Longer than the server lets a statement run, so it ends only the wait for a server that is gone.
const ATTEMPT: Duration = Duration::from_secs(40);
const CONNECTING: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error("cannot use the database: {}", with_cause(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("the database does not answer; check RUTTER_DATABASE_URL and the server")]
    Silent,
    #[error("cannot use the bucket: {0}")]
    Bucket(#[from] object_store::Error),
    #[error("the database was set up by a newer Rutter; upgrade this one")]
    TooNew,
}

fn with_cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Error {
    /// What a tenant may hear. The detail can name addresses, objects and tables, so it goes only to the log.
    fn cause(&self) -> &'static str {
        tracing::warn!("{self}");
        match self {
            Self::Bucket(_) => "the fleet cannot use its bucket; try again later, or ask its operator",
            _ => "the fleet cannot use its database; try again later, or ask its operator",
        }
    }

    /// Whether a restart, a failover or another transaction may be the cause.
    fn may_pass(&self) -> bool {
        let Self::Query(error) = self else { return matches!(self, Self::Silent) };
        match error.code() {
            Some(state) => ["08", "25006", "25P03", "40", "53300", "55P03", "57P"]
                .iter()
                .any(|class| state.code().starts_with(class)),
            None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()),
        }
    }
}

impl From<Error> for rutter_protocol::RpcError {
    fn from(error: Error) -> Self {
        rutter_protocol::Code::STORAGE.because(error.cause())
    }
}

impl From<Error> for rutter_store::StoreError {
    fn from(error: Error) -> Self {
        Self::Backend(error.cause().to_owned())
    }
}

/// Clones share the connections.
#[derive(Clone)]
pub struct Backend {
    /// What the database was named when it was first used.
    id: Arc<str>,
    address: Arc<Address>,
    pool: Pool,
    listener: Listener,
    pub(crate) bucket: Bucket,
}

impl Backend {
    /// From `RUTTER_DATABASE_URL`, `RUTTER_BUCKET` and the `AWS_` variables. It migrates the database.
    /// A service that is away now is more likely a wrong setting than a restart, so it is not waited for.
    pub async fn connect(env: &Env) -> Result<Self, Error> {
        let (address, bucket) = (Arc::new(Address::from_env(env)?), Bucket::from_env(env)?);
        let id = schema::migrate(&mut address.connect().await?).await?;
        if bucket.owner().await?.is_none() {
            bucket.set_owner(&id).await?;
        }
        let pool = Pool::builder(Manager::new(address.config.clone(), address.tls.clone()))
            .max_size(CONNECTIONS)
            .build()
            .map_err(|error| Error::Setting(error.to_string()))?;
        // Whoever uses a backend must have a log, as only that has the detail of a failure.
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).try_init().ok();
        Ok(Self { id: id.into(), listener: Listener::start(address.clone()), address, pool, bucket })
    }

    /// Runs `work` on a pooled connection, and again while the database cannot be reached, so it must bear repeating.
    pub async fn with<T, F>(&self, work: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let mut pauses = Pauses::new();
        loop {
            let attempt = match self.client().await {
                Ok(client) => within(ATTEMPT, work(client)).await,
                Err(error) => Err(error),
            };
            match attempt {
                Err(error) if error.may_pass() && pauses.since.elapsed() < PATIENCE => {
                    tracing::debug!("trying again: {error}");
                    // The idle connections lead to the same server, and may hang as this one did.
                    self.pool.retain(|_, _| false);
                    pauses.wait().await;
                }
                done => return done,
            }
        }
    }

    /// One statement, as [`Self::with`] runs it.
    pub async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Error> {
        self.with(|client| async move { client.query(&client.prepare_cached(sql).await?, values).await })
            .await
    }

    /// The payloads of a `NOTIFY` channel, from when this returns. `None`: some may have been missed, so look.
    pub async fn listen(&self, channel: &str) -> BoxStream<'static, Option<String>> {
        self.listener.listen(channel).await
    }

    /// Whether both answer now.
    pub async fn check(&self) -> Result<(), Error> {
        let database = async { within(CONNECTING, self.client().await?.batch_execute("SELECT")).await };
        tokio::try_join!(database, self.bucket.owner()).map(drop)
    }

    /// Whether this is the database that knows the bucket's objects.
    pub(crate) async fn owns_bucket(&self) -> Result<bool, Error> {
        Ok(self.bucket.owner().await?.as_deref() == Some(&self.id))
    }

    pub(crate) async fn take_bucket(&self) -> Result<(), Error> {
        self.bucket.set_owner(&self.id).await
    }

    /// A connection outside the pool, for a lock that ends with it.
    pub(crate) async fn own_connection(&self) -> Result<tokio_postgres::Client, Error> {
        self.address.connect().await
    }

    async fn client(&self) -> Result<Client, Error> {
        match timeout(CONNECTING, self.pool.get()).await {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(PoolError::Backend(error))) => Err(error.into()),
            _ => Err(Error::Silent),
        }
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Error> {
    Ok(timeout(limit, call).await.map_err(|_| Error::Silent)??)
}

/// They grow to a second, and differ, so that processes do not all come back at once.
struct Pauses {
    since: Instant,
    millis: u64,
}

impl Pauses {
    fn new() -> Self {
        Self { since: Instant::now(), millis: 20 }
    }

    async fn wait(&mut self) {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(self.millis / 2..=self.millis))).await;
        self.millis = (self.millis * 2).min(1000);
    }
}

/// Where a session's news goes. A commit notifies it with an empty payload.
pub fn channel(tenant: &str, session: &rutter_core::SessionId) -> String {
    format!("s_{:.32}", rutter_core::Digest::of(format!("{tenant}/{session}").as_bytes()))
}
