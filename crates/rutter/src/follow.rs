//! Follows a run to its end, through the Host's death too.

use std::time::{Duration, Instant};

use rutter_core::{
    Event, Fact, Interruption, Outcome, Prompt, Seq, SessionId, Status, TurnOptions, Usage, spoken, text,
};
use rutter_protocol::{
    Caller, CancelTurn, Client, ClientError, Code, GetState, MAX_HOST_RESTARTS, Notification, ReadEvents,
    ResumeTurn, Started, Subscribe, new_input_id, view,
};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::asking::{self, Awaited, Terminal};
use crate::failure::{Exit, Failure};
use crate::output;
use crate::progress::Progress;
use crate::surroundings::Surroundings;

/// A fleet that gives a turn up may log nothing, so one that is between workers is asked after.
const MOVE_CHECK: Duration = Duration::from_secs(3);

pub struct Follower<'a> {
    here: &'a Surroundings,
    client: Client,
    session: SessionId,
    caller: Caller,
    json: bool,
    progress: Progress,
    interrupts: Signal,
    restarts: u32,
    /// The last event that was taken in.
    seen: Seq,
    /// Whether the run's first event has come. Before it, an end belongs to an earlier turn.
    begun: bool,
    cancelling: bool,
    /// The turn is between two of a fleet's workers.
    moving: bool,
    /// Why it was last refused a resume.
    blocked: String,
    terminal: Option<Terminal>,
    /// What the person is being asked, and by which session.
    prompt: Option<(SessionId, Prompt)>,
    /// An event has come that may have changed that.
    prompt_is_stale: bool,
    answer: String,
    usage: Usage,
}

/// How the run ended.
type End = Result<(), Failure>;

impl<'a> Follower<'a> {
    pub fn new(
        here: &'a Surroundings,
        client: Client,
        Started { session, run }: Started,
        caller: Caller,
        json: bool,
        restarts: u32,
    ) -> Result<Self, Failure> {
        Ok(Self {
            interrupts: signal(SignalKind::interrupt()).map_err(Failure::failed)?,
            progress: Progress::new(!json),
            seen: run.saturating_sub(1),
            begun: false,
            cancelling: false,
            moving: false,
            blocked: String::new(),
            terminal: Terminal::find(),
            prompt: None,
            prompt_is_stale: false,
            answer: String::new(),
            usage: Usage::default(),
            here,
            client,
            session,
            caller,
            json,
            restarts,
        })
    }

    pub async fn finish(mut self) -> End {
        let began = Instant::now();
        if self.json {
            output::json(&json!({"type": "started", "session": self.session}))?;
        }
        let end = self.follow().await;
        self.progress.clear();
        self.usage += self.progress.tasks_usage();
        let status = match end.as_ref().map_err(|failure| failure.exit) {
            Ok(()) => "completed",
            Err(Exit::Parked) => "parked",
            Err(Exit::Cancelled) => "cancelled",
            Err(_) => "failed",
        };
        if self.json {
            let mut result = json!({
                "type": "result", "session": self.session, "status": status, "text": self.answer, "usage": self.usage,
            });
            if let Some(failure) = end.as_ref().err().filter(|failure| !failure.message.is_empty()) {
                result["error"] = failure.message.as_str().into();
            }
            output::json(&result)?;
            return end;
        }
        if !self.answer.trim().is_empty() {
            output::line(text::printable(&self.answer).trim_end())?;
        } else if end.is_ok() {
            output::note("the model gave no answer");
        }
        let (usage, seconds) = (view::usage_line(&self.usage), began.elapsed().as_secs_f64());
        let closing = format!("{status} · tokens: {usage} · {seconds:.1}s · session {}", self.session);
        output::note(console::style(closing).for_stderr().dim());
        end
    }

