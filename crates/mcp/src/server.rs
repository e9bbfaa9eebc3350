//! A server's life: started in the background, restarted on use, and stopped when idle.

use std::fmt::Display;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rutter_config::{McpServer, Transport};
use rutter_core::Env;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::listing::{Action, alias, gather};
use crate::oauth::login_age;
use crate::{Listing, McpError, Offer, Person};

/// A first start may have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const RELIST_PAUSE: Duration = Duration::from_millis(200);

type Start = Shared<BoxFuture<'static, Result<Arc<Link>, McpError>>>;

pub struct Server {
    pub config: McpServer,
    pub(crate) directory: PathBuf,
    pub(crate) env: Env,
    /// In the State Root, for listings and logins.
    pub(crate) folder: PathBuf,
    pub(crate) closing: CancellationToken,
    cache: PathBuf,
    listing: Mutex<Arc<Listing>>,
    life: Mutex<Life>,
}

struct Life {
    start: Option<Start>,
    /// When the last start began, or failed.
    since: Instant,
    /// Starts that failed in a row.
    failures: u32,
    used: Instant,
}

impl Server {
    pub(crate) fn new(config: McpServer, state_root: &Path, directory: PathBuf, env: Env) -> Self {
        let folder = state_root.join("mcp");
        let identity = json!([config.name, config.transport, directory.to_string_lossy()]).to_string();
        let cache = folder.join(format!("{}.listing", blake3::hash(identity.as_bytes())));
        let cached = fs::read(&cache).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let listing = Mutex::new(Arc::new(cached.unwrap_or_default()));
        let life = Mutex::new(Life { start: None, since: Instant::now(), failures: 0, used: Instant::now() });
        Self { config, directory, env, folder, closing: CancellationToken::new(), cache, listing, life }
    }

    /// What it last offered, perhaps to an earlier Host.
    pub fn listing(&self) -> Arc<Listing> {
        self.listing.lock().clone()
    }

    /// Why its last start failed, unless a login since may have mended that.
    pub fn failure(&self) -> Option<McpError> {
        let life = self.life.lock();
        let failure = life.start.as_ref()?.peek()?.as_ref().err()?;
        let Transport::Http(remote) = &self.config.transport else { return Some(failure.clone()) };
        let mended = login_age(&self.folder, remote).is_some_and(|age| age < life.since.elapsed());
        (!mended).then(|| failure.clone())
    }

    /// Starts it in the background, unless it runs or has failed too recently.
    pub fn wake(self: &Arc<Self>) {
        drop(self.start());
    }

    /// `None`: it is still starting, `patience` after it began to.
    pub async fn await_start(self: &Arc<Self>, patience: Duration) -> Option<Result<(), McpError>> {
        let start = self.start();
        let deadline = self.life.lock().since + patience;
        timeout_at(deadline, start).await.ok().map(|started| started.map(drop))
    }

    /// Calls a tool by its own name or its alias, and gives the result as the server sent it.
    pub async fn call(
        self: &Arc<Self>,
        tool: &str,
        arguments: Value,
        person: &dyn Person,
    ) -> Result<Value, McpError> {
        self.link().await?;
        let offer = self.offer(tool).or_else(|_| self.offer(&alias(&self.config.name, tool)))?;
        offer.check(&arguments)?;
        self.perform(&offer, arguments, person, &self.closing).await
    }

    pub(crate) fn offer(&self, name: &str) -> Result<Arc<Offer>, McpError> {
        let offer = self.listing().tools.iter().find(|offer| offer.spec.name == name).cloned();
        offer.ok_or_else(|| McpError::Refused {
            server: self.config.name.clone(),
            cause: format!("it has no tool {name}"),
        })
    }

