//! What a session's owner does besides running it: take it over, recover it, and let the outside in.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{
    Evidence, Fact, Input, InputId, Interruption, Message, OpenCall, Refusal, Seq, SessionId, Settings,
    Status, Summary,
};
use rutter_store::{Commit, Epoch, Store, StoreError};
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
    async fn evidence(&self, call: &OpenCall, settings: &Settings) -> Evidence;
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
        let journal = Arc::new(Self::new(place, epoch, replay.session, replay.head));
        journal.recover(aftermath).await?;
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
        self.decide(|draft| {
            draft.stage(facts);
            draft.stage(draft.session.settle_cells());
            let cancelled = draft.session.turn.as_ref().filter(|turn| turn.cancel_requested);
            let cancel = cancelled.map(|turn| Input::Cancel { turn: turn.started });
            draft.stage(cancel.and_then(|cancel| draft.session.admit(&cancel).ok()).unwrap_or_default());
        })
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
