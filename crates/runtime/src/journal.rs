//! A session's state in memory, and the only way to change it: stage events, then commit them.
//!
//! Staging applies an event at once, so the next decision sees it; but nothing may act on it, or show
//! it, before a commit returns. When one fails, memory is ahead of the disk, so the journal halts for
//! good and the session must be opened anew.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{
    CallId, Delta, Dialogue, Digest, Event, Fact, Graph, Head, InputId, Millis, OpenCall, Order, Question,
    Recovery, Seen, Seq, Session, SessionId, Summary, TaskId, Versioned, Work,
};
use rutter_store::{Commit, Epoch, Record, Store, StoreError};
use rutter_tools::{Halted, Lease, SessionAccess, ToolError};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Feed, Update};

pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;

pub struct Journal {
    pub(crate) id: SessionId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) feed: Feed,
    /// Ticks with every update but a delta. Unlike the feed, listening to it is not watching.
    changes: watch::Sender<()>,
    epoch: Epoch,
    clock: Clock,
    draft: Mutex<Draft>,
    /// Held across an append. Whatever is staged meanwhile shares the next.
    written: tokio::sync::Mutex<Written>,
}

pub(crate) struct Draft {
    pub(crate) session: Session,
    pub(crate) head: Head,
    /// Tells the current run to stop.
    pub(crate) stop: CancellationToken,
    pub(crate) now: Millis,
    staged: Staged,
    halted: Option<Halted>,
}

#[derive(Default)]
struct Staged {
    events: Vec<Arc<Event>>,
    blobs: Vec<Vec<u8>>,
    commit: Commit,
    leases: Vec<Lease>,
}

struct Written {
    seq: Seq,
    summary: Option<Summary>,
}

impl Draft {
    pub(crate) fn is_halted(&self) -> bool {
        self.halted.is_some()
    }

    pub(crate) fn stage(&mut self, facts: impl IntoIterator<Item = Fact>) {
        facts.into_iter().for_each(|fact| self.stage_event(None, fact));
    }

    /// Stages what an input has become. The first fact carries its id.
    pub(crate) fn stage_input(&mut self, input: InputId, facts: Vec<Fact>) {
        let mut input = Some(input);
        facts.into_iter().for_each(|fact| self.stage_event(input.take(), fact));
    }

    fn stage_event(&mut self, input: Option<InputId>, fact: Fact) {
        if self.halted.is_none()
            && let Err(error) = self.push(Event { seq: self.head.seq + 1, at: self.now, input, fact })
        {
            self.halted = Some(Halted(format!("internal error: {error}")));
        }
    }

    /// Stages records that were sealed elsewhere, and that the state already holds.
    pub(crate) fn adopt(&mut self, records: Vec<Record>) {
        self.head = records.last().map_or(self.head, Record::head);
        self.staged.commit.records.extend(records);
    }

    /// Takes an input out of the inbox with the next commit.
    pub(crate) fn take(&mut self, input: InputId) {
        self.staged.commit.taken.push(input);
    }

    /// Until a T2 is on disk, recovery may probe its file, so nobody else may change it.
    pub(crate) fn release_after_commit(&mut self, lease: Option<Lease>) {
        self.staged.leases.extend(lease);
    }

    fn push(&mut self, event: Event) -> Result<(), Box<dyn std::error::Error>> {
        self.session.apply(&event)?;
        match event.fact {
            Fact::TurnStarted(_) | Fact::RunResumed { .. } => self.stop = CancellationToken::new(),
            Fact::CancelRequested => self.stop.cancel(),
            Fact::ToolDispatch { .. } => self.session.shed_spans(),
            _ => {}
        }
        let (record, blobs) = Record::seal(&event, self.head)?;
        self.head = record.head();
        self.staged.commit.records.push(record);
        self.staged.blobs.extend(blobs);
        self.staged.events.push(Arc::new(event));
        Ok(())
    }
}

impl Journal {
    pub(crate) fn new(place: crate::Place, epoch: Epoch, session: Session, head: Head) -> Self {
        let (stop, staged) = Default::default();
        Self {
            id: place.id,
            store: place.store,
            feed: place.feed,
            clock: place.clock,
            changes: watch::Sender::new(()),
            epoch,
            draft: Mutex::new(Draft { session, head, stop, now: 0, staged, halted: None }),
            written: Written { seq: head.seq, summary: None }.into(),
        }
    }

    /// Looks at the state, staged events included.
    pub fn read<T>(&self, look: impl FnOnce(&Session) -> T) -> T {
        look(&self.draft.lock().session)
    }

    pub fn is_halted(&self) -> bool {
        self.draft.lock().halted.is_some()
    }

    /// Decides and stages in one step: nothing comes between, and no commit takes only a part.
    pub(crate) fn decide<T>(&self, decide: impl FnOnce(&mut Draft) -> T) -> Result<T, Halted> {
        let mut draft = self.draft.lock();
        if let Some(halted) = &draft.halted {
            return Err(halted.clone());
        }
        draft.now = (self.clock)();
        let decision = decide(&mut draft);
        let Some(halted) = draft.halted.take() else { return Ok(decision) };
        drop(draft);
        Err(self.halt(halted))
    }

    pub(crate) fn stage(&self, facts: impl IntoIterator<Item = Fact>) -> Result<(), Halted> {
        self.decide(|draft| draft.stage(facts))
    }

