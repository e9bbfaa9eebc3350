//! A Host's life: take the lock, recover, listen, and leave in order.

use std::convert::Infallible;
use std::fs::{File, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rutter_protocol::{StateRoot, codec, is_same_user, private_file, private_folder};
use rutter_sandbox::Launcher;
use rutter_store::{SqliteStore, StoreError};
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Framed;

use crate::gc::Collector;
use crate::host::Host;
use crate::peer::Peer;
use crate::role::Role;
use crate::web::{Assets, Front, Listen, ListenError, Ports};
use crate::{connection, log_file};

/// After this, a turn that has not stopped is left to recovery.
const TURN_PATIENCE: Duration = Duration::from_secs(10);
const CLIENT_PATIENCE: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("a Host already owns this State Root; `rutter host stop` ends it")]
    Owned,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot use the State Root {}: {source}", .root.display())]
    Root { root: PathBuf, source: io::Error },
}

pub struct Options {
    /// The GUI's files.
    pub assets: Assets,
    /// Where remote clients connect.
    pub listen: Option<Listen>,
    /// It is never idle, and resumes interrupted turns.
    pub service: bool,
}

/// A Host that owns its State Root and listens, but answers nobody yet.
pub struct Server {
    host: Arc<Host>,
    store: Arc<SqliteStore>,
    listener: UnixListener,
    socket: PathBuf,
    signals: [Signal; 2],
    lock: File,
    front: Option<Front>,
    service: bool,
}

impl Server {
    pub async fn start(root: StateRoot, options: &Options) -> Result<Self, ServeError> {
        let failed = |source| ServeError::Root { root: root.path().to_owned(), source };
        let lock = root.create().and_then(|()| root.try_lock()).map_err(failed)?.ok_or(ServeError::Owned)?;
        let database = root.path().join("rutter.db");
        // SQLite gives its other files the mode of this one.
        log_file::install(root.host_log()).and_then(|()| private_file(&database)).map_err(failed)?;
        let store = Arc::new(SqliteStore::open(&database)?);
        let front = match &options.listen {
            Some(listen) => Some(Front::bind(listen).await?),
            None => None,
        };
        if let Some(front) = &front {
            Ports::remember_remote(&root, front.address.port()).map_err(failed)?;
        }
        let launcher = Launcher::this_binary().map_err(failed)?;
        let host = Arc::new(Host::new(
            root.clone(),
            store.clone(),
            Role::Alone(Collector::new(store.clone())),
            launcher,
            options.assets,
        ));
        host.recover_active().await?;

        let listen = || {
            private_folder(&host.scratch())?;
            let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
            // With the lock held, any socket that is there belongs to a dead Host.
            let socket = root.socket()?;
            std::fs::remove_file(&socket).ok();
            let listener = UnixListener::bind(&socket)?;
            std::fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
            Ok((signals, socket, listener))
        };
        let (signals, socket, listener) = listen().map_err(failed)?;
        tracing::info!("Host {} started as process {}", host.status().version, std::process::id());
        Ok(Self { host, store, listener, socket, signals, lock, front, service: options.service })
    }

    pub fn remote_address(&self) -> Option<SocketAddr> {
        self.front.as_ref().map(|front| front.address)
    }

    /// Serves until it is told to stop, or has had no client, turn or wake-up for `idle`.
    pub async fn serve(self, idle: Option<Duration>) {
        let Self {
            host,
            store,
            listener,
            socket,
            signals: [mut terminate, mut interrupt],
            lock,
            front,
            service,
        } = self;
        let _never_idle = service.then(|| host.in_use());
        if service {
            tokio::spawn(host.clone().resume_interrupted());
        }
        tokio::spawn(host.clone().keep_time());
        if let Some(front) = front {
            host.serve_remote(front);
        }
        let why = tokio::select! {
            never = accept(&host, &listener) => match never {},
            never = prune(host.scratch()) => match never {},
            () = idle_for(&host, idle) => "it was idle",
            () = host.stopping.cancelled() => "a client asked",
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        tracing::info!("stopping: {why}");
        drop(listener);
        std::fs::remove_file(socket).ok();

        host.stopping.cancel();
        host.turns.close();
        let wind_down = async {
            host.turns.wait().await;
            host.stop_jobs().await;
            host.mcp.shutdown().await;
        };
        timeout(TURN_PATIENCE, wind_down).await.ok();
        host.closing.cancel();
        host.connections.close();
        timeout(CLIENT_PATIENCE, host.connections.wait()).await.ok();
        if let Err(error) = store.checkpoint().await {
            tracing::error!("{error}");
        }
        // A straggler may still write, so the lock is left for the process's end to release.
        std::mem::forget(lock);
    }
}

async fn accept(host: &Arc<Host>, listener: &UnixListener) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if is_same_user(&stream) => {
                let in_use = host.in_use();
                let (outgoing, incoming) = Framed::new(stream, codec()).split();
                let served = connection::serve(host.clone(), Peer::local(), incoming, outgoing);
                host.connections.spawn(async move {
                    served.await;
                    drop(in_use);
                });
            }
            Ok(_) => tracing::warn!("refused another user's connection"),
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn prune(scratch: PathBuf) -> Infallible {
    loop {
        sleep(PRUNE_EVERY).await;
        let scratch = scratch.clone();
        tokio::task::spawn_blocking(move || rutter_sandbox::prune(&scratch)).await.ok();
    }
}

async fn idle_for(host: &Host, idle: Option<Duration>) {
    let Some(idle) = idle else { return std::future::pending().await };
    let (mut users, mut no_alarms) = (host.users.subscribe(), host.alarms.none.subscribe());
    loop {
        no_alarms.wait_for(|none| *none).await.ok();
        users.wait_for(|users| *users == 0).await.ok();
        if timeout(idle, users.changed()).await.is_err() && *no_alarms.borrow() {
            return;
        }
    }
}
