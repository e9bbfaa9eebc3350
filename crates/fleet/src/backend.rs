//! The database and the bucket, as one process reaches them.

use rutter_core::Env;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Query(#[from] tokio_postgres::Error),
}

impl From<Error> for rutter_protocol::RpcError {
    fn from(error: Error) -> Self {
        rutter_protocol::Code::STORAGE.because(error)
    }
}

/// Clones share the connections.
#[derive(Clone)]
pub struct Backend {}

impl Backend {
    /// From `RUTTER_DATABASE_URL`, `RUTTER_BUCKET` and the `AWS_` variables. It migrates the database.
    pub async fn connect(_env: &Env) -> Result<Self, Error> {
        todo!()
    }

    /// Runs `work` on a pooled connection, and again while the database cannot be reached, so it must bear repeating.
    pub async fn with<T, F>(&self, _work: impl Fn(deadpool_postgres::Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        todo!()
    }

    /// The payloads of a `NOTIFY` channel, from when this returns. `None`: some may have been missed, so look.
    pub async fn listen(&self, _channel: &str) -> futures_util::stream::BoxStream<'static, Option<String>> {
        todo!()
    }

    /// Whether both answer now.
    pub async fn check(&self) -> Result<(), Error> {
        todo!()
    }
}

/// Where a session's news goes. A commit notifies it with an empty payload.
pub fn channel(tenant: &str, session: &rutter_core::SessionId) -> String {
    format!("s_{:.32}", rutter_core::Digest::of(format!("{tenant}/{session}").as_bytes()))
}
