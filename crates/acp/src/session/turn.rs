//! One prompt, from the editor's request to its answer: through approvals, cancelling and the Host's death.

use rutter_core::{Event, Fact, InputId, Interruption, Outcome as End, Stop, TurnOptions};
use rutter_protocol::{Answer, CancelTurn, ClientError, Code, ResumeTurn, State, Submit, new_input_id};
use serde_json::{Value, json};

use super::Session;
use crate::asking::{Asked, Needs};
use crate::editor::refusal;
use crate::message::Draft;
use crate::requests::Block;
use crate::updates;

/// The protocol's reason for stopping.
type Ending = Result<&'static str, ClientError>;
const END_TURN: &str = "end_turn";
const CANCELLED: &str = "cancelled";

pub struct Turn {
    request: Value,
    input: InputId,
    /// The message waits here while the session is parked.
    unsent: Option<Submit>,
    stage: Stage,
    cut_short: bool,
    ending: Option<Ending>,
    /// How many lost Hosts it has been resumed after.
    resumes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// What ends now is an earlier turn.
    Unlogged,
    /// What ends now may be a turn that gives way to this message.
    Logged,
    Running,
}

impl Turn {
    fn new(request: Value, input: InputId, unsent: Option<Submit>) -> Self {
        let stage = if unsent.is_some() { Stage::Unlogged } else { Stage::Running };
        Self { request, input, unsent, stage, cut_short: false, ending: None, resumes: 0 }
    }

    pub fn is_over(&self) -> bool {
        self.ending.is_some()
    }

    fn is_surely_over(&self) -> bool {
        self.is_over() && !(self.stage == Stage::Logged && matches!(self.ending, Some(Ok(CANCELLED))))
    }

    /// Returns whether the editor knows of the event without an update: it sent it, or it is in the answer.
    pub fn take(&mut self, event: &Event) -> bool {
        match (&event.fact, self.stage) {
            (Fact::UserMessage(_), Stage::Unlogged) if event.input.as_ref() == Some(&self.input) => {
                self.stage = Stage::Logged;
                return true;
            }
            (_, Stage::Unlogged) => {}
            (Fact::TurnStarted(_) | Fact::ModelRequest, Stage::Logged) => {
                (self.stage, self.ending) = (Stage::Running, None);
            }
            _ if self.is_over() => {}
            (Fact::ModelRequest | Fact::FunctionCall { .. }, _) => self.cut_short = false,
            (Fact::ModelResponse { stop, .. }, _) => self.cut_short = *stop == Stop::Length,
            (Fact::TurnEnded { outcome, reason }, _) => {
                self.ending = Some(match outcome {
                    End::Completed => Ok(END_TURN),
                    End::Cancelled => Ok(CANCELLED),
                    End::Failed if self.cut_short => Ok("max_tokens"),
                    End::Failed => {
                        Err(refusal(Code::INTERNAL, reason.as_deref().unwrap_or("the turn failed")))
                    }
                });
                return true;
            }
            (Fact::RunInterrupted { cause: Interruption::Shutdown }, _) => self.pause("the Host was stopped"),
            (Fact::RunInterrupted { cause: Interruption::Budget }, _) => {
                self.pause("its token budget is spent")
            }
            _ => {}
        }
        false
    }

    fn pause(&mut self, cause: &str) {
        let words = format!("the turn is paused, as {cause}; send a message to go on");
        self.ending = Some(Err(refusal(Code::INTERNAL, words)));
    }
}

impl Session {
    pub(super) async fn begin(&mut self, request: Value, blocks: Vec<Block>) -> Result<(), ClientError> {
        let needs = match self.catch_up().await? {
            Some(state) => Needs::gather(&mut self.link, &self.id, &state).await?,
            None => Needs::default(),
        };
        let (draft, caller) = (Draft::of(blocks), self.caller.clone());
        let id = self.opening.clone().unwrap_or_else(new_input_id);
        let unsent = match self.question.clone().filter(|shown| needs.questions.contains(shown)) {
            Some(question) => {
                let text = question.understand(draft.into_answer()?);
                let (session, (call, _)) = (question.session, question.subject);
                self.link.call(&Answer { session, id: id.clone(), call, text, caller }).await?;
                None
            }
            None => {
                let mut message = draft.into_message(&mut self.link, &caller).await?;
                message.options =
                    TurnOptions { ask: Some(true), keep_jobs: Some(true), ..self.options.clone() };
                let session = self.opening.is_none().then(|| self.id.clone());
                Some(Submit { session, id: id.clone(), message, caller })
            }
        };
        (self.turn, self.question, self.stale) = (Some(Turn::new(request, id, unsent)), None, true);
        Ok(())
    }

    /// Looks at where the session stands, and takes the next step.
    pub(super) async fn advance(&mut self) -> Result<(), ClientError> {
        let losses = self.link.losses;
        // A Host that was told to stop is not started again just to be asked.
        let state =
            if self.turn.as_ref().is_some_and(Turn::is_surely_over) { None } else { self.catch_up().await? };
        self.stale = false;
        if let Some(state) = &state {
            self.show_state(state).await;
        }
        if let Some(ending) = self.turn.as_mut().and_then(|turn| turn.ending.take()) {
            self.end(ending).await;
            return Ok(());
        }
        if state.as_ref().is_none_or(|state| state.parked.is_empty()) && self.set_going().await? {
            self.stale = true;
        } else if let Some(state) = state {
            self.ask(&state).await?;
        }
        self.stale |= self.turn.is_some() && self.link.losses != losses;
        Ok(())
    }

