//! Git credentials in the control plane. They expire by the database's clock.

mod seal;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::SessionId;
use rutter_host::Grants;
use rutter_protocol::{Code, GitGrant, RpcError};
use rutter_sandbox::{Credential, Repository};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::seal::Seal;
use crate::backend::{Backend, Error};

const MAX_FOR_TENANT: i64 = 10_000;
const EXPIRY_PERIOD: Duration = Duration::from_mins(1);
const SHOWN: &str = "url, push, (extract(epoch FROM expires_at) * 1000)::bigint";
const LIVE: &str = "FROM git_grants WHERE tenant = $1 AND session = $2 AND expires_at > now()";

struct Stored {
    backend: Backend,
    tenant: String,
}

pub(crate) fn of(backend: Backend, tenant: &str) -> Arc<dyn Grants> {
    Arc::new(Stored { backend, tenant: tenant.into() })
}

/// Deletes the tokens that have expired, for ever. They are of no use from the moment that they do.
pub(crate) async fn expire(backend: Backend) {
    loop {
        let delete = "DELETE FROM git_grants WHERE expires_at <= now()";
        if let Err(error) = backend.query(delete, &[]).await {
            tracing::warn!("cannot delete the grants that have expired: {error}");
        }
        tokio::time::sleep(EXPIRY_PERIOD).await;
    }
}

impl Stored {
    /// `$1` is the tenant, and `$2` the session.
    async fn query(
        &self,
        sql: &str,
        session: &SessionId,
        more: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Error> {
        let whose: [&(dyn ToSql + Sync); 2] = [&self.tenant, &session.as_str()];
        self.backend.query(sql, &[&whose, more].concat()).await
    }

    /// A sealed token opens for nothing else.
    fn purpose(&self, session: &SessionId, url: &str) -> String {
        format!("{} {session} {url}", self.tenant)
    }
}

fn shown(row: &Row) -> Result<GitGrant, Error> {
    let expires_at = row.try_get::<_, i64>(2)?.cast_unsigned();
    Ok(GitGrant { url: row.try_get(0)?, push: row.try_get(1)?, expires_at })
}

#[async_trait]
impl Grants for Stored {
    async fn put(&self, session: &SessionId, lent: Credential, time: Duration) -> Result<GitGrant, RpcError> {
        let sql = format!(
            "INSERT INTO git_grants SELECT $1::text, $2, $3, $4, $5, $6, $7, now() + make_interval(secs => $8)
             WHERE (SELECT count(*) FROM git_grants WHERE tenant = $1) < {MAX_FOR_TENANT}
             ON CONFLICT (tenant, session, repository) DO UPDATE SET url = excluded.url, push = excluded.push,
                 user_name = excluded.user_name, token = excluded.token, expires_at = excluded.expires_at
             RETURNING {SHOWN}"
        );
        let Credential { repository, push, user, token } = &lent;
        let (name, url, seconds) = (repository.name(), repository.to_string(), time.as_secs_f64());
        let token = Seal::of(&self.backend).await?.close(token, &self.purpose(session, &url))?;
        let rows = self.query(&sql, session, &[&name, &url, push, user, &token, &seconds]).await?;
        let full = || Code::QUOTA.because(format!("a tenant can hold {MAX_FOR_TENANT} grants; revoke some"));
        Ok(shown(rows.first().ok_or_else(full)?)?)
    }

    async fn list(&self, session: &SessionId) -> Result<Vec<GitGrant>, RpcError> {
        let rows = self.query(&format!("SELECT {SHOWN} {LIVE} ORDER BY url"), session, &[]).await?;
        Ok(rows.iter().map(shown).collect::<Result<_, _>>()?)
    }

    async fn revoke(&self, session: &SessionId, repository: Option<&Repository>) -> Result<(), RpcError> {
        let sql = "DELETE FROM git_grants WHERE tenant = $1 AND session = $2 AND repository = coalesce($3, repository)";
        self.query(sql, session, &[&repository.map(Repository::name)]).await?;
        Ok(())
    }

    async fn credential(
        &self,
        session: &SessionId,
        wanted: &Repository,
    ) -> Result<Option<Credential>, RpcError> {
        let sql = format!("SELECT url, push, user_name, token {LIVE} AND repository = $3");
        let Some(row) = self.query(&sql, session, &[&wanted.name()]).await?.pop() else { return Ok(None) };
        let (url, seal) = (row.get(0), Seal::of(&self.backend).await?);
        // The key was replaced, which ends every grant.
        let Some(token) = seal.open(row.get(3), &self.purpose(session, url)) else { return Ok(None) };
        let (push, user) = (row.get(1), row.get(2));
        Ok(Repository::parse(url).ok().map(|repository| Credential { repository, push, user, token }))
    }
}
