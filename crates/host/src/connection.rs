//! One client's requests, answered in order. It knows frames, and nothing of the transport.

use std::collections::HashMap;

use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use rutter_core::{Input, Seq, Session, SessionId};
use rutter_protocol::*;
use rutter_runtime::Watcher;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::admission::target;
use crate::capabilities::{Inbox, Link};
use crate::errors::{About, storage};
use crate::gateway::Relay;
use crate::host::Host;
use crate::peer::Peer;
use crate::routes::{on_heap, route};
use crate::slot::Slot;
use crate::subscription::Subscription;

const OUTBOX_FRAMES: usize = 64;
const MAX_SUBSCRIPTIONS: usize = 4096;

type Listening = (Watcher, Option<Arc<Relay>>);

pub(crate) struct Connection {
    pub(crate) host: Arc<Host>,
    pub(crate) peer: Peer,
    pub(crate) outbox: mpsc::Sender<String>,
    /// At a gateway, it fires when no reply can be sent any more.
    pub(crate) hung_up: CancellationToken,
    link: Arc<Link>,
    subscriptions: HashMap<SessionId, AbortOnDropHandle<Option<()>>>,
    paging: Arc<Mutex<()>>,
}

/// A frame that cannot be read is answered with an error, and ends the connection.
pub(crate) async fn serve<E: std::fmt::Display>(
    host: Arc<Host>,
    peer: Peer,
    incoming: impl Stream<Item = Result<String, E>>,
    outgoing: impl Sink<String>,
) {
    let dismissed = &peer.dismissed.clone();
    let incoming = incoming.take_until(dismissed.cancelled());
    // A gateway's clients are not trusted to read what they ask for.
    let (outbox, mut queued) = mpsc::channel(if host.reception().is_some() { 1 } else { OUTBOX_FRAMES });
    let write = async move {
        let mut frames = futures_util::stream::poll_fn(|context| queued.poll_recv(context)).map(Ok);
        dismissed.run_until_cancelled(pin!(outgoing).send_all(&mut frames)).await;
    };
    let link = host.capabilities.link(&outbox);
    let mut connection = Connection {
        host: host.clone(),
        peer,
        link,
        outbox,
        hung_up: dismissed.child_token(),
        subscriptions: HashMap::new(),
        paging: Arc::default(),
    };
    // A request is never abandoned half-way, even if its client has gone: it may be in a commit.
    let read = async move {
        if host.reception().is_some() {
            return connection.serve_at_gateway(incoming).await;
        }
        let mut incoming = Inbox::new(Box::pin(incoming), connection.link.clone());
        while let Some(Some(frame)) = host.closing.run_until_cancelled(incoming.next()).await
            && !dismissed.is_cancelled()
        {
            let response = match &frame {
                Ok(text) => incoming.during(connection.respond(text)).await,
                Err(error) => unreadable(error),
            };
            if let Some(response) = response {
                connection.outbox.send(response).await.ok();
            }
            if frame.is_err() {
                return;
            }
        }
        if host.closing.is_cancelled() {
            futures_util::future::join_all(connection.subscriptions.into_values()).await;
        }
    };
    tokio::join!(read, write);
}

fn failure(id: &Value, error: RpcError) -> Option<String> {
    encode_response::<()>(id, &Err(error)).ok()
}

fn unreadable(error: impl std::fmt::Display) -> Option<String> {
    failure(&Value::Null, Code::PARSE.because(format!("unreadable frame: {error}")))
}