    async fn follow(&mut self) -> End {
        let mut lost = self.restarts > 0;
        loop {
            match if lost { self.rejoin().await } else { self.listen().await } {
                Ok(Some(end)) => return end,
                Ok(None) => lost = false,
                Err(ClientError::Disconnected) if self.restarts < MAX_HOST_RESTARTS => {
                    // No turn runs in a gateway, so none is to blame for its going.
                    (lost, self.restarts) = (true, self.restarts + u32::from(!self.is_on_fleet()));
                    let next =
                        if self.here.address.is_remote() { "reconnecting" } else { "starting another" };
                    self.progress.warn(&format!("the Host went away; {next}"));
                }
                Err(ClientError::Disconnected) => {
                    let (rutter, session, log) =
                        (&self.here.rutter, &self.session, self.here.address.host_log());
                    return Err(Failure::failed(format!(
                        "the Host keeps dying; see {log}, then run `{rutter} resume {session}`"
                    )));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_on_fleet(&self) -> bool {
        self.client.tenant().is_some()
    }

    async fn listen(&mut self) -> Result<Option<End>, ClientError> {
        if std::mem::take(&mut self.prompt_is_stale) && !self.moving {
            self.refresh_prompt().await?;
        }
        let asked = self.terminal.as_mut().zip(self.prompt.as_ref());
        let replied = async {
            let Some((terminal, (asker, prompt))) = asked else { return std::future::pending().await };
            (asker.clone(), terminal.reply(prompt).await)
        };
        let notification = tokio::select! {
            notification = self.client.notification() => notification?,
            _ = self.interrupts.recv() => return self.cancel().await,
            () = tokio::time::sleep(MOVE_CHECK), if self.moving => return self.check_move().await,
            (asker, reply) = replied => {
                match asking::send(&mut self.client, asker, reply, self.caller.clone()).await {
                    Err(ClientError::Refused(refusal)) => self.progress.warn(&refusal.message),
                    sent => sent?,
                }
                (self.prompt, self.prompt_is_stale) = (None, true);
                return Ok(None);
            }
        };
        Ok(match notification {
            Notification::Event { event, .. } => match (self.take(&event), &event.fact) {
                (None, Fact::CallParked { .. } | Fact::ResumeBlocked { .. }) if self.moving => {
                    self.check_move().await?
                }
                (end, _) => end,
            },
            Notification::Delta { delta, .. } => {
                self.progress.delta(&delta);
                None
            }
            Notification::Halted { reason, .. } => Some(Err(self.resumable(&reason))),
        })
    }

    /// The run ends here if the next worker cannot go on with it.
    async fn check_move(&mut self) -> Result<Option<End>, ClientError> {
        let state = self.client.call(&GetState { session: self.session.clone() }).await?;
        if state.seq > self.seen {
            return Ok(None);
        }
        Ok(match state.summary.status {
            Status::Parked if state.parked.is_empty() => Some(Err(Failure::new(Exit::Parked, &self.blocked))),
            Status::Parked => {
                Some(Err(Failure::new(Exit::Parked, view::parked_calls(&self.session, &state.parked))))
            }
            Status::Interrupted => Some(Err(self.resumable("no worker goes on with the turn"))),
            Status::Waiting => {
                (self.moving, self.prompt_is_stale) = (false, true);
                None
            }
            Status::Running | Status::Idle => None,
        })
    }

    /// Any client may answer, so the Host is asked what is still open.
    async fn refresh_prompt(&mut self) -> Result<(), ClientError> {
        let Awaited { prompts, parked } = asking::awaited(&mut self.client, &self.session).await?;
        parked.iter().for_each(|calls| self.progress.warn(calls));
        if self.prompt.as_ref().is_some_and(|shown| prompts.contains(shown)) {
            return Ok(());
        }
        self.prompt = prompts.into_iter().next();
        self.progress.set_paused(self.prompt.is_some());
        match (&self.prompt, &mut self.terminal) {
            (Some((_, prompt)), Some(terminal)) => terminal.ask(prompt),
            (Some((asker, prompt)), None) => output::note(asking::with_commands(asker, prompt, self.here)),
            (None, _) => {}
        }
        Ok(())
    }

    /// A second Ctrl-C leaves without waiting for the calls to settle.
    async fn cancel(&mut self) -> Result<Option<End>, ClientError> {
        self.cancelling = true;
        self.progress.status("cancelling");
        let request =
            CancelTurn { session: self.session.clone(), id: new_input_id(), seen: Some(self.seen + 1) };
        tokio::select! {
            cancelled = self.client.call(&request) => match cancelled {
                Err(ClientError::Refused(refusal)) if refusal.code == Code::NO_TURN => Ok(None),
                cancelled => cancelled.map(|()| None),
            },
            _ = self.interrupts.recv() => Ok(Some(Err(Failure::new(Exit::Cancelled, "")))),
        }
    }

    /// Finds or starts a Host, takes in what was missed, and has the turn go on if it has not ended.
    async fn rejoin(&mut self) -> Result<Option<End>, ClientError> {
        self.client = self.here.address.reconnect().await?;
        let session = self.session.clone();
        let mut after = Some(self.seen);
        while let Some(seq) = after {
            let page = self.client.call(&ReadEvents { session: session.clone(), after: seq }).await?;
            if let Some(end) = page.events.iter().find_map(|event| self.take(event)) {
                return Ok(Some(end));
            }
            after = page.after;
        }
        self.client.call(&Subscribe { session: session.clone(), after: self.seen }).await?;
        if self.cancelling {
            return self.cancel().await;
        }
        self.prompt_is_stale = true;
        if self.is_on_fleet() {
            return Ok(None);
        }
        match self
            .client
            .call(&ResumeTurn { session, options: TurnOptions::default(), caller: self.caller.clone() })
            .await
        {
            // Another client was first.
            Err(ClientError::Refused(refusal)) if matches!(refusal.code, Code::BUSY | Code::NO_TURN) => {
                Ok(None)
            }
            resumed => resumed.map(|_| None),
        }
    }

    fn take(&mut self, event: &Event) -> Option<End> {
        self.seen = event.seq;
        if self.json
            && !matches!(event.fact, Fact::Prefix(_))
            && let Err(failure) = output::json(event)
        {
            return Some(Err(failure));
        }
        self.progress.event(&event.fact);
        self.progress.graph(event);
        self.prompt_is_stale |= self.prompt.is_some() || event.fact.may_prompt();
        match &event.fact {
            Fact::TurnStarted(_) | Fact::RunResumed { .. } => {
                self.prompt_is_stale |= std::mem::take(&mut self.moving);
                self.begun = true;
            }
            Fact::RunInterrupted { cause: Interruption::Crash | Interruption::Shutdown }
                if self.is_on_fleet() =>
            {
                self.moving = true;
                self.progress.warn("the turn has left its worker; waiting for another");
                self.progress.status("waiting for a worker");
            }
            Fact::ResumeBlocked { reason } => self.blocked.clone_from(reason),
            Fact::ModelResponse { blocks, usage, .. } => {
                self.usage += *usage;
                self.answer = spoken(blocks);
            }
            Fact::SummaryResponse { usage, .. } => self.usage += *usage,
            // What a model says beside its calls is no answer.
            Fact::FunctionCall { .. } => self.answer.clear(),
            Fact::TurnEnded { outcome, reason } if self.begun => {
                let reason = reason.as_deref().unwrap_or_default();
                return Some(match outcome {
                    Outcome::Completed => Ok(()),
                    Outcome::Failed => Err(Failure::failed(reason)),
                    Outcome::Cancelled => Err(Failure::new(Exit::Cancelled, reason)),
                });
            }
            Fact::RunInterrupted { cause: Interruption::Shutdown } => {
                return Some(Err(self.resumable("the Host was stopped")));
            }
            Fact::RunInterrupted { cause: Interruption::Budget } => {
                return Some(Err(self.resumable("the turn spent its unattended token budget")));
            }
            _ => {}
        }
        None
    }

    fn resumable(&self, cause: &str) -> Failure {
        Failure::failed(format!("{cause}. To go on, run `{} resume {}`", self.here.rutter, self.session))
    }
}