    /// When it returns, all that was staged before the call is on disk. The future must not be dropped.
    pub async fn commit(&self) -> Result<(), Halted> {
        let mut written = self.written.lock().await;
        let (staged, summary) =
            self.decide(|draft| (std::mem::take(&mut draft.staged), draft.session.summary()))?;
        let Staged { events, blobs, mut commit, leases } = staged;
        if events.is_empty() && commit.taken.is_empty() {
            return Ok(());
        }
        commit.summary = Some(summary.clone()).filter(|new| written.summary.as_ref() != Some(new));
        let seq = commit.records.last().map_or(written.seq, |record| record.seq);
        for blob in blobs {
            self.keep(blob).await?;
        }
        let appended = self.store.append(&self.id, self.epoch, written.seq, commit).await;
        appended.map_err(|error| self.fail(&error))?;
        *written = Written { seq, summary: Some(summary) };
        drop(leases);
        events.into_iter().for_each(|event| self.publish(Update::Event(event)));
        Ok(())
    }

    /// Lets the other calls of the batch stage what they have ready, so that they share a commit.
    pub(crate) async fn commit_with_siblings(&self) -> Result<(), Halted> {
        let (own, has_siblings) = self.read(|session| (session.seq, session.open_calls().len() > 1));
        if has_siblings {
            tokio::task::yield_now().await;
            // A sibling has committed it. To commit what was staged since would cost a sync for each call.
            if self.written.lock().await.seq >= own {
                return self.decide(|_| ());
            }
        }
        self.commit().await
    }

    /// Commits, and waits until `look` finds something in the open call that is on disk, or `cancel` fires.
    pub(crate) async fn await_call<T>(
        &self,
        call: &CallId,
        cancel: &CancellationToken,
        look: impl Fn(&OpenCall) -> Option<T>,
    ) -> Result<Option<T>, Halted> {
        let mut changes = self.changes();
        loop {
            self.commit().await?;
            let stopped = cancel.is_cancelled();
            if let Some(found) = self
                .read(|session| session.open_calls().iter().rfind(|open| open.call == *call).and_then(&look))
            {
                return self.commit().await.map(|()| Some(found));
            }
            if stopped {
                return Ok(None);
            }
            cancel.run_until_cancelled(changes.changed()).await;
        }
    }

    pub(crate) fn fail(&self, error: &StoreError) -> Halted {
        self.halt(Halted(error.to_string()))
    }

    /// Stops the run and refuses all further change. Returns the first reason that was given.
    pub fn halt(&self, reason: Halted) -> Halted {
        let mut draft = self.draft.lock();
        if let Some(first) = &draft.halted {
            return first.clone();
        }
        draft.halted = Some(reason.clone());
        draft.staged = Staged::default();
        draft.stop.cancel();
        self.publish(Update::Halted(reason.clone()));
        reason
    }

    /// Ticks whenever the log has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Has whoever waits for a change look again.
    pub(crate) fn nudge(&self) {
        self.changes.send_replace(());
    }

    pub(crate) fn publish(&self, update: Update) {
        if !matches!(update, Update::Delta(_)) {
            self.nudge();
        }
        self.feed.send(update);
    }
}

#[async_trait]
impl SessionAccess for Journal {
    fn seen(&self, path: &str) -> Option<Seen> {
        self.read(|session| session.seen.get(path).cloned())
    }

    async fn keep(&self, bytes: Vec<u8>) -> Result<Digest, Halted> {
        self.store.put(bytes).await.map_err(|error| self.fail(&error))
    }

    fn show(&self, call: &CallId, text: String) {
        self.publish(Update::Delta(Delta::Output { call: call.clone(), text }));
    }

    fn state(&self, key: &str) -> Versioned {
        self.read(|session| session.state.get(key).cloned().unwrap_or_default())
    }

    fn swap_state(&self, key: &str, version: u64, value: Value) -> Result<Result<(), Versioned>, Halted> {
        self.decide(|draft| {
            let current = draft.session.state.get(key).cloned().unwrap_or_default();
            if current.version != version {
                return Err(current);
            }
            draft.stage([Fact::StateChanged {
                key: key.to_owned(),
                state: Versioned { version: version + 1, value },
            }]);
            Ok(())
        })
    }

    async fn ask(
        &self,
        call: &CallId,
        question: Question,
        cancel: &CancellationToken,
    ) -> Result<Option<String>, Halted> {
        if !self.read(Session::can_ask) {
            return Ok(None);
        }
        self.stage([Fact::QuestionAsked { call: call.clone(), question }])?;
        let answer = |open: &OpenCall| match &open.dialogue {
            Some(Dialogue::Answered(text)) => Some(text.clone()),
            _ => None,
        };
        self.await_call(call, cancel, answer).await
    }

    async fn events(&self, after: Seq) -> Result<Vec<Event>, ToolError> {
        let read = async {
            let mut events = Vec::new();
            for record in self.store.read(&self.id, after).await? {
                events.push(record.open(&*self.store).await?);
            }
            Ok(events)
        };
        read.await.map_err(|error: StoreError| ToolError::Failed(error.to_string()))
    }

    fn graph(&self) -> Graph {
        self.read(|session| session.graph.clone())
    }

    fn unapplied_work(&self, tasks: &[TaskId]) -> Vec<Work> {
        self.read(|session| session.unapplied_work(tasks))
    }

    fn direct(&self, order: Order) -> Result<(), ToolError> {
        self.decide(|draft| draft.session.judge_order(order).map(|facts| draft.stage(facts)))?
            .map_err(ToolError::Failed)
    }

    async fn commit_dispatch(
        &self,
        call: &CallId,
        recovery: Recovery,
        snapshot: Option<Digest>,
    ) -> Result<(), Halted> {
        self.stage([Fact::ToolDispatch { call: call.clone(), recovery, snapshot }])?;
        self.commit_with_siblings().await
    }
}