    pub(crate) async fn perform(
        self: &Arc<Self>,
        offer: &Offer,
        arguments: Value,
        person: &dyn Person,
        cancel: &CancellationToken,
    ) -> Result<Value, McpError> {
        let link = cancel.run_until_cancelled(self.link()).await.ok_or(McpError::Cancelled)??;
        match &offer.action {
            Action::Call(name) => {
                link.request("tools/call", json!({"name": name, "arguments": arguments}), person, cancel)
                    .await
            }
            Action::ReadResource => {
                let read =
                    link.request("resources/read", json!({"uri": arguments["uri"]}), person, cancel).await?;
                Ok(json!({"content": read["contents"]}))
            }
            Action::ListResources => {
                let resources = gather(&link, "resources/list", "resources", cancel).await?;
                let templates = gather(&link, "resources/templates/list", "resourceTemplates", cancel).await;
                Ok(
                    json!({"structuredContent": {"resources": resources, "templates": templates.unwrap_or_default()}}),
                )
            }
        }
    }

    pub(crate) async fn link(self: &Arc<Self>) -> Result<Arc<Link>, McpError> {
        self.start().await
    }

    pub(crate) fn unavailable(&self, cause: impl Display) -> McpError {
        McpError::Unavailable {
            server: self.config.name.clone(),
            cause: self.config.mask(&cause.to_string()),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.life.lock().used.elapsed() >= IDLE_TIMEOUT
    }

    pub(crate) async fn close(&self) {
        self.closing.cancel();
        let start = self.life.lock().start.take();
        if let Some(start) = start
            && let Ok(link) = start.await
        {
            link.close().await;
        }
    }

    fn start(self: &Arc<Self>) -> Start {
        let mut life = self.life.lock();
        life.used = Instant::now();
        let backoff = MAX_BACKOFF.min(Duration::from_millis(500) * 2u32.saturating_pow(life.failures));
        let current = life.start.clone().filter(|start| match start.peek() {
            None => true,
            Some(Ok(link)) => link.is_open(),
            Some(Err(McpError::Login { .. })) => false,
            Some(Err(_)) => life.since.elapsed() < backoff,
        });
        current.unwrap_or_else(|| {
            let start = self.clone().connect().boxed().shared();
            tokio::spawn(start.clone().map(drop));
            (life.start, life.since) = (Some(start.clone()), Instant::now());
            start
        })
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Link>, McpError> {
        let connecting = timeout(START_TIMEOUT, async {
            let link = Link::open(&self).await?;
            self.relist(&link).await?;
            Ok(link)
        });
        let connected = match self.closing.run_until_cancelled(connecting).await {
            Some(Ok(connected)) => connected,
            Some(Err(_)) => {
                Err(self.unavailable(format!("it did not start in {} s", START_TIMEOUT.as_secs())))
            }
            None => Err(self.unavailable("Rutter is stopping")),
        };
        let mut life = self.life.lock();
        match &connected {
            Ok(link) => {
                life.failures = 0;
                tokio::spawn(self.clone().tend(link.clone()));
            }
            Err(_) => (life.failures, life.since) = (life.failures.saturating_add(1), Instant::now()),
        }
        connected
    }

    async fn relist(&self, link: &Link) -> Result<(), McpError> {
        let listing =
            Arc::new(Listing::fetch(&self.config.name, link).await.map_err(|error| match error {
                McpError::Unknown { cause, .. } => self.unavailable(format!("it {cause}")),
                other => other,
            })?);
        if std::mem::replace(&mut *self.listing.lock(), listing.clone()) != listing {
            // Without the cache, the next Host only has to wait for the server.
            let cache = self.cache.clone();
            let _ = tokio::task::spawn_blocking(move || save(&cache, &listing)).await;
        }
        Ok(())
    }

    async fn tend(self: Arc<Self>, link: Arc<Link>) {
        // This task and `Life` hold it. Any other holder is in a request.
        const KEEPERS: usize = 2;
        while link.is_open() && !(self.is_idle() && Arc::strong_count(&link) <= KEEPERS) {
            tokio::select! {
                () = link.service.service().lists_changed.notified() => {
                    // The old list is better than none.
                    let _ = self.relist(&link).await;
                    sleep(RELIST_PAUSE).await;
                }
                () = link.stop.cancelled() => {}
                () = sleep(IDLE_TIMEOUT / 10) => {}
            }
        }
        link.stop.cancel();
    }
}

/// Replaces an owner-only file, all at once.
pub(crate) fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
