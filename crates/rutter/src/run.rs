//! `rutter run` and `rutter resume`: start a run and follow it to its end, through the Host's death too.

use std::io::IsTerminal;
use std::time::Instant;

use rutter_core::{
    Event, Fact, Interruption, Limits, Message, Outcome, Seq, SessionId, TurnOptions, Usage, spoken, text,
};
use rutter_protocol::{
    Caller, CancelTurn, Client, ClientError, Code, ListSessions, Notification, ReadEvents, ResumeTurn,
    StartTurn, Started, Subscribe, new_input_id, view,
};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::{RunArgs, TurnFlags};
use crate::failure::{Exit, Failure};
use crate::progress::Progress;
use crate::surroundings::Surroundings;
use crate::{output, prompt, setup};

/// A turn that kills its Host every time must not do so for ever.
const MAX_HOST_RESTARTS: u32 = 3;

impl TurnFlags {
    fn options(&self, caller: &Caller) -> TurnOptions {
        TurnOptions {
            workspace: self.directory.is_some().then(|| caller.directory.clone()),
            mode: self.mode,
            model: self.model.clone(),
            effort: self.effort,
            limits: Limits { max_steps: self.max_steps, timeout_ms: self.timeout_ms },
        }
    }
}

pub async fn run(args: RunArgs, here: &Surroundings) -> Result<(), Failure> {
    let caller = here.caller(args.flags.directory.as_deref())?;
    let text = prompt::text(&args.prompt).await?;
    let mut client = here.connect().await?;
    let mut message = Message { text, options: args.flags.options(&caller), ..Message::default() };
    for path in &args.images {
        message.images.push(prompt::image(&mut client, path).await?);
    }
    let session = if args.latest { Some(latest(&mut client, &caller).await?) } else { args.session };
    let request = StartTurn { session, id: new_input_id(), message, caller };

    let (mut restarts, mut may_set_up) =
        (0, std::io::stdin().is_terminal() && std::io::stderr().is_terminal());
    let started = loop {
        match client.call(&request).await {
            Err(ClientError::Refused(refusal)) if refusal.code == Code::NO_MODEL && may_set_up => {
                may_set_up = false;
                setup::run(setup::Args::default(), here).await?;
            }
            // The message has an id, so sending it again is harmless.
            Err(ClientError::Disconnected) if restarts < MAX_HOST_RESTARTS => {
                restarts += 1;
                client = here.connect().await?;
            }
            started => break started?,
        }
    };
    Follower::new(here, client, started, request.caller, args.flags.json, restarts)?.finish().await
}

pub async fn resume(session: SessionId, flags: TurnFlags, here: &Surroundings) -> Result<(), Failure> {
    let caller = here.caller(flags.directory.as_deref())?;
    let mut client = here.connect().await?;
    let request = ResumeTurn { session, options: flags.options(&caller), caller };
    let started = client.call(&request).await?;
    Follower::new(here, client, started, request.caller, flags.json, 0)?.finish().await
}

async fn latest(client: &mut Client, caller: &Caller) -> Result<SessionId, Failure> {
    let found =
        client.call(&ListSessions { workspace: Some(caller.directory.clone()), limit: Some(1) }).await?;
    let none = || {
        Failure::usage(format!(
            "{} has no session to continue; leave --continue out",
            caller.directory.display()
        ))
    };
    found.into_iter().next().map(|listed| listed.id).ok_or_else(none)
}

struct Follower<'a> {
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
    answer: String,
    usage: Usage,
}

/// How the run ended.
type End = Result<(), Failure>;

impl<'a> Follower<'a> {
    fn new(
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

    async fn finish(mut self) -> End {
        let began = Instant::now();
        if self.json {
            output::json(&json!({"type": "started", "session": self.session}))?;
        }
        let end = self.follow().await;
        self.progress.clear();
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
                    (lost, self.restarts) = (true, self.restarts + 1);
                    self.progress.warn("the Host went away; starting another");
                }
                Err(ClientError::Disconnected) => {
                    let (session, log) = (&self.session, self.here.root.host_log());
                    return Err(Failure::failed(format!(
                        "the Host keeps dying; see {}, then run `rutter resume {session}`",
                        log.display()
                    )));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn listen(&mut self) -> Result<Option<End>, ClientError> {
        let notification = tokio::select! {
            notification = self.client.notification() => notification?,
            _ = self.interrupts.recv() => return self.cancel().await,
        };
        Ok(match notification {
            Notification::Event { event, .. } => self.take(&event),
            Notification::Delta { delta, .. } => {
                self.progress.delta(&delta);
                None
            }
            Notification::Halted { reason, .. } => Some(Err(self.resumable(&reason))),
        })
    }

    /// A second Ctrl-C leaves without waiting for the calls to settle.
    async fn cancel(&mut self) -> Result<Option<End>, ClientError> {
        self.cancelling = true;
        self.progress.status("cancelling");
        let request = CancelTurn { session: self.session.clone(), id: new_input_id() };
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
        self.client = Client::connect(&self.here.root).await?;
        let session = self.session.clone();
        let mut after = Some(self.seen);
        while let Some(seq) = after {
            let page = self.client.call(&ReadEvents { session: session.clone(), after: seq }).await?;
            if let Some(end) = page.events.iter().find_map(|event| self.take(event)) {
                return Ok(Some(end));
            }
            after = page.after;
        }
        if !self.cancelling {
            let request = ResumeTurn {
                session: session.clone(),
                options: TurnOptions::default(),
                caller: self.caller.clone(),
            };
            match self.client.call(&request).await {
                // Another client was first.
                Err(ClientError::Refused(refusal)) if matches!(refusal.code, Code::BUSY | Code::NO_TURN) => {}
                resumed => drop(resumed?),
            }
        }
        self.client.call(&Subscribe { session, after: self.seen }).await?;
        if self.cancelling { self.cancel().await } else { Ok(None) }
    }

    fn take(&mut self, event: &Event) -> Option<End> {
        // A replaced subscription may have sent it already, or ahead of its turn.
        if event.seq != self.seen + 1 {
            return None;
        }
        self.seen = event.seq;
        if self.json
            && !matches!(event.fact, Fact::Prefix(_))
            && let Err(failure) = output::json(event)
        {
            return Some(Err(failure));
        }
        self.progress.event(&event.fact);
        match &event.fact {
            Fact::TurnStarted(_) | Fact::RunResumed { .. } => self.begun = true,
            Fact::ModelResponse { blocks, usage, .. } => {
                self.usage += *usage;
                self.answer = spoken(blocks);
            }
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
        Failure::failed(format!("{cause}. To go on, run `rutter resume {}`", self.session))
    }
}
