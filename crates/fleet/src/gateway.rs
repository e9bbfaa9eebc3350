//! What a gateway needs of the database: whose a token is, and each tenant's store.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rutter_core::Digest;
use rutter_host::{Assets, Fleet, Gateway, Listen, ServeError, Tenants};
use rutter_protocol::{Access, RpcError, StateRoot};
use rutter_store::Store;

use crate::backend::Backend;
use crate::store::{FleetStore, Rights};
use crate::tenants::{self, REVOCATIONS};

pub async fn start(
    backend: Backend,
    root: &StateRoot,
    listen: &Listen,
    assets: Assets,
) -> Result<Gateway, ServeError> {
    tokio::spawn(crate::grants::expire(backend.clone()));
    Gateway::start(root, Arc::new(backend), listen, assets).await
}

#[async_trait]
impl Tenants for Backend {
    async fn holders(&self, tokens: &[Digest]) -> Result<Vec<(Digest, String, Access)>, RpcError> {
        let digests: Vec<_> = tokens.iter().map(|digest| digest.0.as_slice()).collect();
        let sql = "SELECT digest, tenant, access FROM tokens WHERE digest = ANY($1)";
        let rows = self.query(sql, &[&digests]).await?;
        let holder = |row: &tokio_postgres::Row| {
            let digest = Digest(row.get::<_, &[u8]>(0).try_into().ok()?);
            Some((digest, row.get(1), tenants::access_named(row.get(2))))
        };
        Ok(rows.iter().filter_map(holder).collect())
    }

    async fn revocations(&self) -> BoxStream<'static, ()> {
        self.listen(REVOCATIONS).await.map(drop).boxed()
    }

    async fn exists(&self, tenant: &str) -> Result<bool, RpcError> {
        Ok(tenants::exists(self, tenant).await?)
    }

    fn open(&self, tenant: &str) -> (Arc<dyn Store>, Arc<dyn Fleet>) {
        let store = FleetStore::new(self.clone(), tenant, Rights::Reader).as_store();
        (store, crate::remote::fleet(self.clone(), tenant))
    }
}