    /// Sends the message, or resumes the turn that lost its Host. Returns whether it did either.
    async fn set_going(&mut self) -> Result<bool, ClientError> {
        let Some(turn) = &mut self.turn else { return Ok(false) };
        if let Some(message) = turn.unsent.take() {
            return self.link.call(&message).await.map(|_| true);
        }
        if std::mem::replace(&mut turn.resumes, self.link.losses) == self.link.losses {
            return Ok(false);
        }
        let (session, caller) = (self.id.clone(), self.caller.clone());
        match self.link.call(&ResumeTurn { session, options: TurnOptions::default(), caller }).await {
            // Another client was first.
            Err(ClientError::Refused(refused)) if matches!(refused.code, Code::BUSY | Code::NO_TURN) => {
                Ok(true)
            }
            resumed => resumed.map(|_| true),
        }
    }

    /// One thing at a time. Any client may answer, so what is no longer open is taken back.
    async fn ask(&mut self, state: &State) -> Result<(), ClientError> {
        let Needs { matters, questions } = Needs::gather(&mut self.link, &self.id, state).await?;
        if self.asked.as_ref().is_some_and(|asked| matters.contains(&asked.need)) {
            return Ok(());
        }
        self.withdraw(true).await;
        if let Some(need) = matters.into_iter().next() {
            // An editor that allows by itself must not do so for a turn that it did not ask for.
            if self.turn.is_none() {
                if !std::mem::replace(&mut self.told_of_wait, true) {
                    let note =
                        updates::note("This session waits for a decision. Send a message to be asked.");
                    self.editor.update(&self.id, [note]).await;
                }
                return Ok(());
            }
            let asked = Asked::new(&self.id, need, &self.updates);
            let params = asked.params(&self.id);
            self.editor.update(&self.id, asked.opening(&params)).await;
            self.editor.request(&asked.id, "session/request_permission", params).await;
            self.asked = Some(asked);
            return Ok(());
        }
        self.told_of_wait = false;
        if !self.question.as_ref().is_some_and(|shown| questions.contains(shown)) {
            self.question = questions.into_iter().next();
            self.editor.update(&self.id, self.question.as_ref().map(|question| question.update())).await;
        }
        if self.question.is_some() {
            self.end(Ok(END_TURN)).await;
        }
        Ok(())
    }

    pub(super) async fn take_reply(&mut self, id: &Value, result: &Value) -> Result<(), ClientError> {
        let Some(asked) = self.asked.take_if(|asked| *id == asked.id) else { return Ok(()) };
        let option = result["outcome"]["optionId"].as_str().unwrap_or_default();
        self.editor.update(&self.id, asked.closing(!matches!(option, "" | "deny" | "later"))).await;
        if result["outcome"]["outcome"] == CANCELLED {
            return self.cancel().await;
        }
        self.stale = true;
        let Err(error) = asked.settle(option, &mut self.link, self.caller.clone()).await else {
            return Ok(());
        };
        // It is no failure if another client was first.
        let Some(state) = self.catch_up().await? else { return Err(error) };
        let needs = Needs::gather(&mut self.link, &self.id, &state).await?;
        if needs.matters.contains(&asked.need) { Err(error) } else { Ok(()) }
    }

    /// The prompt is answered once every call has settled and been shown.
    pub(super) async fn cancel(&mut self) -> Result<(), ClientError> {
        let Some(turn) = &self.turn else { return Ok(()) };
        if turn.unsent.is_none() {
            self.catch_up().await?;
            if !self.turn.as_ref().is_some_and(Turn::is_over) {
                let seen = Some(self.link.seen);
                match self.link.call(&CancelTurn { session: self.id.clone(), id: new_input_id(), seen }).await
                {
                    // Nothing runs in either case.
                    Err(ClientError::Refused(refused))
                        if matches!(refused.code, Code::NO_TURN | Code::PARKED) => {}
                    cancelled => cancelled?,
                }
                self.catch_up().await?;
            }
        }
        self.end(Ok(CANCELLED)).await;
        Ok(())
    }

    pub(super) async fn give_up(&mut self, error: ClientError) {
        self.stale = false;
        match self.turn {
            Some(_) => self.end(Err(error)).await,
            None => self.editor.update(&self.id, [updates::note(&error.to_string())]).await,
        }
    }

    async fn end(&mut self, ending: Ending) {
        self.withdraw(false).await;
        if let Some(turn) = self.turn.take() {
            self.editor.respond(&turn.request, ending.map(|reason| json!({"stopReason": reason}))).await;
        }
    }

    async fn withdraw(&mut self, was_answered: bool) {
        if let Some(asked) = self.asked.take() {
            self.editor.notify("$/cancel_request", json!({"requestId": asked.id})).await;
            self.editor.update(&self.id, asked.closing(was_answered)).await;
        }
    }
}
