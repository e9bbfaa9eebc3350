//! A connection to the Host that outlives the Host.

use rutter_core::{Seq, SessionId};
use rutter_protocol::{
    Client, ClientError, Code, MAX_HOST_RESTARTS, Method, Notification, StateRoot, Subscribe,
};

use crate::editor::refusal;

pub struct Link {
    root: StateRoot,
    client: Option<Client>,
    following: Option<SessionId>,
    /// The last event that was taken in. A new connection goes on from it.
    pub seen: Seq,
    /// How many Hosts have gone away since it was last set to 0.
    pub losses: u32,
}

impl Link {
    pub fn new(root: StateRoot) -> Self {
        Self { root, client: None, following: None, seen: 0, losses: 0 }
    }

    /// Another connection, which follows nothing.
    pub fn aside(&self) -> Self {
        Self::new(self.root.clone())
    }

    /// The request must be harmless to repeat.
    pub async fn call<M: Method>(&mut self, request: &M) -> Result<M::Reply, ClientError> {
        while self.losses <= MAX_HOST_RESTARTS {
            match self.call_once(request).await {
                Err(ClientError::Disconnected) => self.lose(),
                reply => return reply,
            }
        }
        let log = self.root.host_log();
        Err(refusal(Code::INTERNAL, format_args!("the Host keeps dying; see {}", log.display())))
    }

    async fn call_once<M: Method>(&mut self, request: &M) -> Result<M::Reply, ClientError> {
        if let Some(client) = &mut self.client {
            return client.call(request).await;
        }
        let mut client = Client::connect(&self.root).await?;
        if let Some(session) = self.following.clone() {
            client.call(&Subscribe { session, after: self.seen }).await?;
        }
        self.client.insert(client).call(request).await
    }

    pub async fn follow(&mut self, session: &SessionId) -> Result<(), ClientError> {
        if self.following.is_none() {
            self.call(&Subscribe { session: session.clone(), after: self.seen }).await?;
            self.following = Some(session.clone());
        }
        Ok(())
    }

    /// `None`: the Host has gone, and only a request starts another. Dropping the future loses nothing.
    pub async fn notification(&mut self) -> Option<Notification> {
        let notification = self.client.as_mut()?.notification().await.ok();
        if notification.is_none() {
            self.lose();
        }
        notification
    }

    pub fn is_connected(&self) -> bool {
        self.client.is_some()
    }

    pub fn disconnect(&mut self) {
        self.client = None;
    }

    fn lose(&mut self) {
        self.disconnect();
        self.losses += 1;
    }
}
