//! One connection that listens on every channel that someone in this process follows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_postgres::{AsyncMessage, Client};
use tokio_util::task::AbortOnDropHandle;

use super::{Address, CONNECTING, Error, Pauses, within};

/// A follower that is further behind is told that it has missed some.
const BACKLOG: usize = 256;
/// A connection that has died in silence is found within about this time.
const PROBE: Duration = Duration::from_secs(15);

type Channels = Arc<Mutex<HashMap<String, broadcast::Sender<Option<String>>>>>;

enum Change {
    /// The sender is dropped once the server listens, or the connection is lost.
    Joined(String, oneshot::Sender<()>),
    Left(String),
}

#[derive(Clone)]
pub(super) struct Listener {
    channels: Channels,
    changes: mpsc::UnboundedSender<Change>,
}

struct Follower {
    // Dropped first, so that the count is right when `Left` arrives.
    payloads: broadcast::Receiver<Option<String>>,
    _leaving: Leaving,
}

struct Leaving(String, mpsc::UnboundedSender<Change>);

impl Drop for Leaving {
    fn drop(&mut self) {
        self.1.send(Change::Left(std::mem::take(&mut self.0))).ok();
    }
}

impl Listener {
    pub(super) fn start(address: Arc<Address>) -> Self {
        let (channels, (changes, queue)) = (Channels::default(), mpsc::unbounded_channel());
        tokio::spawn(keep_listening(address, channels.clone(), queue));
        Self { channels, changes }
    }

    pub(super) async fn listen(&self, channel: &str) -> BoxStream<'static, Option<String>> {
        let new = || broadcast::Sender::new(BACKLOG);
        let payloads = self.channels.lock().entry(channel.to_owned()).or_insert_with(new).subscribe();
        let follower = Follower { payloads, _leaving: Leaving(channel.to_owned(), self.changes.clone()) };
        let (done, listening) = oneshot::channel();
        self.changes.send(Change::Joined(channel.to_owned(), done)).ok();
        // If the database is away, the `None` that follows its return covers the gap.
        tokio::time::timeout(CONNECTING, listening).await.ok();
        let payloads = stream::unfold(follower, |mut follower| async move {
            match follower.payloads.recv().await {
                Err(broadcast::error::RecvError::Closed) => None,
                payload => Some((payload.ok().flatten(), follower)),
            }
        });
        payloads.boxed()
    }
}

/// Connects at the first need, and ends with the last `Listener` and follower.
async fn keep_listening(
    address: Arc<Address>,
    channels: Channels,
    mut queue: mpsc::UnboundedReceiver<Change>,
) {
    let mut first = queue.recv().await;
    let (mut pauses, mut interrupted) = (Pauses::new(), false);
    while !queue.is_closed() {
        let Err(error) = async {
            let (client, reading) = connect(&address, channels.clone()).await?;
            let all: String = channels.lock().keys().map(|channel| statement("LISTEN", channel)).collect();
            within(CONNECTING, client.batch_execute(&all)).await?;
            if interrupted {
                channels.lock().values().for_each(|followers| drop(followers.send(None)));
            }
            (first, pauses) = (None, Pauses::new());
            serve(&client, reading, &channels, &mut queue).await
        }
        .await
        else {
            return;
        };
        tracing::debug!("listening again: {error}");
        interrupted = true;
        pauses.wait().await;
    }
}

async fn connect(address: &Address, channels: Channels) -> Result<(Client, AbortOnDropHandle<()>), Error> {
    let (client, mut connection) = within(CONNECTING, address.config.connect(address.tls.clone())).await?;
    let reading = tokio::spawn(async move {
        while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(note) = message
                && let Some(followers) = channels.lock().get(note.channel())
            {
                followers.send(Some(note.payload().to_owned())).ok();
            }
        }
    });
    Ok((client, AbortOnDropHandle::new(reading)))
}

async fn serve(
    client: &Client,
    mut reading: AbortOnDropHandle<()>,
    channels: &Channels,
    queue: &mut mpsc::UnboundedReceiver<Change>,
) -> Result<(), Error> {
    loop {
        let mut changes = Vec::new();
        tokio::select! {
            count = queue.recv_many(&mut changes, BACKLOG) => if count == 0 { return Ok(()) },
            _ = &mut reading => return Err(Error::Silent),
            () = tokio::time::sleep(PROBE) => {}
        }
        let (mut statements, mut waiting) = (String::new(), Vec::new());
        for change in changes {
            match change {
                Change::Joined(channel, done) => {
                    statements += &statement("LISTEN", &channel);
                    waiting.push(done);
                }
                Change::Left(channel) => {
                    let mut channels = channels.lock();
                    if channels.get(&channel).is_none_or(|followers| followers.receiver_count() == 0) {
                        channels.remove(&channel);
                        statements += &statement("UNLISTEN", &channel);
                    }
                }
            }
        }
        within(CONNECTING, client.batch_execute(&statements)).await?;
    }
}

fn statement(verb: &str, channel: &str) -> String {
    format!("{verb} \"{}\";", channel.replace('"', "\"\""))
}
