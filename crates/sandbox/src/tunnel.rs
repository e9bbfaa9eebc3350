//! Connections carried over the pipe between a Host and a guest. Both ends run this code.
//!
//! A sender needs credit for each packet, so a slow connection holds a bounded amount of memory and never
//! blocks the pipe.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

/// How many tunnels one end has opened at a time. More connections wait their turn.
pub const MAX_TUNNELS: usize = 128;
const PACKET_BYTES: usize = 64 << 10;
/// The packets of one tunnel that may be on their way in one direction.
const WINDOW: usize = 8;

/// Even if the guest opened it, odd if the Host did.
pub type TunnelId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Packet {
    /// To a server of the session, or with `None` to the Host's proxy.
    Open(Option<SocketAddr>),
    /// Empty at the end of the stream.
    Data(Bytes),
    /// One `Data` has been passed on.
    Credit,
    Close,
}

pub struct Tunnels {
    send: Box<dyn Fn(TunnelId, Packet) + Send + Sync>,
    open: Mutex<HashMap<TunnelId, Inlet>>,
    next_id: AtomicU64,
    slots: Arc<Semaphore>,
}

/// Where a tunnel's packets arrive. Dropping it tells the tunnel that the other end has closed.
struct Inlet {
    data: mpsc::Sender<Bytes>,
    credit: Arc<Semaphore>,
    _closed: tokio_util::sync::DropGuard,
}

/// One end of a tunnel. Dropping it closes both.
pub struct Tunnel {
    tunnels: Arc<Tunnels>,
    id: TunnelId,
    data: mpsc::Receiver<Bytes>,
    credit: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Tunnels {
    pub fn new(first_id: TunnelId, send: impl Fn(TunnelId, Packet) + Send + Sync + 'static) -> Arc<Self> {
        let slots = Arc::new(Semaphore::new(MAX_TUNNELS));
        Arc::new(Self { send: Box::new(send), open: Mutex::default(), next_id: first_id.into(), slots })
    }

    /// Takes a packet without blocking. Returns a tunnel that the other end has opened, and where it leads.
    pub fn receive(self: &Arc<Self>, id: TunnelId, packet: Packet) -> Option<(Tunnel, Option<SocketAddr>)> {
        if let Packet::Open(target) = packet {
            return Some((self.add(id), target));
        }
        let mut open = self.open.lock();
        let inlet = open.get(&id)?;
        // A guest is not trusted to keep to the rules.
        let stays_open = match packet {
            Packet::Data(bytes) => {
                bytes.len() <= PACKET_BYTES
                    && !matches!(inlet.data.try_send(bytes), Err(mpsc::error::TrySendError::Full(_)))
            }
            Packet::Credit if inlet.credit.available_permits() < WINDOW => {
                inlet.credit.add_permits(1);
                true
            }
            _ => false,
        };
        if !stays_open {
            open.remove(&id);
        }
        None
    }

    /// Carries each connection that `listener` gets to `target` at the other end. It never returns.
    pub async fn forward(self: Arc<Self>, listener: TcpListener, target: Option<SocketAddr>) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let slot = self.slots.clone().acquire_owned().await;
            let _ = stream.set_nodelay(true);
            let tunnel = self.open(target);
            tokio::spawn(async move {
                tunnel.carry(stream).await;
                drop(slot);
            });
        }
    }

    pub fn open(self: &Arc<Self>, target: Option<SocketAddr>) -> Tunnel {
        let tunnel = self.add(self.next_id.fetch_add(2, Ordering::Relaxed));
        (self.send)(tunnel.id, Packet::Open(target));
        tunnel
    }

    pub fn close_all(&self) {
        self.open.lock().clear();
    }

    fn add(self: &Arc<Self>, id: TunnelId) -> Tunnel {
        let (sender, data) = mpsc::channel(WINDOW);
        let (credit, closed) = (Arc::new(Semaphore::new(WINDOW)), CancellationToken::new());
        let inlet = Inlet { data: sender, credit: credit.clone(), _closed: closed.clone().drop_guard() };
        self.open.lock().insert(id, inlet);
        Tunnel { tunnels: self.clone(), id, data, credit, closed }
    }
}

impl Tunnel {
    /// Each direction ends by itself, so a reply still arrives after a write has failed.
    pub async fn carry(mut self, stream: impl AsyncRead + AsyncWrite) {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let send = |packet| (self.tunnels.send)(self.id, packet);
        let outwards = async {
            while let Ok(credit) = self.credit.acquire().await {
                credit.forget();
                let mut bytes = BytesMut::with_capacity(PACKET_BYTES);
                let count = (&mut reader).take(PACKET_BYTES as u64).read_buf(&mut bytes).await.unwrap_or(0);
                send(Packet::Data(bytes.freeze()));
                if count == 0 {
                    return;
                }
            }
        };
        let inwards = async {
            while let Some(bytes) = self.data.recv().await.filter(|bytes| !bytes.is_empty()) {
                if writer.write_all(&bytes).await.is_err() {
                    break;
                }
                send(Packet::Credit);
            }
            let _ = writer.shutdown().await;
        };
        tokio::join!(self.closed.run_until_cancelled(outwards), inwards);
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.tunnels.open.lock().remove(&self.id);
        (self.tunnels.send)(self.id, Packet::Close);
    }
}

#[cfg(test)]
mod tests;
