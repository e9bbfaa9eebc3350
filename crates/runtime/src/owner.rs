//! What a session's owner does besides running it: take it over, recover it, and let the outside in.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{
    Digest, Evidence, Fact, Input, InputId, Interruption, Message, OpenCall, Refusal, Restore, Seq, Session,
    SessionId, Settings, Status, Summary,
};
use rutter_store::{Base, Commit, Epoch, Store, StoreError};
use rutter_tools::Halted;

use crate::{Clock, Error, Feed, Journal, Replay, Update};

/// Where a session is kept and watched.
#[derive(Clone)]
pub struct Place {
    pub id: SessionId,
    pub store: Arc<dyn Store>,
    pub feed: Feed,
    pub clock: Clock,
}

/// The world that an earlier owner left behind.
#[async_trait]
pub trait Aftermath: Send + Sync {
    /// Fetches whatever recovering this session will look at. If that fails, nothing is judged.
    async fn gather(&self, _session: &Session) -> Result<(), Halted> {
        Ok(())
    }

    /// What the model must know of a crash, besides what became of its calls.
    fn loss(&self) -> Option<&str> {
        None
    }

    async fn evidence(&self, call: &OpenCall, settings: &Settings) -> Evidence;

    async fn snapshot(&self, settings: &Settings) -> Option<Digest>;

    /// Writes whatever of the plan is not yet written.
    async fn carry_out(&self, plan: Digest) -> Result<(), String>;
}

impl Journal {
    /// Takes the session over. Afterwards no turn is running, and every open call is settled or parked.
    pub async fn open(place: Place, aftermath: &dyn Aftermath) -> Result<Arc<Self>, Error> {
        let epoch = place.store.claim(&place.id).await?;
        let mut replay = Replay::default();
        if let Err(error) = replay.read(&*place.store, &place.id, |_| false).await {
            if let StoreError::Damaged(damage) = &error {
                let damage = Some(damage.clone());
                set_aside(
                    &place,
                    epoch,
                    Summary { status: Status::Parked, damage, ..replay.session.summary() },
                )
                .await?;
            }
            return Err(error.into());
        }
        aftermath.gather(&replay.session).await?;
        let journal = Arc::new(Self::new(place, epoch, replay.session, replay.head));
        journal.recover(aftermath).await?;
        // If this fails, the next `undo` tries again and says why.
        journal.finish_restore(aftermath).await?.ok();
        journal.drain_inbox().await?;
        Ok(journal)
    }

    async fn recover(&self, aftermath: &dyn Aftermath) -> Result<(), Halted> {
        let Some(settings) = self.read(|session| session.settings.clone().filter(|_| session.is_running()))
        else {
            return Ok(());
        };
        let mut facts = vec![Fact::RunInterrupted { cause: Interruption::Crash }];
        for call in self.read(|session| session.open_calls().to_vec()) {
            facts.extend(call.verdict(aftermath.evidence(&call, &settings).await));
        }
        // After the evidence, as a plan is carried through for that.
        if self.read(|session| session.past.has_open_span()) {
            facts.insert(1, Fact::SnapshotRecovered { snapshot: aftermath.snapshot(&settings).await });
        }
        self.decide(|draft| {
            draft.stage(facts);
            draft.stage(draft.session.settle_cells());
            draft.stage(aftermath.loss().map(Fact::notice));
            let cancelled = draft.session.turn.as_ref().filter(|turn| turn.cancel_requested);
            let cancel = cancelled.map(|turn| Input::Cancel { turn: turn.started });
            draft.stage(cancel.and_then(|cancel| draft.session.admit(&cancel).ok()).unwrap_or_default());
        })
    }

    /// Takes a turn back, or puts it back. The inner error says why its files are not all written.
    pub async fn restore(
        &self,
        restore: Restore,
        aftermath: &dyn Aftermath,
    ) -> Result<Result<(), String>, Error> {
        self.decide(|draft| draft.session.begin_restore(restore).map(|start| draft.stage([start])))??;
        self.commit().await?;
        Ok(self.finish_restore(aftermath).await?)
    }

    pub async fn finish_restore(&self, aftermath: &dyn Aftermath) -> Result<Result<(), String>, Halted> {
        let Some(restore) = self.read(|session| session.past.restoring) else { return Ok(Ok(())) };
        let written = aftermath.carry_out(restore.plan).await;
        self.stage(written.is_ok().then_some(Fact::RestoreFinished))?;
        self.commit().await.map(|()| written)
    }

    /// Makes a session, unless it exists, that shares the events of `base` up to a `seq`. Open and [`Self::branch`] it.
    pub async fn create(
        store: &dyn Store,
        id: &SessionId,
        base: Option<(&SessionId, Seq)>,
    ) -> Result<(), StoreError> {
        let mut shared = None;
        if let Some((session, seq)) = base {
            let last = store.read(session, seq.saturating_sub(1)).await?.into_iter().next();
            shared =
                Some(Base { session: session.clone(), head: last.ok_or(StoreError::Conflict(seq))?.head() });
        }
        match store.create(id, shared).await {
            Err(StoreError::Exists(_)) => Ok(()),
            created => created,
        }
    }