/// The methods that need nothing of the connection, and lie beside what they are about.
async fn by_topic(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Result<String, RpcError> {
    let method =
        frame.method.as_deref().ok_or_else(|| Code::INVALID_REQUEST.because("a request needs a method"))?;
    let topics = [
        crate::grants::respond(host, peer, frame).boxed(),
        crate::moving::respond(host, peer, frame).boxed(),
        crate::tasks::respond(host, peer, frame).boxed(),
        crate::wakeups::respond(host, peer, frame).boxed(),
    ];
    for topic in topics {
        if let Some(response) = topic.await {
            return response;
        }
    }
    Err(Code::NO_METHOD.because(format!("there is no method {method:.64}")))
}

impl Connection {
    /// A request may wait long for a worker, so the client's leaving is noticed meanwhile.
    async fn serve_at_gateway<E: std::fmt::Display>(
        mut self,
        incoming: impl Stream<Item = Result<String, E>>,
    ) {
        let (host, hung_up) = (self.host.clone(), self.hung_up.clone());
        let mut incoming = pin!(incoming.map(|frame| frame.map_err(unreadable)).peekable());
        while let Some(Some(frame)) = host.closing.run_until_cancelled(incoming.next()).await {
            let (response, is_last) = match frame {
                Ok(text) => {
                    let notice_leaving = async {
                        if !matches!(incoming.as_mut().peek().await, Some(Ok(_))) {
                            hung_up.cancel();
                        }
                        std::future::pending().await
                    };
                    tokio::select! {
                        response = self.respond(&text) => (response, false),
                        never = notice_leaving => never,
                    }
                }
                Err(failure) => (failure, true),
            };
            if let Some(response) = response {
                self.outbox.send(response).await.ok();
            }
            if is_last || hung_up.is_cancelled() {
                return;
            }
        }
    }

    async fn respond(&mut self, text: &str) -> Option<String> {
        let frame: Frame = match serde_json::from_str(text) {
            Ok(frame) => frame,
            Err(error) if error.is_data() => {
                return failure(&Value::Null, Code::INVALID_REQUEST.because(error));
            }
            Err(error) => return failure(&Value::Null, Code::PARSE.because(error)),
        };
        let host = self.host.clone();
        let _admitted = host.admit_request(frame.method.as_deref()).await;
        let response = match host.reception() {
            Some(reception) => on_heap(|| self.receive(reception, &frame)).await,
            None => on_heap(|| self.answer(&frame)).await,
        };
        match response {
            // JSON-RPC does not answer a notification.
            _ if frame.id.is_null() && frame.method.is_some() => None,
            Ok(text) if text.len() <= MAX_FRAME_BYTES => Some(text),
            Ok(_) => failure(&frame.id, Code::INTERNAL.because("the reply is too large for one frame")),
            Err(error) => failure(&frame.id, error),
        }
    }

    pub(crate) async fn answer(&mut self, frame: &Frame<'_>) -> Result<String, RpcError> {
        let host = self.host.clone();
        let response = route! { host, self.peer, frame,
            GetStatus(_) => Ok(host.status()),
            StopHost(request) => Ok(self.stop(request.if_idle)),
            Hello(_) => Ok(Welcome { access: self.peer.access, tenant: host.fleet().map(|fleet| fleet.tenant().to_owned()) }),
            Restrict(_) => {
                self.peer.access = Access::Control;
                Ok(())
            },
            FindDirectory(request) => host.find_directory(request.path).await,
            ServeGui(request) => host.serve_gui(request.folder).await,
            StopGui(_) => host.stop_gui().await,
            IssueToken(request) => host.web.tokens.issue(request),
            ListTokens(_) => host.web.tokens.list(),
            RevokeToken(request) => host.web.tokens.revoke(&request.name),
            Collect(request) => host.collect(request).await,
            StartTurn(request) => {
                let slot = host.slot(&target(request.session.as_ref(), &request.id));
                self.follow_run(&slot, host.start(&slot, request)).await
            },
            ResumeTurn(request) => {
                let slot = host.slot(&request.session);
                self.follow_run(&slot, host.resume(&slot, request)).await
            },
            CancelTurn(request) => host.cancel(request).await,
            Submit(request) => host.submit(request).await,
            Withdraw(Withdraw { session, id, message }) => host.tell(&session, &id, Input::Withdraw { message }, None).await,
            Resolve(Resolve { session, id, call, decision }) => {
                host.tell(&session, &id, Input::Resolve { call, decision }, None).await
            },
            Approve(Approve { session, id, approval, grant, note, caller }) => {
                host.tell(&session, &id, Input::Approve { approval, grant, note }, Some(caller)).await
            },
            Answer(Answer { session, id, call, text, caller }) => {
                host.tell(&session, &id, Input::Answer { call, text }, Some(caller)).await
            },
            Rename(Rename { session, id, title }) => host.tell(&session, &id, Input::Rename { title }, None).await,
            Archive(Archive { session, id, archived }) => host.tell(&session, &id, Input::Archive { archived }, None).await,
            Configure(request) => host.configure(request).await,
            ListCommands(request) => host.commands(request).await,
            ExpandCommand(request) => host.expand(request).await,
            Delete(request) => host.delete(&request.session).await,
            ListTurns(request) => host.list_turns(&request.session).await,
            GetChanges(request) => host.changes(request).await,
            RestoreTurn(request) => host.restore(request).await,
            Fork(request) => host.fork(request).await,
            RestoreGit(request) => host.restore_git(&request.session).await,
            GetHead(GetHead { session }) => host.store.head(&session).await.about(&session),
            GetContext(request) => host.read_session(&request.session, Session::context_shares).await,
            Preview(request) => host.preview(request).await,
            ListModels(request) => host.models(request).await,
            GetState(request) => host.state(&request.session).await,
            ListJobs(ListJobs { session }) => {
                host.store.head(&session).await.about(&session).map(|_| host.slot(&session).sandbox.jobs())
            },
            StopJob(StopJob { session, job }) => {
                let stopped = host.slot(&session).sandbox.stop_job(&job).await.then_some(());
                stopped.ok_or_else(|| Code::NOT_FOUND.because(format!("session {session} has no running job {job}")))
            },
            ReadJob(request) => host.job_output(request),
            TypeIntoJob(request) => host.type_into_job(request).await,
            GetConfiguration(_) => host.settings().await,
            DiscoverProviders(_) => host.discover_providers().await,
            ProbeProvider(request) => host.probe_provider(request.provider).await,
            SaveProvider(request) => host.save_provider(request).await,
            RemoveProvider(it) => host.with_files(move |root| rutter_config::remove_provider(root, &it.provider)).await,
            RemoveKey(it) => host.with_files(move |root| rutter_config::remove_key(root, &it.provider)).await,
            SetDefaultModel(it) => host.with_files(move |root| rutter_config::set_default_model(root, &it.model)).await,
            AddMcp(request) => host.add_mcp(request).await,
            RemoveMcp(request) => host.remove_mcp(request.name).await,
            TrustMcp(it) => host.with_files(move |root| rutter_config::trust_server(root, &it.name, it.trust)).await,
            CheckMcp(_) => host.check_mcp().await,
            AddRule(it) => host.with_files(move |root| rutter_config::add_rule(root, &it.list, &it.entry)).await,
            RemoveRule(it) => host.with_files(move |root| rutter_config::remove_rule(root, &it.list, &it.entry)).await,
            SetQuota(it) => host.with_files(move |root| rutter_config::set_quota(root, &it.quota, it.value)).await,
            CheckSandbox(_) => host.check_sandbox().await,
            ListFolders(request) => host.folders(request).await,
            OfferCapabilities(request) => self.link.offer(request),
            // The inbox delivered it when it was read.
            CapabilityResult(_) => Ok(()),
            ListSessions(request) => host.list(request).await,
            Subscribe(Subscribe { session, after }) => {
                host.store.head(&session).await.about(&session)?;
                let slot = host.slot(&session);
                self.listen(&slot).await.map(|listening| self.follow(&slot, listening, after))
            },
            Unsubscribe(request) => {
                self.subscriptions.remove(&request.session);
                Ok(())
            },
            ReadEvents(request) => host.events(&request.session, request.after).await,
            Verify(request) => host.verify(&request.session).await,
            RebuildRequest(request) => host.request(request).await,
            ReadRecords(request) => host.records(&request.session, request.after).await,
            Import(request) => host.import(request).await,
            GetBlob(request) => host.store.get(request.digest).await.map(Binary).map_err(storage),
            PutBlob(request) => host.store.put(request.bytes.0).await.map_err(storage),
            PutImage(request) => host.put_image(request.bytes).await,
        };
        match response {
            Some(response) => response,
            None => by_topic(&host, &self.peer, frame).await,
        }
    }

    fn stop(&self, if_idle: bool) -> bool {
        let stops = !if_idle || *self.host.users.borrow() <= 1;
        if stops {
            self.host.stopping.cancel();
        }
        stops
    }

    /// Listens from before the run starts, so that not even a halt is missed.
    pub(crate) async fn follow_run(
        &mut self,
        slot: &Arc<Slot>,
        start: impl Future<Output = Result<Seq, RpcError>>,
    ) -> Result<Started, RpcError> {
        let listening = self.listen(slot).await?;
        let run = start.await?;
        if !self.subscriptions.contains_key(&slot.place.id) {
            self.follow(slot, listening, run - 1);
        }
        Ok(Started { session: slot.place.id.clone(), run })
    }

    async fn listen(&self, slot: &Arc<Slot>) -> Result<Listening, RpcError> {
        if self.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(Code::INVALID_REQUEST
                .because(format!("a connection may follow {MAX_SUBSCRIPTIONS} sessions")));
        }
        let relay = match self.host.reception() {
            Some(reception) => Some(reception.relay(&self.host, slot).await?),
            None => None,
        };
        Ok((slot.place.feed.watch(), relay))
    }

    /// Replaces any subscription that this connection has to the session.
    fn follow(&mut self, slot: &Arc<Slot>, (watcher, relay): Listening, after: Seq) {
        let (host, outbox, paging) = (self.host.clone(), self.outbox.clone(), self.paging.clone());
        let subscription =
            Subscription { host, slot: slot.clone(), watcher, _relay: relay, outbox, paging, sent: after };
        self.subscriptions
            .insert(slot.place.id.clone(), AbortOnDropHandle::new(tokio::spawn(subscription.follow())));
    }
}
