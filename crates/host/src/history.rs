//! Reading, checking and importing what is stored.

use std::sync::Arc;

use rutter_core::{Head, Image, Interruption, Seq, Session, SessionId, Settings, Status, TASKS};
use rutter_protocol::{Binary, Code, Import, Page, RebuildRequest, RpcError, State, StoredRecord};
use rutter_store::{Filter, Record, StoreError};

use crate::errors::{About, blocking, storage};
use crate::host::Host;

/// A page ends with the event that takes it over this size.
const PAGE_BYTES: usize = 4 << 20;

impl Host {
    /// Recovers the sessions that were running when the last Host ended, and reads no other.
    pub(crate) async fn recover_active(&self) -> Result<(), StoreError> {
        for status in [Status::Running, Status::Waiting] {
            for (id, _) in self.store.list(Filter { status: Some(status), ..Filter::default() }).await? {
                match self.state(&id).await {
                    Ok(state) => tracing::info!("session {id} is {}", state.summary.status),
                    Err(error) => tracing::error!("{error}"),
                }
            }
        }
        Ok(())
    }

    /// Looks at what is committed. An owner loads and recovers the session for that, and a gateway only reads.
    pub(crate) async fn read_session<T>(
        &self,
        id: &SessionId,
        look: impl FnOnce(&Session) -> T,
    ) -> Result<T, RpcError> {
        if let Some(reception) = self.reception() {
            return reception.replays.read(&*self.store, id, look).await.about(id);
        }
        let slot = self.slot(id);
        let journal = slot.open().await?.journal;
        let seen = journal.read(look);
        // What was only staged is shown to nobody.
        journal.commit().await.about(id)?;
        Ok(seen)
    }

    pub(crate) async fn state(&self, id: &SessionId) -> Result<State, RpcError> {
        let look = |session: &Session| (state_of(session), goes_on_unasked(session));
        let (mut state, goes_on) = self.read_session(id, look).await?;
        if let Some(reception) = self.reception()
            && goes_on
            && reception.fleet.is_awake(id).await?
        {
            state.summary.status = Status::Running;
        }
        Ok(state)
    }

    pub(crate) async fn verify(&self, id: &SessionId) -> Result<Head, RpcError> {
        let verdict = rutter_runtime::verify(&*self.store, id).await;
        if matches!(verdict, Err(StoreError::Damaged(_))) {
            // Opening a damaged session sets it aside.
            self.state(id).await.ok();
        }
        verdict.about(id)
    }

    pub(crate) async fn events(&self, id: &SessionId, after: Seq) -> Result<Page, RpcError> {
        let (mut page, mut bytes) = (Page::default(), 0);
        for record in self.store.read(id, after).await.about(id)? {
            page.after = Some(record.seq);
            match record.open(&*self.store).await {
                Ok(event) => {
                    bytes += serde_json::to_vec(&event).map_or(0, |json| json.len());
                    page.events.push(Arc::new(event));
                }
                Err(StoreError::Damaged(damage)) => page.unreadable.push(damage),
                Err(error) => return Err(storage(error)),
            }
            if bytes > PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    pub(crate) async fn request(
        &self,
        RebuildRequest { session: id, number }: RebuildRequest,
    ) -> Result<String, RpcError> {
        let body = rutter_runtime::rebuild_request(&*self.store, &id, number).await.about(&id)?;
        let absent =
            |made| Code::NOT_FOUND.because(format!("session {id} has made {made} requests, counted from 1"));
        Ok(String::from_utf8_lossy(&body.map_err(absent)?).into_owned())
    }

    pub(crate) async fn records(&self, id: &SessionId, after: Seq) -> Result<Vec<StoredRecord>, RpcError> {
        let mut page = Vec::new();
        for record in self.store.read(id, after).await.about(id)? {
            let mut blobs = record.open(&*self.store).await.about(id)?.fact.blobs();
            blobs.extend(record.spilled().about(id)?.into_values());
            let event = String::from_utf8_lossy(&record.bytes).into_owned();
            page.push(StoredRecord { seq: record.seq, digest: record.digest, event, blobs });
        }
        Ok(page)
    }

    pub(crate) async fn import(&self, Import { session, records }: Import) -> Result<(), RpcError> {
        let stored = |record: StoredRecord| Record {
            seq: record.seq,
            digest: record.digest,
            bytes: record.event.into(),
        };
        let place = self.slot(&session).place.clone();
        match rutter_runtime::import(place, records.into_iter().map(stored).collect()).await {
            Err(rutter_runtime::Error::Store(StoreError::Damaged(damage))) => {
                Err(Code::DAMAGED.because(format!("nothing was imported: {damage}")))
            }
            imported => imported.about(&session),
        }
    }

    pub(crate) async fn put_image(&self, Binary(bytes): Binary) -> Result<Image, RpcError> {
        let picture =
            blocking(|| rutter_tools::fit_image(bytes).map_err(|why| Code::INVALID_PARAMS.because(why)))
                .await?;
        let (media_type, bytes) = (picture.media_type.to_owned(), picture.bytes.len() as u64);
        Ok(Image { blob: self.store.put(picture.bytes).await.map_err(storage)?, media_type, bytes })
    }
}

fn state_of(session: &Session) -> State {
    State {
        seq: session.seq,
        summary: session.summary(),
        settings: session.settings.clone().map(|settings| Settings {
            mode: session.chosen.mode.unwrap_or(settings.mode),
            model: session.chosen.model.clone().unwrap_or(settings.model),
            graph: session.chosen.graph.unwrap_or(settings.graph),
            ..settings
        }),
        prompts: session.prompts(),
        parked: session.parked(),
        unsent: session.unsent.clone(),
        spending: session.spending,
        graph: session.graph.clone(),
        tasks: session.state.get(TASKS).map(|tasks| tasks.value.clone()).unwrap_or_default(),
    }
}

/// Whether it is interrupted only until a worker gets to it.
fn goes_on_unasked(session: &Session) -> bool {
    let cause = session.turn.as_ref().and_then(|turn| turn.interrupted);
    session.status() == Status::Interrupted && cause != Some(Interruption::Budget)
}
