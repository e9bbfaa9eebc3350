//! Requests to the Host, as futures that borrow nothing.

use std::rc::Rc;

use rutter_protocol::{Address, Client, ClientError, Method};
use tokio::sync::Mutex;

/// A request that kills its Host every time must not do so for ever.
pub const MAX_HOST_RESTARTS: u32 = 3;

#[derive(Clone)]
pub struct Link {
    address: Address,
    client: Rc<Mutex<Option<Client>>>,
}

impl Link {
    pub fn new(address: Address) -> Self {
        Self { address, client: Rc::default() }
    }

    /// Another connection, for a request that nothing else should wait for.
    pub fn aside(&self) -> Self {
        Self::new(self.address.clone())
    }

    /// Requests are answered in the order made. Each is harmless to repeat, so one outlives its Host.
    pub async fn call<M: Method>(&self, request: &M) -> Result<M::Reply, ClientError> {
        self.call_on(&mut *self.client.lock().await, request).await
    }

    /// For a request that would act twice if it were repeated. A new connection is not one that has gone stale.
    pub async fn call_once<M: Method>(&self, request: &M) -> Result<M::Reply, ClientError> {
        let _in_order = self.client.lock().await;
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
        for _ in 0..=MAX_HOST_RESTARTS {
            let client = match &mut *slot {
                Some(client) => client,
                None => slot.insert(self.address.connect().await?),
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
