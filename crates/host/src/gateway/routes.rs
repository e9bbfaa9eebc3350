//! Where each request to a gateway goes: to the store, to the session's owner, or nowhere.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rutter_core::{InputId, SessionId, TurnOptions};
use rutter_protocol::*;
use rutter_store::Filter;
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

use super::Reception;
use crate::admission::target;
use crate::connection::Connection;
use crate::errors::{About, storage};
use crate::host::Host;
use crate::routes::{Routed, on_heap, route};

/// The code that answers these on any Host needs only the store, so they wake nothing.
const ANSWERED_HERE: &[&str] = &[
    Hello::NAME,
    ListSessions::NAME,
    GetState::NAME,
    GetHead::NAME,
    GetContext::NAME,
    ListTurns::NAME,
    Subscribe::NAME,
    Unsubscribe::NAME,
    ReadEvents::NAME,
    ReadRecords::NAME,
    Verify::NAME,
    RebuildRequest::NAME,
    GetBlob::NAME,
    PutBlob::NAME,
    PutImage::NAME,
    GrantGit::NAME,
    ListGrants::NAME,
    RevokeGit::NAME,
    MissingBlobs::NAME,
    PutBlobs::NAME,
    GetBlobs::NAME,
    GetWhereabouts::NAME,
    ListWakeups::NAME,
    GetEndpoint::NAME,
];

/// Stands for the session in a request that is about none. It is never created.
const NOBODY: &str = "_nobody";
/// How long a request may wait for a worker before its client is told that it does.
const QUIET_WAIT: Duration = Duration::from_secs(2);

impl Connection {
    /// What is not named here is refused.
    pub(crate) async fn receive(
        &mut self,
        reception: &Reception,
        frame: &Frame<'_>,
    ) -> Result<String, RpcError> {
        let method = frame.method.as_deref().unwrap_or_default();
        if ANSWERED_HERE.contains(&method) {
            let _reading = reception.reads.acquire().await;
            return on_heap(|| self.answer(frame)).await;
        }
        on_heap(|| self.pass_on(reception, frame)).await.unwrap_or_else(|| Err(refusal(method)))
    }

    async fn pass_on(&mut self, reception: &Reception, frame: &Frame<'_>) -> Routed {
        let (host, outbox, hung_up) = (&self.host.clone(), self.outbox.clone(), self.hung_up.clone());
        let owner = Owner { host, reception, outbox, hung_up };
        route! { host, self.peer, frame,
            GetStatus(_) => Ok(HostStatus { pid: 0, root: String::new(), running_turns: 0, ..host.status() }),
            StartTurn(it) => {
                let slot = host.slot(&owner.recipient(it.session.as_ref(), &it.id, &it.message.options).await?);
                self.follow_run(&slot, async { Ok(owner.wake(&slot.place.id, &it).await?.run) }).await
            },
            ResumeTurn(it) => {
                let slot = host.slot(&it.session);
                self.follow_run(&slot, async { Ok(owner.ask(&it.session, &it).await?.run) }).await
            },
            Submit(it) => {
                owner.wake(&owner.recipient(it.session.as_ref(), &it.id, &it.message.options).await?, &it).await
            },
            AddWakeup(it) => owner.wake(&owner.recipient(it.session.as_ref(), &it.id, &it.options).await?, &it).await,
            ChangeWakeup(it) => owner.ask(&it.session, &it).await,
            Import(it) => owner.wake(&it.session, &it).await,
            ReceiveSession(it) => owner.wake(&it.session, &it).await,
            SendSession(it) => owner.ask(&it.session, &it).await,
            CancelTurn(it) => owner.ask(&it.session, &it).await,
            Withdraw(it) => owner.ask(&it.session, &it).await,
            Resolve(it) => owner.ask(&it.session, &it).await,
            Approve(it) => owner.ask(&it.session, &it).await,
            Answer(it) => owner.ask(&it.session, &it).await,
            Rename(it) => owner.ask(&it.session, &it).await,
            Archive(it) => owner.ask(&it.session, &it).await,
            Configure(it) => owner.ask(&it.session, &it).await,
            GetChanges(it) => owner.ask(&it.session, &it).await,
            RestoreTurn(it) => owner.ask(&it.session, &it).await,
            Fork(it) => owner.ask(&it.session, &it).await,
            RestoreGit(it) => owner.ask(&it.session, &it).await,
            Delete(it) => {
                owner.ask(&it.session, &it).await?;
                reception.replays.forget(&it.session);
                host.unindex(&it.session).await
            },
            Preview(it) => match &it.session {
                Some(session) => owner.ask(session, &it).await,
                None => owner.ask_any(&Preview { options: TurnOptions { source: None, ..it.options }, ..it }).await,
            },
            ListModels(it) => owner.ask_any(&it).await,
            ListCommands(it) => owner.ask_in(&it.workspace, &it).await,
            ExpandCommand(it) => owner.ask_in(&it.workspace, &it).await,
            ListJobs(it) => owner.ask_if_awake(&it.session, &it).await.map(Option::unwrap_or_default),
            StopJob(it) => owner.ask_if_awake(&it.session, &it).await?.ok_or_else(no_job),
            ReadJob(it) => owner.ask_if_awake(&it.session, &it).await?.ok_or_else(no_job),
            TypeIntoJob(it) => owner.ask_if_awake(&it.session, &it).await?.ok_or_else(no_job),
        }
    }
}