    /// Logs the first event of its own: it is a fork, or a task of `parent`.
    pub async fn branch(&self, parent: Option<SessionId>) -> Result<(), Halted> {
        self.decide(|draft| {
            let is_new = draft.head.seq == 0;
            draft.stage([if is_new {
                Fact::SessionCreated { parent }
            } else {
                Fact::SessionForked { parent }
            }]);
        })?;
        self.commit().await
    }

    /// Takes an input in through the inbox. When it returns, the input is an event on disk.
    pub async fn deliver(&self, id: &InputId, input: &Input) -> Result<(), Error> {
        let known = self.decide(|draft| {
            if draft.session.inputs.contains_key(id) {
                Ok(true)
            } else {
                draft.session.admit(input).map(|_| false)
            }
        })??;
        if !known && let Err(error) = self.store.post(&self.id, id, input).await {
            // A person who cancels must stop the work, even when that cannot be written down.
            return Err(if matches!(input, Input::Cancel { .. }) {
                self.fail(&error).into()
            } else {
                error.into()
            });
        }
        self.drain_inbox().await
    }

    async fn drain_inbox(&self) -> Result<(), Error> {
        let inbox = self.store.inbox(&self.id).await.map_err(|error| self.fail(&error))?;
        self.decide(|draft| {
            for (id, input) in inbox {
                if !draft.session.inputs.contains_key(&id) {
                    let ignored = |refusal: Refusal| vec![Fact::InputIgnored { reason: refusal.to_string() }];
                    draft.stage_input(id.clone(), draft.session.admit(&input).unwrap_or_else(ignored));
                }
                draft.stage(draft.session.settle_cells());
                draft.take(id);
            }
        })?;
        Ok(self.commit().await?)
    }

    /// Starts a turn for `message`. The caller must then [`run`](crate::run) it.
    pub async fn start(&self, id: InputId, message: Message, settings: Settings) -> Result<Seq, Error> {
        let run = self.decide(|draft| {
            draft.session.check_idle()?;
            let accepted = draft.session.admit(&Input::Message(Message { queued: false, ..message }))?;
            if draft.head.seq == 0 {
                draft.stage([Fact::SessionCreated { parent: None }]);
            }
            draft.stage_input(id, accepted);
            draft.stage(draft.session.start(settings)?);
            draft.session.turn.as_ref().map(|turn| turn.run).ok_or(Refusal::NotRunning)
        })??;
        self.commit().await?;
        Ok(run)
    }

    /// Continues the interrupted turn, or starts one for a waiting message.
    /// The caller must then [`run`](crate::run) it.
    pub async fn resume(&self, settings: Settings) -> Result<Seq, Error> {
        let run = self.decide(|draft| {
            draft.stage(draft.session.resume(settings, draft.head)?);
            draft.session.turn.as_ref().map(|turn| turn.run).ok_or(Refusal::NotRunning)
        })??;
        self.commit().await?;
        Ok(run)
    }

    /// Records why the next run could not start, and tells those who wait for it.
    pub async fn stall(&self, reason: &str) {
        if self.stage([Fact::Warning { text: reason.to_owned() }]).is_ok() && self.commit().await.is_ok() {
            self.publish(Update::Halted(Halted(reason.to_owned())));
        }
    }

    /// Tells the model with its next request. It goes to disk with the next commit, which also reports a halt.
    pub fn notify(&self, text: &str) {
        self.stage([Fact::notice(text)]).ok();
    }

    /// Ends an interrupted turn, which has no task running, as failed. With no turn it only warns.
    pub async fn fail_turn(&self, reason: &str) -> Result<(), Halted> {
        self.decide(|draft| {
            let turn = draft.session.turn.as_ref().filter(|turn| turn.interrupted.is_some());
            let ending =
                turn.and_then(|turn| draft.session.admit(&Input::Cancel { turn: turn.started }).ok());
            let ending = ending.unwrap_or_else(|| vec![Fact::Warning { text: reason.to_owned() }]);
            let fail =
                |fact| if matches!(fact, Fact::TurnEnded { .. }) { Fact::failed(reason) } else { fact };
            draft.stage(ending.into_iter().map(fail));
        })?;
        self.commit().await
    }

    /// Parks an interrupted turn that cannot be resumed in the world as it is.
    pub async fn block(&self, reason: &str) -> Result<(), Halted> {
        self.decide(|draft| {
            let turn = draft.session.turn.as_ref();
            if turn.is_some_and(|turn| turn.interrupted.is_some() && turn.blocked.as_deref() != Some(reason))
            {
                draft.stage([Fact::ResumeBlocked { reason: reason.to_owned() }]);
            }
        })?;
        self.commit().await
    }
}

/// Marks the session in the list, so that no later Host reads it unasked.
async fn set_aside(place: &Place, epoch: Epoch, summary: Summary) -> Result<(), StoreError> {
    let head = place.store.head(&place.id).await?;
    place
        .store
        .append(&place.id, epoch, head.seq, Commit { summary: Some(summary), ..Commit::default() })
        .await
}
