//! A fleet's front: one listener, and behind it a Host for each tenant that is in use. It keeps only caches.

mod purse;
mod registry;
mod relay;
mod replays;
mod routes;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rutter_core::Digest;
use rutter_protocol::{Access, RpcError, StateRoot, private_file, private_folder};
use rutter_sandbox::Launcher;
use rutter_store::Store;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use self::purse::Purse;
pub(crate) use self::registry::Registry;
pub(crate) use self::relay::Relay;
use self::relay::Relays;
use self::replays::Replays;
use crate::host::Host;
use crate::role::Role;
pub use crate::web::new_token;
use crate::web::{Assets, Audience, Front, Listen, Lobby, Site};
use crate::{Fleet, ServeError};

const MAX_SOCKETS: usize = 16_384;
const MAX_EXCHANGES: usize = 1024;
const MAX_SOCKETS_A_TENANT: usize = 1024;
const MAX_MESSAGE_BYTES_A_TENANT: usize = 512 << 20;
const MAX_READS_A_TENANT: usize = 8;
/// For the requests that are under way when it is told to stop.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Who may use a fleet.
#[async_trait]
pub trait Tenants: Send + Sync {
    /// The tenant and the access of each of these tokens that stands.
    async fn holders(&self, tokens: &[Digest]) -> Result<Vec<(Digest, String, Access)>, RpcError>;

    /// Yields whenever a token may have been revoked.
    async fn revocations(&self) -> BoxStream<'static, ()>;

    async fn exists(&self, tenant: &str) -> Result<bool, RpcError>;

    /// They reach nothing of any other tenant.
    fn open(&self, tenant: &str) -> (Arc<dyn Store>, Arc<dyn Fleet>);
}

/// What a gateway holds for one tenant. Each has its own limits, so that none uses up another's.
pub(crate) struct Reception {
    pub(crate) fleet: Arc<dyn Fleet>,
    pub(crate) replays: Replays,
    relays: Relays,
    sockets: Arc<Semaphore>,
    message_bytes: Arc<Semaphore>,
    reads: Semaphore,
}

impl Reception {
    fn new(fleet: Arc<dyn Fleet>) -> Self {
        Self {
            fleet,
            replays: Replays::default(),
            relays: Relays::default(),
            sockets: Arc::new(Semaphore::new(MAX_SOCKETS_A_TENANT)),
            message_bytes: Arc::new(Semaphore::new(MAX_MESSAGE_BYTES_A_TENANT)),
            reads: Semaphore::new(MAX_READS_A_TENANT),
        }
    }
}

impl Host {
    pub(crate) fn reception(&self) -> Option<&Reception> {
        if let Role::Gateway(reception) = &self.role { Some(reception) } else { None }
    }
}

/// It listens, but answers nobody yet.
pub struct Gateway {
    front: Front,
    registry: Arc<Registry>,
    assets: Assets,
    scratch: PathBuf,
    _lock: File,
}

impl Gateway {
    pub async fn start(
        root: &StateRoot,
        tenants: Arc<dyn Tenants>,
        listen: &Listen,
        assets: Assets,
    ) -> Result<Self, ServeError> {
        let failed = |source| ServeError::Root { root: root.path().to_owned(), source };
        let (scratch, lock) = vacant_folder(&root.path().join("gateways")).map_err(failed)?;
        let launcher = Launcher::this_binary().map_err(failed)?;
        let mut front = Front::bind(listen).await?;
        front.max_exchanges = MAX_EXCHANGES;
        let registry = Arc::new(Registry::new(tenants, scratch.clone(), launcher));
        Ok(Self { front, registry, assets, scratch, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.front.address
    }

    /// Once `stopping` fires it takes no new connection, and closes each as its request is answered.
    pub async fn serve(self, stopping: CancellationToken) {
        let Self { front, registry, assets, scratch, _lock } = self;
        let lobby = Arc::new(Lobby::new(assets, MAX_SOCKETS));
        let site = Arc::new(Site::new(lobby, Audience::Tenants(registry.clone())));
        tokio::select! {
            never = front.serve(site) => match never {},
            never = registry.keep_current() => match never {},
            () = stopping.cancelled() => {}
        }
        timeout(CLIENT_PATIENCE, registry.close()).await.ok();
        std::fs::remove_dir_all(scratch).ok();
    }
}

/// The first numbered folder that no live gateway has, emptied of what a dead one left.
fn vacant_folder(parent: &Path) -> io::Result<(PathBuf, File)> {
    private_folder(parent)?;
    let mut number = 0;
    loop {
        number += 1;
        let lock = private_file(&parent.join(format!("{number}.lock")))?;
        match lock.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => continue,
            locked => locked?,
        }
        let folder = parent.join(number.to_string());
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        return Ok((folder, lock));
    }
}
