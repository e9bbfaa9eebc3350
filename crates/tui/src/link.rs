//! Requests to the Host, as futures that borrow nothing.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rutter_protocol::{Address, Client, ClientError, MAX_HOST_RESTARTS, Method};
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Link {
    address: Address,
    client: Rc<Mutex<Option<Client>>>,
    /// When each unanswered request was made, on this link or one aside of it.
    asked: Rc<RefCell<Vec<Weak<Instant>>>>,
}

impl Link {
    pub fn new(address: Address) -> Self {
        Self { address, client: Rc::default(), asked: Rc::default() }
    }

    /// Another connection, for a request that nothing else should wait for.
    pub fn aside(&self) -> Self {
        Self { client: Rc::default(), ..self.clone() }
    }

    /// How long the oldest unanswered request has waited.
    pub fn longest_wait(&self) -> Option<Duration> {
        self.asked.borrow().iter().find_map(Weak::upgrade).map(|since| since.elapsed())
    }

    fn note_request(&self) -> Rc<Instant> {
        let (since, mut asked) = (Rc::new(Instant::now()), self.asked.borrow_mut());
        asked.retain(|since| since.strong_count() > 0);
        asked.push(Rc::downgrade(&since));
        since
    }

    /// Requests are answered in the order made. Each is harmless to repeat, so one outlives its Host.
    pub async fn call<M: Method>(&self, request: &M) -> Result<M::Reply, ClientError> {
        self.call_on(&mut *self.client.lock().await, request).await
    }

    /// For a request that would act twice if it were repeated. A new connection is not one that has gone stale.
    pub async fn call_once<M: Method>(&self, request: &M) -> Result<M::Reply, ClientError> {
        let (_in_order, _asked) = (self.client.lock().await, self.note_request());
        self.address.connect().await?.call(request).await
    }

    /// Makes `request` if `check` is not refused, and lets no other request come between them.
    pub async fn call_after<M: Method>(
        &self,
        check: &impl Method,
        request: &M,
    ) -> Result<M::Reply, ClientError> {
        let mut slot = self.client.lock().await;
        self.call_on(&mut slot, check).await?;
        self.call_on(&mut slot, request).await
    }

    async fn call_on<M: Method>(
        &self,
        slot: &mut Option<Client>,
        request: &M,
    ) -> Result<M::Reply, ClientError> {
        let _asked = self.note_request();
        for attempt in 0..=MAX_HOST_RESTARTS {
            let client = match &mut *slot {
                Some(client) => client,
                None if attempt == 0 => slot.insert(self.address.connect().await?),
                None => slot.insert(self.address.reconnect().await?),
            };
            match client.call(request).await {
                Err(ClientError::Disconnected) => *slot = None,
                reply => return reply,
            }
        }
        Err(ClientError::Disconnected)
    }

    pub async fn into_client(self) -> Option<Client> {
        self.client.lock().await.take()
    }
}
