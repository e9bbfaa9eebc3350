//! What can be had from a log alone: the state, a verdict on its health, any request, a copy.

use bytes::Bytes;
use rutter_core::{Event, Fact, Head, Session, SessionId};
use rutter_store::{Reader, Record, Store, StoreError};

use crate::request::RequestBuilder;
use crate::{Error, Journal, Place};

/// A session folded from events whose chain and causality hold.
pub struct Replay {
    pub session: Session,
    pub head: Head,
}

impl Default for Replay {
    fn default() -> Self {
        Self { session: Session::default(), head: Head::EMPTY }
    }
}

impl Replay {
    /// Folds the log up to the first event for which `until` holds. Returns whether there was one.
    pub async fn read(
        &mut self,
        store: &dyn Store,
        id: &SessionId,
        mut until: impl FnMut(&Event) -> bool + Send,
    ) -> Result<bool, StoreError> {
        let mut reader = Reader::new(store, id).await?;
        while let Some(event) = reader.next().await? {
            self.push(&event, reader.at())?;
            if until(&event) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Folds what the log has gained since. After an error it may be called again.
    pub async fn catch_up(&mut self, store: &dyn Store, id: &SessionId) -> Result<(), StoreError> {
        while let records @ [_, ..] = store.read(id, self.head.seq).await?.as_slice() {
            for record in records {
                let event = record.open_after(self.head, store).await?;
                self.push(&event, record.head())?;
            }
        }
        Ok(())
    }

    pub(crate) fn push(&mut self, event: &Event, head: Head) -> Result<(), StoreError> {
        if matches!(event.fact, Fact::RunResumed { from, .. } if from != self.head) {
            return Err(StoreError::Damaged(format!("event {} resumes from another history", event.seq)));
        }
        self.session.apply(event).map_err(|violation| StoreError::Damaged(violation.to_string()))?;
        self.head = head;
        Ok(())
    }
}

impl Journal {
    /// Like [`Self::read`], for a look at the spans of past turns, which a long session has only in its log.
    pub async fn read_spans<T>(&self, look: impl Fn(&Session) -> T) -> Result<T, Error> {
        if let Some(seen) = self.read(|session| (!session.past.lacks_spans).then(|| look(session))) {
            return Ok(seen);
        }
        self.commit().await?;
        let mut replay = Replay::default();
        replay.read(&*self.store, &self.id, |_| false).await?;
        Ok(look(&replay.session))
    }
}

/// Checks the chain, causality and every blob. It only reads, so the session may be running.
pub async fn verify(store: &dyn Store, id: &SessionId) -> Result<Head, StoreError> {
    let (mut replay, mut blobs) = (Replay::default(), Vec::new());
    let collect = |event: &Event| {
        blobs.extend(event.fact.blobs());
        false
    };
    replay.read(store, id, collect).await?;
    for blob in blobs {
        store.get(blob).await?;
    }
    Ok(replay.head)
}

/// The body of the session's `number`th request, retries included. Otherwise, how many it has made.
pub async fn rebuild_request(
    store: &dyn Store,
    id: &SessionId,
    number: u64,
) -> Result<Result<Bytes, u64>, StoreError> {
    let (mut replay, mut made) = (Replay::default(), 0);
    let is_wanted = |event: &Event| {
        let is_request = matches!(event.fact, Fact::ModelRequest | Fact::SummaryRequest(_));
        made += u64::from(is_request);
        is_request && made == number
    };
    let found = replay.read(store, id, is_wanted).await?;
    let Some(prefix) = replay.session.prefix.clone().filter(|_| found) else { return Ok(Err(made)) };
    let mut builder = RequestBuilder::new(prefix);
    let items = builder.unseen(&replay.session);
    builder.build(items, store).await.map(Ok)
}

/// Stores a whole log from elsewhere, whose blobs are here already: all of it once it verifies, or none.
pub async fn import(place: Place, records: Vec<Record>) -> Result<(), Error> {
    let (store, mut replay) = (place.store.clone(), Replay::default());
    for record in &records {
        let event = record.open_after(replay.head, &*store).await?;
        replay.push(&event, record.head())?;
        for blob in event.fact.blobs() {
            store.get(blob).await?;
        }
    }
    // Its open calls could be judged only by the files and processes where it ran.
    if replay.session.is_running() {
        return Err(rutter_core::Refusal::Busy.into());
    }
    // Nothing can follow a log that is empty, or stops in the middle of a commit.
    let arrival = Event { seq: replay.head.seq + 1, at: 0, input: None, fact: Fact::SessionImported };
    if replay.session.clone().apply(&arrival).is_err() {
        return Err(StoreError::Damaged("its last events are missing".into()).into());
    }
    match store.create(&place.id, None).await {
        Err(StoreError::Exists(_)) if store.head(&place.id).await? == Head::EMPTY => {}
        created => created?,
    }
    let epoch = store.claim(&place.id).await?;
    let journal = Journal::new(place, epoch, replay.session, Head::EMPTY);
    journal.decide(|draft| {
        draft.adopt(records);
        draft.stage([Fact::SessionImported]);
    })?;
    Ok(journal.commit().await?)
}
