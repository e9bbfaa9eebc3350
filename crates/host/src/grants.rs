//! Git credentials on a fleet: a gateway takes them in, and a worker lends them to its proxy.

mod clone;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::SessionId;
use rutter_core::text::one_line;
use rutter_protocol::{Code, Frame, GitGrant, GrantGit, ListGrants, RevokeGit, RpcError};
use rutter_sandbox::{Credential, Lender, Loans, Repository, is_branch};

use crate::errors::About;
use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{Routed, route};

const MAX_TIME: Duration = Duration::from_hours(24);
const MAX_FOR_SESSION: usize = 32;
const MAX_BRANCHES: usize = 32;
const MAX_SECRET_BYTES: usize = 8 << 10;

/// One tenant's grants. Those that have expired are as good as gone.
#[async_trait]
pub trait Grants: Send + Sync {
    /// It replaces the session's grant for the same repository.
    async fn put(&self, session: &SessionId, lent: Credential, time: Duration) -> Result<GitGrant, RpcError>;

    async fn list(&self, session: &SessionId) -> Result<Vec<GitGrant>, RpcError>;

    /// `None` is all of them.
    async fn revoke(&self, session: &SessionId, repository: Option<&Repository>) -> Result<(), RpcError>;

    /// Only the proxy may be given this.
    async fn credential(
        &self,
        session: &SessionId,
        wanted: &Repository,
    ) -> Result<Option<Credential>, RpcError>;
}

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        GrantGit(request) => host.grant(request).await,
        ListGrants(ListGrants { session }) => host.grants()?.list(&session).await,
        RevokeGit(request) => host.revoke_grant(request).await,
    }
}

fn repository(url: &str) -> Result<Repository, RpcError> {
    Repository::parse(url).map_err(|error| Code::INVALID_PARAMS.because(error))
}

fn require(holds: bool, otherwise: &str) -> Result<(), RpcError> {
    if holds { Ok(()) } else { Err(Code::INVALID_PARAMS.because(otherwise)) }
}

fn check_branch(name: &str) -> Result<(), RpcError> {
    require(is_branch(name), &format!("{:?} is not a branch's name", one_line(name, 80)))
}

fn is_for(grant: &GitGrant, wanted: &Repository) -> bool {
    Repository::parse(&grant.url).is_ok_and(|granted| granted.name() == wanted.name())
}

impl Host {
    fn grants(&self) -> Result<Arc<dyn Grants>, RpcError> {
        let elsewhere =
            "grants are for sessions on a fleet; name one with --host. Here, approve the command instead";
        self.fleet().map(|fleet| fleet.grants()).ok_or_else(|| Code::INVALID_PARAMS.because(elsewhere))
    }

    async fn grant(&self, request: GrantGit) -> Result<GitGrant, RpcError> {
        let GrantGit { session, ahead, url, push, seconds, user, token } = request;
        let (grants, repository, time) = (self.grants()?, repository(&url)?, Duration::from_secs(seconds));
        let is_safe = repository.is_encrypted() || repository.target().is_loopback();
        require(is_safe, "a token is sent only over TLS; give the repository's https:// URL")?;
        require(!time.is_zero() && time <= MAX_TIME, "a grant lasts from 1 second to 24 hours")?;
        require(push.len() <= MAX_BRANCHES, &format!("a grant names at most {MAX_BRANCHES} branches"))?;
        let push: Vec<String> =
            push.iter().map(|it| it.strip_prefix("refs/heads/").unwrap_or(it).into()).collect();
        push.iter().try_for_each(|branch| check_branch(branch))?;
        let is_line =
            |text: &str| (1..=MAX_SECRET_BYTES).contains(&text.len()) && !text.contains(char::is_control);
        require(is_line(&token.0), "a token is one line of at most 8 KiB, and not empty")?;
        require(
            is_line(&user) && !user.contains(':'),
            "a user name is one line with no colon, and not empty",
        )?;
        if !ahead {
            self.store.head(&session).await.about(&session)?;
        }
        let others = grants.list(&session).await?.iter().filter(|grant| !is_for(grant, &repository)).count();
        require(
            others < MAX_FOR_SESSION,
            &format!("a session can hold {MAX_FOR_SESSION} grants; revoke one"),
        )?;
        grants.put(&session, Credential { repository, push, user, token: token.0 }, time).await
    }

    /// A slip in the id or the URL must not pass for a revocation.
    async fn revoke_grant(&self, RevokeGit { session, url }: RevokeGit) -> Result<(), RpcError> {
        let (grants, wanted) = (self.grants()?, url.as_deref().map(repository).transpose()?);
        let held = grants.list(&session).await?;
        if !held.iter().any(|grant| wanted.as_ref().is_none_or(|wanted| is_for(grant, wanted))) {
            return Err(Code::NOT_FOUND.because(format!(
                "session {session} has no such grant; `rutter grant {session}` lists those that it has"
            )));
        }
        grants.revoke(&session, wanted.as_ref()).await
    }

    /// On a worker, the session's grants, and what the model is told of them.
    pub(crate) async fn loans(&self, session: &SessionId) -> Result<Option<(Loans, String)>, RpcError> {
        let Some(grants) = self.lease().map(|lease| lease.fleet.grants()) else { return Ok(None) };
        let held = grants.list(session).await?;
        let mut briefing = match held.is_empty() {
            true => {
                format!("Git has no credentials. The user can lend some with `rutter grant {session} URL`.")
            }
            false => {
                "For a limited time, plain `git fetch` and `git push` are authenticated for you at:".into()
            }
        };
        briefing.extend(held.iter().map(|grant| format!("\n- {} ({})", grant.url, grant.allowance())));
        let repositories = held.iter().flat_map(|grant| Repository::parse(&grant.url)).collect();
        let lender = Arc::new(SessionGrants { grants, session: session.clone() });
        Ok(Some((Loans { repositories, lender }, briefing)))
    }
}

struct SessionGrants {
    grants: Arc<dyn Grants>,
    session: SessionId,
}

#[async_trait]
impl Lender for SessionGrants {
    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, String> {
        self.grants.credential(&self.session, repository).await.map_err(|error| {
            tracing::warn!("cannot read a grant of session {}: {error}", self.session);
            "its grant cannot be read now; try again".into()
        })
    }
}
