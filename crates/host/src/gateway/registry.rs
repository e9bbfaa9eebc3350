//! The tenants and the tokens that are in use at a gateway.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rutter_core::Digest;
use rutter_protocol::{Code, RpcError, StateRoot};
use rutter_sandbox::Launcher;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Purse, Reception, Tenants};
use crate::host::Host;
use crate::peer::Peer;
use crate::role::Role;
use crate::web::Pass;

/// A revocation is notified. This is for one that was made by hand, or whose check failed.
const RECHECK_EVERY: Duration = Duration::from_secs(30);
/// How long the caches of a tenant outlast its last connection.
const LINGER: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Registry {
    tenants: Arc<dyn Tenants>,
    scratch: PathBuf,
    launcher: Launcher,
    /// With when each was last in use.
    hosts: Mutex<HashMap<String, (Arc<Host>, Instant)>>,
    /// Each fires when its token is revoked.
    tokens: Mutex<HashMap<Digest, Weak<CancellationToken>>>,
}

impl Registry {
    pub(super) fn new(tenants: Arc<dyn Tenants>, scratch: PathBuf, launcher: Launcher) -> Self {
        Self { tenants, scratch, launcher, hosts: Mutex::default(), tokens: Mutex::default() }
    }

    pub(crate) async fn pass(&self, token: &str) -> Result<Option<Pass>, RpcError> {
        let digest = Digest::of(token.as_bytes());
        // Noted before it is looked up, so that no revocation falls between the two.
        let revoked = self.note(digest);
        let Some((_, tenant, access)) = self.tenants.holders(&[digest]).await?.pop() else { return Ok(None) };
        let host = self.host(&tenant)?;
        Ok(host.reception().map(|reception| Pass {
            peer: Peer { access, dismissed: revoked.child_token() },
            seats: reception.sockets.clone(),
            purse: Some(Arc::new(Purse::new(reception.message_bytes.clone()))),
            host: host.clone(),
            _revoked: revoked,
        }))
    }

    /// For a request that has no token.
    pub(crate) async fn find(&self, tenant: &str) -> Result<Option<Arc<Host>>, RpcError> {
        self.tenants.exists(tenant).await?.then(|| self.host(tenant)).transpose()
    }

    fn note(&self, digest: Digest) -> Arc<CancellationToken> {
        let mut tokens = self.tokens.lock();
        if tokens.len() == tokens.capacity() {
            tokens.retain(|_, revoked| revoked.strong_count() > 0);
        }
        let revoked = tokens.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        tokens.insert(digest, Arc::downgrade(&revoked));
        revoked
    }

    /// Its State Root is a scratch folder of its own, with no configuration and no key in it.
    fn host(&self, tenant: &str) -> Result<Arc<Host>, RpcError> {
        let mut hosts = self.hosts.lock();
        if let Some((host, used)) = hosts.get_mut(tenant) {
            *used = Instant::now();
            return Ok(host.clone());
        }
        let folder = self.scratch.join(Digest::of(tenant.as_bytes()).to_string());
        let root = StateRoot::locate(&[("RUTTER_HOME", folder.to_string_lossy())].into_iter().collect())
            .and_then(|root| root.create().map(|()| root))
            .map_err(|error| Code::STORAGE.because(format!("cannot make a scratch folder: {error}")))?;
        let (store, fleet) = self.tenants.open(tenant);
        let role = Role::Gateway(Reception::new(fleet));
        let host = Arc::new(Host::new(root, store, role, self.launcher.clone(), &[]));
        hosts.insert(tenant.to_owned(), (host.clone(), Instant::now()));
        Ok(host)
    }

    pub(super) async fn keep_current(&self) -> Infallible {
        let mut revocations = self.tenants.revocations().await.chain(futures_util::stream::pending());
        loop {
            if let Err(error) = self.dismiss_revoked().await {
                tracing::warn!("cannot check for revoked tokens: {error}");
            }
            block_in_place(|| self.forget_idle());
            timeout(RECHECK_EVERY, revocations.next()).await.ok();
        }
    }

    async fn dismiss_revoked(&self) -> Result<(), RpcError> {
        let upgrade = |(digest, revoked): (&Digest, &Weak<_>)| Some((*digest, revoked.upgrade()?));
        let (digests, signals): (Vec<_>, Vec<Arc<CancellationToken>>) =
            self.tokens.lock().iter().filter_map(upgrade).unzip();
        let holders = self.tenants.holders(&digests).await?;
        let standing: HashSet<_> = holders.into_iter().map(|(digest, ..)| digest).collect();
        for (digest, revoked) in digests.iter().zip(signals) {
            if !standing.contains(digest) {
                revoked.cancel();
            }
        }
        Ok(())
    }

    fn forget_idle(&self) {
        self.hosts.lock().retain(|_, (host, used)| {
            if Arc::strong_count(host) > 1 {
                *used = Instant::now();
            }
            let is_idle = used.elapsed() > LINGER;
            if is_idle {
                std::fs::remove_dir_all(host.root.path()).ok();
            }
            !is_idle
        });
    }

    pub(super) async fn close(&self) {
        let hosts: Vec<_> = self.hosts.lock().values().map(|(host, _)| host.clone()).collect();
        for host in &hosts {
            host.closing.cancel();
            host.connections.close();
        }
        join_all(hosts.iter().map(|host| host.connections.wait())).await;
    }
}