fn no_job() -> RpcError {
    Code::NOT_FOUND.because("the session sleeps, and no job outlives that")
}

fn refusal(method: &str) -> RpcError {
    let why = match method.split_once('/').unwrap_or_default() {
        ("settings" | "provider" | "key" | "mcp" | "sandbox", _) | ("model", "default") => {
            "its operator sets this in the workers' config.toml"
        }
        ("folder", _) | ("client", "directory") => {
            "it has no folders to choose from; a session starts from an uploaded folder or a git URL"
        }
        ("host", "gc") => "its operator does this with `rutter fleet gc`",
        ("token", _) => "its operator does this with `rutter fleet token`",
        ("capability", _) => "its sessions cannot use a client's tools",
        ("host", "stop") | ("gui", _) | ("client", "restrict") => "that works only on a Host's own machine",
        _ => return Code::NO_METHOD.because(format!("a fleet's gateway has no method {method:.64}")),
    };
    Code::FORBIDDEN.because(format!("this Host is a fleet, and {why}"))
}

/// Whichever worker holds a session, or comes to.
struct Owner<'a> {
    host: &'a Arc<Host>,
    reception: &'a Reception,
    outbox: Sender<String>,
    hung_up: CancellationToken,
}

impl Owner<'_> {
    /// The session that is named, if it exists, or the one that the input opens.
    async fn recipient(
        &self,
        named: Option<&SessionId>,
        id: &InputId,
        options: &TurnOptions,
    ) -> Result<SessionId, RpcError> {
        let session = target(named, id);

        if named.is_some() {
            self.host.store.head(&session).await.about(&session)?;
        } else if options.source.is_none() {
            return Err(Code::INVALID_PARAMS
                .because("on a fleet, a new session needs a `source`: an uploaded folder or a git URL"));
        }
        Ok(session)
    }

    async fn ask<M: Method>(&self, session: &SessionId, request: &M) -> Result<M::Reply, RpcError> {
        self.host.store.head(session).await.about(session)?;
        self.wake(session, request).await
    }

    async fn ask_if_awake<M: Method>(
        &self,
        session: &SessionId,
        request: &M,
    ) -> Result<Option<M::Reply>, RpcError> {
        self.host.store.head(session).await.about(session)?;
        if !self.reception.fleet.is_awake(session).await? {
            return Ok(None);
        }
        self.wake(session, request).await.map(Some)
    }

    /// Asks the session whose workspace this is. Any other path has nothing to offer.
    async fn ask_in<M: Method<Reply: Default>>(
        &self,
        workspace: &Path,
        request: &M,
    ) -> Result<M::Reply, RpcError> {
        let filter = Filter { workspace: Some(workspace.to_owned()), limit: Some(1), ..Filter::default() };
        match self.host.store.list(filter).await.map_err(storage)?.pop() {
            Some((session, _)) => self.wake(&session, request).await,
            None => Ok(M::Reply::default()),
        }
    }

    async fn ask_any<M: Method>(&self, request: &M) -> Result<M::Reply, RpcError> {
        self.wake(&NOBODY.parse().map_err(|error| Code::INTERNAL.because(error))?, request).await
    }

    /// The request is passed on as it was parsed, so it holds nothing that its method does not declare.
    async fn wake<M: Method>(&self, session: &SessionId, request: &M) -> Result<M::Reply, RpcError> {
        let say_so = async {
            tokio::time::sleep(QUIET_WAIT).await;
            if let Ok(notice) = encode_notification(&FleetNotice::Waiting) {
                self.outbox.send(notice).await.ok();
            }
            pending().await
        };
        tokio::select! {
            reply = self.reception.fleet.call(session, request) => reply,
            () = self.hung_up.cancelled() => Err(Code::INTERNAL.because("nobody awaits the reply")),
            never = say_so => never,
        }
    }
}
