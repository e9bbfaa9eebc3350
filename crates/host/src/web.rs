//! The Host over HTTP: the GUI on loopback, and the listener for remote clients.

mod failures;
mod front;
mod pages;
mod ports;
mod site;
mod tokens;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use rutter_protocol::{Code, RpcError, SIGN_IN_FILE, StateRoot};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

pub(crate) use self::front::{Front, Request, Response, Routes, plain};
pub use self::front::{Listen, ListenError, Tls};
pub use self::pages::Assets;

pub(crate) use self::ports::Ports;
pub(crate) use self::site::{Audience, Lobby, Pass, Site};
use self::tokens::Tokens;
pub use self::tokens::new_token;
use crate::host::Host;

const MAX_SOCKETS: usize = 256;

pub(crate) struct Web {
    pub(crate) tokens: Tokens,
    lobby: Arc<Lobby>,
    gui: Mutex<Option<Served>>,
}

struct Served {
    address: SocketAddr,
    site: Arc<Site>,
    accepting: JoinHandle<()>,
}

impl Web {
    pub(crate) fn new(root: &StateRoot, assets: Assets) -> Self {
        Self {
            tokens: Tokens::new(root.path().join("tokens.json")),
            lobby: Arc::new(Lobby::new(assets, MAX_SOCKETS)),
            gui: Mutex::default(),
        }
    }
}

impl Host {
    pub(crate) fn serve_remote(self: &Arc<Self>, front: Front) {
        self.open_site(front, Audience::Remote(self.clone()));
    }

    pub(crate) async fn serve_gui(self: &Arc<Self>, folder: Option<PathBuf>) -> Result<String, RpcError> {
        self.web.lobby.pages.choose(folder)?;
        let mut gui = self.web.gui.lock().await;
        let address = match &*gui {
            Some(served) => served.address,
            None => gui.insert(self.open_site(self.gui_front().await?, Audience::Gui(self.clone()))).address,
        };
        Ok(format!("http://{address}/?token={}", self.web.tokens.issue_for_gui()?))
    }

    pub(crate) async fn stop_gui(&self) -> Result<bool, RpcError> {
        let mut gui = self.web.gui.lock().await;
        self.web.tokens.revoke_gui()?;
        self.forget_sign_in_file();
        let Some(Served { site, accepting, .. }) = gui.take() else { return Ok(false) };
        site.closed.cancel();
        accepting.await.ok();
        Ok(true)
    }

    /// On the port that it had before, so that open pages find it again.
    async fn gui_front(&self) -> Result<Front, RpcError> {
        let on = |port| Listen { address: (Ipv4Addr::LOCALHOST, port).into(), names: Vec::new(), tls: None };
        if let Some(port) = Ports::load(&self.root).gui
            && let Ok(front) = Front::bind(&on(port)).await
        {
            return Ok(front);
        }
        // Whoever has that port now is being sent the tokens of those pages.
        self.web.tokens.revoke_gui()?;
        let front = Front::bind(&on(0)).await.map_err(|error| Code::INTERNAL.because(error))?;
        Ports::remember_gui(&self.root, front.address.port())
            .map_err(|error| Code::STORAGE.because(format!("cannot write to the State Root: {error}")))?;
        Ok(front)
    }

    /// The Host stays alive while the site is open.
    fn open_site(self: &Arc<Self>, front: Front, audience: Audience) -> Served {
        let (address, site) = (front.address, Arc::new(Site::new(self.web.lobby.clone(), audience)));
        let (host, routes, in_use) = (self.clone(), site.clone(), self.in_use());
        let accepting = tokio::spawn(async move {
            tokio::select! {
                never = front.serve(routes.clone()) => match never {},
                () = routes.closed.cancelled() => {}
                () = host.stopping.cancelled() => host.forget_sign_in_file(),
            }
            drop(in_use);
        });
        tracing::info!("listening on {address}");
        Served { address, site, accepting }
    }

    fn forget_sign_in_file(&self) {
        std::fs::remove_file(self.root.path().join(SIGN_IN_FILE)).ok();
    }
}
