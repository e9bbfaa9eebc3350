//! This Host's part in a push or a pull. The client carries the records and the files.

use std::sync::Arc;

use rutter_core::{Departure, Digest, Head, Limits, Mode, Session, SessionId, TurnOptions, text};
use rutter_protocol::*;
use rutter_runtime::{Error, Journal, check_movable};
use rutter_store::{Record, StoreError};

use crate::driver::Restart;
use crate::errors::{About, storage};
use crate::host::Host;
use crate::peer::Peer;
use crate::prepare::kept;
use crate::routes::{Routed, route};
use crate::slot::{Desk, Slot};

const BLOBS_READ_AT_ONCE: usize = 32;
/// A reply ends before the blob that would take it over this size.
const REPLY_BYTES: usize = 32 << 20;
/// Of the records that one move brings. Large fields and pictures are blobs, and do not count.
const MAX_LOG_BYTES: usize = 512 << 20;
const MAX_NAME_CHARS: usize = 300;

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        MissingBlobs(it) => host.store.missing(&few(it.digests)?).await.map_err(storage),
        PutBlobs(it) => {
            let blobs = few(it.blobs)?.into_iter().map(|blob| blob.0).collect();
            host.store.put_all(blobs).await.map_err(storage)
        },
        GetBlobs(it) => host.first_blobs(it.digests).await,
        GetWhereabouts(it) => host.whereabouts(&it.session).await,
        PauseSession(it) => host.at_rest(&host.slot(&it.session)).await?.journal.head().about(&it.session),
        SendSession(it) => host.send(it).await,
        ReceiveSession(it) => host.receive(it).await,
    }
}

fn few<T>(blobs: Vec<T>) -> Result<Vec<T>, RpcError> {
    let too_many = || Code::INVALID_PARAMS.because(format!("a request may name {MAX_BLOBS} blobs"));
    Some(blobs).filter(|blobs| blobs.len() <= MAX_BLOBS).ok_or_else(too_many)
}

impl Host {
    async fn first_blobs(&self, mut digests: Vec<Digest>) -> Result<Vec<Binary>, RpcError> {
        digests.truncate(BLOBS_READ_AT_ONCE);
        let (mut reply, mut bytes) = (Vec::new(), 0);
        for blob in self.store.get_all(&digests).await.map_err(storage)? {
            bytes += blob.len();
            if bytes > REPLY_BYTES && !reply.is_empty() {
                break;
            }
            reply.push(Binary(blob));
        }
        Ok(reply)
    }

    async fn whereabouts(&self, id: &SessionId) -> Result<Option<Whereabouts>, RpcError> {
        let head = match self.store.head(id).await {
            Err(StoreError::NoSession(_)) | Ok(Head::EMPTY) => return Ok(None),
            head => head.about(id)?,
        };
        let image = match self.fleet() {
            Some(fleet) => fleet.image(id).await?,
            None => None,
        };
        let look = |session: &Session| {
            let open = session.settings.as_ref().filter(|_| session.turn.is_some());
            let limits = open.map(|settings| settings.limits).unwrap_or_default();
            Some(Whereabouts {
                head,
                away: session.away.clone(),
                workspace: session.summary().workspace,
                options: TurnOptions { limits, ..kept(session) },
                image,
                awaits_resume: session.settings.is_none() && session.can_go_on(),
                has_wakeups: session.summary().has_wakeups,
            })
        };
        self.read_session(id, look).await
    }

    /// Its desk, once nothing of it runs.
    async fn at_rest<'a>(self: &Arc<Self>, slot: &'a Arc<Slot>) -> Result<Desk<'a>, RpcError> {
        let id = &slot.place.id;
        let pause = |desk: &Desk| {
            if let Some(parent) = desk.journal.read(|session| session.summary().parent) {
                let why = format!("session {id} is a task, and stays with its supervisor {parent}");
                return Err(Code::INVALID_PARAMS.because(why));
            }
            desk.journal.read(check_movable).about(id)?;
            slot.pause.lock().cancel();
            Ok(desk.run_over.clone())
        };
        // The desk is free meanwhile, so that a step which takes too long can be cancelled.
        let run_over = pause(&slot.open().await?)?;
        run_over.cancelled().await;
        let mut desk = slot.open().await?;
        match pause(&desk) {
            Ok(run_over) => run_over.cancelled().await,
            Err(refusal) => {
                if let Some(caller) = desk.caller_for(None) {
                    self.proceed(&mut desk, Restart::For(caller)).await;
                }
                return Err(refusal);
            }
        }
        desk.journal.read(check_movable).about(id)?;
        slot.sandbox.shutdown().await;
        Ok(desk)
    }

    async fn send(self: &Arc<Self>, request: SendSession) -> Result<Departure, RpcError> {
        let SendSession { session: id, to, packed, .. } = request;
        if let Some(departure) = self.read_session(&id, |session| session.away.clone()).await? {
            return Ok(departure);
        }
        let slot = self.slot(&id);
        let desk = self.at_rest(&slot).await?;
        let packed = match self.lease() {
            Some(lease) => lease.workspace.image().await?.zip(Some(desk.journal.head().about(&id)?)),
            None => packed,
        };
        let (image, head) = packed
            .ok_or_else(|| Code::INVALID_PARAMS.because(format!("session {id} has no workspace to send")))?;
        let departure = Departure { to: text::one_line(&to, MAX_NAME_CHARS), image };
        desk.journal.send(head, departure.clone()).await.about(&id).map(|()| departure)
    }

    async fn receive(self: &Arc<Self>, request: ReceiveSession) -> Result<(), RpcError> {
        let ReceiveSession { session: id, pages, mut workspace, options, .. } = request;
        let records = self.records_in(pages).await?;
        Journal::create(&*self.store, &id, None).await.about(&id)?;
        let slot = self.slot(&id);
        let desk = slot.open().await?;
        let arrival = match desk.journal.check_arrival(records).await {
            Err(Error::Store(StoreError::Damaged(damage))) => {
                return Err(Code::DAMAGED.because(format!("session {id} was not received: {damage}")));
            }
            checked => checked.about(&id)?,
        };
        let Some(arrival) = arrival else { return Ok(()) };
        if let Some(lease) = self.lease() {
            let image = arrival.departure.image;
            self.store.get(image).await.map_err(storage)?;
            workspace = lease.workspace.replace(workspace.file_name().unwrap_or_default(), image).await?;
        }
        let options = TurnOptions {
            workspace: Some(workspace),
            // The lack of a sandbox was agreed to for another machine.
            mode: options.mode.filter(|mode| *mode != Mode::Full),
            source: None,
            keep_jobs: None,
            limits: Limits::default(),
            ..options
        };
        desk.journal.receive(arrival, options, self.lease().is_none()).await.about(&id)
    }

    async fn records_in(&self, pages: Vec<Digest>) -> Result<Vec<Record>, RpcError> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for page in few(pages)? {
            let page = self.store.get(page).await.map_err(storage)?;
            bytes += page.len();
            if bytes > MAX_LOG_BYTES {
                let why = format!("one move may bring {} MiB of events", MAX_LOG_BYTES >> 20);
                return Err(Code::INVALID_PARAMS.because(why));
            }
            let page: Vec<StoredRecord> =
                serde_json::from_slice(&page).map_err(|error| Code::INVALID_PARAMS.because(error))?;
            let stored = |it: StoredRecord| Record { seq: it.seq, digest: it.digest, bytes: it.event.into() };
            records.extend(page.into_iter().map(stored));
        }
        Ok(records)
    }
}
