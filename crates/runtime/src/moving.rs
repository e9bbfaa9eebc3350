//! One log, owned by one Host at a time: it is sent by an event, and received by the next.

use rutter_core::{Departure, Fact, Head, Refusal, Session, TurnOptions};
use rutter_store::{Record, StoreError};

use crate::{Error, Journal, Replay};

/// A log that has been checked, and is ready to be received.
pub struct Arrival {
    after: Head,
    records: Vec<Record>,
    session: Session,
    pub departure: Departure,
}

/// What would keep a session from moving even once its run has ended.
pub fn check_movable(session: &Session) -> Result<(), Refusal> {
    session.graph.running().next().map_or(Ok(()), |_| Err(Refusal::Unfinished))?;
    match session.check_free() {
        Err(Refusal::Busy) => Ok(()),
        free => free,
    }
}

impl Journal {
    /// Staged events included.
    pub fn head(&self) -> Result<Head, Error> {
        Ok(self.decide(|draft| draft.head)?)
    }

    /// Gives the session up, if its log still ends at `head`.
    pub async fn send(&self, head: Head, departure: Departure) -> Result<(), Error> {
        self.decide(|draft| {
            draft.session.check_free()?;
            (draft.head == head).then(|| draft.stage([Fact::SessionSent(departure)])).ok_or(Refusal::Busy)
        })??;
        Ok(self.commit().await?)
    }

    /// Checks, as an import does, that `records` continue this log and end in a departure.
    /// `None`: they have been received before.
    pub async fn check_arrival(&self, records: Vec<Record>) -> Result<Option<Arrival>, Error> {
        let damaged = |why: &str| Error::from(StoreError::Damaged(why.into()));
        let last = records.last().ok_or_else(|| damaged("no event came"))?;
        let ours = self.store.read(&self.id, last.seq.saturating_sub(1)).await?;
        if ours.first().is_some_and(|ours| ours.head() == last.head()) {
            return Ok(None);
        }
        let mut replay = Replay::default();
        replay.read(&*self.store, &self.id, |_| false).await?;
        let (after, mut blobs) = (replay.head, Vec::new());
        if after != Head::EMPTY && replay.session.away.is_none() {
            return Err(StoreError::Exists(self.id.clone()).into());
        }
        for record in &records {
            let event = record.open_after(replay.head, &*self.store).await?;
            replay.push(&event, record.head())?;
            blobs.extend(event.fact.blobs());
        }
        if let Some(blob) = self.store.missing(&blobs).await?.pop() {
            return Err(StoreError::bad_blob(blob).into());
        }
        let session = replay.session;
        if session.summary().parent.is_some() || session.graph.running().next().is_some() {
            return Err(damaged("it is a task, or has tasks that run"));
        }
        let departure = session.away.clone().ok_or_else(|| damaged("its owner has not given it up"))?;
        Ok(Some(Arrival { after, records, session, departure }))
    }

    /// As [`Self::branch`], for a fork from events that another Host made. Their settings grant nothing here.
    pub async fn branch_with(&self, options: TurnOptions) -> Result<(), Error> {
        let received = Fact::SessionReceived { workspace: options.workspace.clone().unwrap_or_default() };
        self.stage([Fact::SessionForked { parent: None }, received, Fact::SessionPrepared(options)])?;
        Ok(self.commit().await?)
    }

    /// Makes this Host the owner. With `disarm`, no schedule or webhook of the session starts a turn here.
    pub async fn receive(&self, arrival: Arrival, options: TurnOptions, disarm: bool) -> Result<(), Error> {
        let workspace = options.workspace.clone().unwrap_or_default();
        self.decide(|draft| {
            if draft.head != arrival.after {
                return Err(StoreError::Conflict(draft.head.seq));
            }
            draft.session = arrival.session;
            draft.adopt(arrival.records);
            draft.stage([Fact::SessionReceived { workspace }, Fact::SessionPrepared(options)]);
            if disarm {
                draft.stage(draft.session.disarm());
            }
            Ok(())
        })??;
        Ok(self.commit().await?)
    }
}
