//! A TCP relay on loopback, in front of one of the rig's servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rutter_fleet::backend::Backend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::fleet::rig::Rig;

#[derive(Default)]
pub struct Relay {
    /// The setting's value that leads through it.
    pub url: String,
    reads: AtomicUsize,
    /// The next commit does not reach the server.
    pub lose_commit: AtomicBool,
    /// The next commit's answer does not come back, and the relay goes down.
    pub lose_answer: AtomicBool,
    pub is_down: AtomicBool,
}

impl Relay {
    /// With a backend that reaches the server of this setting through it.
    pub async fn before(rig: &Rig, setting: &str) -> (Arc<Self>, Backend) {
        let url = &rig.settings[setting];
        let server = url.split(['/', '@']).find(|part| part.starts_with("127.0.0.1:")).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let mut env = rig.fleet_env();
        env.0.insert(setting.to_owned(), url.clone());
        let relay = Arc::new(Self { url, ..Self::default() });
        let shared = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if !shared.is_down.load(SeqCst) {
                    tokio::spawn(shared.clone().pass(client, TcpStream::connect(&server).await.unwrap()));
                }
            }
        });
        (relay, Backend::connect(&env).await.unwrap())
    }

    /// HTTP GETs since the last call.
    pub fn take_reads(&self) -> usize {
        self.reads.swap(0, SeqCst)
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, mut server: TcpStream) -> Option<()> {
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                read = client.read(&mut up) => {
                    let sent = &up[..read.ok().filter(|count| *count > 0 && !self.is_down.load(SeqCst))?];
                    self.reads.fetch_add(sent.starts_with(b"GET ").into(), SeqCst);
                    let is_commit = String::from_utf8_lossy(sent).contains("\"segments/");
                    if is_commit && self.lose_commit.swap(false, SeqCst) {
                        return None;
                    }
                    server.write_all(sent).await.ok()?;
                    if is_commit && self.lose_answer.swap(false, SeqCst) {
                        self.is_down.store(true, SeqCst);
                        return server.read(&mut down).await.ok().map(drop);
                    }
                }
                read = server.read(&mut down) => {
                    client.write_all(&down[..read.ok().filter(|count| *count > 0)?]).await.ok()?;
                }
            }
        }
    }
}
