//! Follows one session on a connection of its own.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use rutter_core::{Delta, Event, Seq, SessionId};
use rutter_protocol::{
    Address, Client, ClientError, GetHead, GetState, Notification, ReadEvents, State, Subscribe,
};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinHandle;

use crate::prompt::Need;

/// How much of its past a session shows when it is opened.
const LAST_EVENTS: Seq = 150;
const BACKLOG: usize = 4096;

pub enum News {
    /// So many events at the start are left out.
    Skipped(Seq),
    /// Logged before the feed began, so whatever deltas followed them were missed.
    Past(Vec<Arc<Event>>),
    Event(Arc<Event>),
    Delta(Delta),
    /// With what its tasks need a person for.
    State(Box<State>, Vec<Need>),
    Halted(String),
    /// The last news.
    Lost(ClientError),
}

pub enum Start {
    /// With the last events.
    Open,
    After {
        seen: Seq,
        may_start_host: bool,
    },
    /// On the connection that opened the session, which has missed no delta of its first run.
    Opened {
        client: Box<Client>,
        run: Seq,
    },
}

pub struct Feed {
    news: Receiver<News>,
    task: JoinHandle<()>,
}

impl Feed {
    pub fn new(address: Address, session: SessionId, start: Start) -> Self {
        let (sender, news) = channel(BACKLOG);
        let task = tokio::spawn(async move {
            let Err(error) = follow(&address, &session, start, &sender).await;
            sender.send(News::Lost(error)).await.ok();
        });
        Self { news, task }
    }

    pub async fn next(&mut self) -> News {
        self.news.recv().await.unwrap_or(News::Lost(ClientError::Disconnected))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A task whose state cannot be read still shows that it needs a person, and opening it gives the cause.
async fn needs_of_tasks(client: &mut Client, state: &State) -> Vec<Need> {
    let mut needs = Vec::new();
    for task in state.graph.running().filter(|task| task.needs_person) {
        if let Some(child) = &task.child
            && let Ok(state) = client.call(&GetState { session: child.clone() }).await
        {
            needs.extend(Need::all_in(&state, Some((task.spec.id.clone(), child.clone()))));
        }
    }
    needs
}

async fn follow(
    address: &Address,
    session: &SessionId,
    start: Start,
    sender: &Sender<News>,
) -> Result<Infallible, ClientError> {
    let tell = async |news| sender.send(news).await.map_err(|_| ClientError::Disconnected);
    let (mut client, seen, subscribed_from) = match start {
        Start::Opened { client, run } => (*client, Some(0), Some(run)),
        Start::Open => (address.connect().await?, None, None),
        Start::After { seen, may_start_host: true } => (address.reconnect().await?, Some(seen), None),
        Start::After { seen, .. } => {
            (address.existing().await?.ok_or(ClientError::Disconnected)?, Some(seen), None)
        }
    };
    let head = match subscribed_from {
        Some(run) => run.saturating_sub(1),
        None => {
            let head = client.call(&GetHead { session: session.clone() }).await?.seq;
            client.call(&Subscribe { session: session.clone(), after: head }).await?;
            head
        }
    };
    let first = seen.unwrap_or(head.saturating_sub(LAST_EVENTS));
    if seen.is_none() && first > 0 {
        tell(News::Skipped(first)).await?;
    }
    let mut next = Some(first);
    while let Some(after) = next.filter(|after| *after < head) {
        let mut page = client.call(&ReadEvents { session: session.clone(), after }).await?;
        page.events.retain(|event| event.seq <= head);
        tell(News::Past(page.events)).await?;
        next = page.after;
    }

    // Any client may change the session, so the Host is asked where it stands whenever events pause.
    let mut stale = true;
    loop {
        let notification = match client.notification().now_or_never() {
            Some(notification) => notification?,
            None if std::mem::take(&mut stale) => {
                match client.call(&GetState { session: session.clone() }).await {
                    Ok(state) => {
                        let needs = needs_of_tasks(&mut client, &state).await;
                        tell(News::State(Box::new(state), needs)).await?;
                    }
                    Err(ClientError::Refused(refusal)) => tell(News::Halted(refusal.message)).await?,
                    // Events that came before the connection broke are still to be read.
                    Err(ClientError::Disconnected) => {}
                    Err(error) => return Err(error),
                }
                continue;
            }
            None => client.notification().await?,
        };
        stale |= matches!(notification, Notification::Event { .. });
        tell(match notification {
            Notification::Event { event, .. } => News::Event(event),
            Notification::Delta { delta, .. } => News::Delta(delta),
            Notification::Halted { reason, .. } => News::Halted(reason),
        })
        .await?;
    }
}
