//! The client of one session. It remembers all that the fleet told it, and decides what only a person can.

use std::sync::Arc;
use std::time::Duration;

use rutter_core::{
    Decision, Event, Fact, InputId, Interruption, Message, Outcome, SessionId, Source, Status, TurnOptions,
};
use rutter_protocol::{
    Address, Caller, Client, ClientError, Code, GetState, Notification, Resolve, ResumeTurn, Submit,
    Subscribe, new_input_id,
};
use tokio::time::{sleep, timeout};

use super::job::{Counter, FOLLOW_UP, LAST_WORDS, effect_of};
use crate::world::PATIENCE;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A fleet resumes a turn by itself this often.
const MAX_CRASHES: usize = 3;

pub struct Person {
    job: usize,
    address: Address,
    source: Source,
    counter: Arc<Counter>,
    messages: [InputId; 2],
    session: Option<SessionId>,
    has_followed_up: bool,
    events: Vec<Arc<Event>>,
    was_cut_off: bool,
    troubles: Vec<String>,
}

pub struct Witnessed {
    pub job: usize,
    pub session: SessionId,
    /// Both were acknowledged.
    pub messages: [InputId; 2],
    /// The log from its start, as it was streamed.
    pub events: Vec<Arc<Event>>,
    pub was_cut_off: bool,
}

impl Person {
    pub fn new(job: usize, address: Address, source: Source, counter: Arc<Counter>) -> Self {
        let messages = [new_input_id(), new_input_id()];
        let (session, has_followed_up, events, was_cut_off, troubles) = Default::default();
        Self {
            job,
            address,
            source,
            counter,
            messages,
            session,
            has_followed_up,
            events,
            was_cut_off,
            troubles,
        }
    }

    pub async fn see_it_through(mut self) -> Witnessed {
        let attempts = async {
            while let Err(error) = self.follow().await {
                self.was_cut_off |= matches!(error, ClientError::Disconnected);
                self.troubles.push(error.to_string());
                sleep(RETRY_PAUSE).await;
            }
        };
        if timeout(PATIENCE * 2, attempts).await.is_err() {
            self.troubles.dedup();
            let last = &self.events[self.events.len().saturating_sub(4)..];
            panic!(
                "job {} in {:?} is stuck after {last:#?}, with {:#?}",
                self.job, self.session, self.troubles
            );
        }
        let Self { job, session, messages, events, was_cut_off, .. } = self;
        Witnessed { job, session: session.unwrap(), messages, events, was_cut_off }
    }

    /// Every request bears repeating, so after any failure it starts again. A request that starts a run
    /// subscribes its caller, so those have connections of their own.
    async fn follow(&mut self) -> Result<(), ClientError> {
        let mut client = self.address.connect().await?;
        if self.session.is_none() {
            let options = TurnOptions { source: Some(self.source.clone()), ..TurnOptions::default() };
            let message = Message { text: format!("Job {}", self.job), options, ..Message::default() };
            self.session = Some(self.submit(0, message).await?);
        }
        let session = self.session.clone().unwrap();
        self.counter.introduce(self.job, &session);
        client.call(&Subscribe { session: session.clone(), after: self.events.len() as u64 }).await?;
        let mut is_parked = false;
        while !self.is_finished() {
            if self.is_needed() {
                self.rescue(&session).await?;
                is_parked = false;
            } else if !is_parked
                && !self.has_followed_up
                && (self.job.is_multiple_of(2) || self.has_ended_a_turn())
            {
                // Half steer a running turn, and half wake a session that has gone to sleep.
                match self.submit(1, Message { text: FOLLOW_UP.into(), ..Message::default() }).await {
                    // The events that say so are on their way.
                    Err(ClientError::Refused(refusal)) if refusal.code == Code::PARKED => is_parked = true,
                    sent => self.has_followed_up = sent.map(|_| true)?,
                }
            }
            self.take_event(&mut client).await?;
        }
        Ok(())
    }

    async fn submit(&self, index: usize, message: Message) -> Result<SessionId, ClientError> {
        let (session, id) = (self.session.clone(), self.messages[index].clone());
        let submit = Submit { session, id, message, caller: Caller::default() };
        Ok(self.address.connect().await?.call(&submit).await?.session)
    }

    async fn take_event(&mut self, client: &mut Client) -> Result<(), ClientError> {
        loop {
            match client.notification().await? {
                Notification::Event { event, .. } => {
                    assert_eq!(event.seq, self.events.len() as u64 + 1, "the stream skipped or repeated");
                    self.events.push(event);
                    return Ok(());
                }
                Notification::Halted { reason, .. } => self.troubles.push(reason),
                Notification::Delta { .. } => {}
            }
        }
    }

    fn latest_first(&self) -> impl Iterator<Item = &Fact> {
        self.events.iter().rev().map(|event| &event.fact)
    }

    fn has_ended_a_turn(&self) -> bool {
        self.latest_first().any(|fact| matches!(fact, Fact::TurnEnded { .. }))
    }

    fn is_finished(&self) -> bool {
        let Some(Fact::TurnEnded { outcome, reason }) = self.latest_first().next() else { return false };
        let words = self.latest_first().find(|fact| matches!(fact, Fact::ModelResponse { .. }));
        let words = format!("{words:?}");
        assert!(*outcome == Outcome::Completed && !words.contains("Stuck"), "{reason:?} {words}");
        words.contains(LAST_WORDS)
    }

    /// In every other case the fleet must go on by itself.
    fn is_needed(&self) -> bool {
        let is_crash = |fact: &&Fact| **fact == Fact::RunInterrupted { cause: Interruption::Crash };
        let has_given_up = self.latest_first().filter(is_crash).count() > MAX_CRASHES;
        let mut of_this_run = self
            .latest_first()
            .take_while(|fact| !matches!(fact, Fact::RunResumed { .. } | Fact::TurnStarted(_)));
        of_this_run.any(|fact| matches!(fact, Fact::CallParked { .. }) || (has_given_up && is_crash(&fact)))
    }

    async fn rescue(&self, session: &SessionId) -> Result<(), ClientError> {
        let mut client = self.address.connect().await?;
        let state = client.call(&GetState { session: session.clone() }).await?;
        for parked in state.parked {
            let is_done =
                effect_of(&parked.arguments).is_some_and(|(job, attempt)| self.counter.settle(job, attempt));
            let decision = if is_done { Decision::Done } else { Decision::NotDone };
            client
                .call(&Resolve { session: session.clone(), id: new_input_id(), call: parked.call, decision })
                .await?;
        }
        if matches!(state.summary.status, Status::Parked | Status::Interrupted) {
            let (session, options, caller) = (session.clone(), TurnOptions::default(), Caller::default());
            client.call(&ResumeTurn { session, options, caller }).await?;
        }
        Ok(())
    }
}
