//! A Host with a person at each session, who sends each input until it is acknowledged, and often twice.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rutter_core::{
    Decision, Digest, Direction, Grant, Input, InputId, Limits, Message, Mode, Origin, ParkedCall, Prefix,
    Prompt, Protocol, Refusal, Restore, SessionId, Settings, Status,
};
use rutter_sandbox::Policy;
use rutter_tools::Authorities;
use tokio::task::JoinSet;

use super::children::Workers;
use super::model::TrustingModel;
use super::tools;
use super::world::{Act, Life};
use crate::{Budget, Error, Journal, Place, Run};

pub async fn serve(life: Arc<Life>) {
    let authorities = Arc::new(Authorities::default());
    let mut people = Vec::new();
    // Every session is recovered before any runs, so that each probe sees the files as the crash left them.
    for id in life.world.scripts.keys() {
        let Some(journal) = open(&life, id).await else { return };
        people.push(Person {
            life: life.clone(),
            authorities: authorities.clone(),
            journal,
            runs: JoinSet::new(),
        });
    }
    join_all(people.into_iter().map(Person::attend)).await;
    life.over.cancel();
}

async fn open(life: &Arc<Life>, id: &SessionId) -> Option<Arc<Journal>> {
    let (world, feed) = (life.world.clone(), life.world.feeds[id].clone());
    let place = Place { id: id.clone(), store: life.clone(), feed, clock: Arc::new(move || world.now()) };
    while life.ending().is_none() {
        if let Ok(journal) = Journal::open(place.clone(), &**life).await {
            return Some(journal);
        }
    }
    None
}

fn settings() -> Settings {
    let (workspace, workspace_id, model, date) = Default::default();
    Settings {
        workspace,
        workspace_id,
        mode: Mode::Workspace,
        substrate: None,
        model,
        effort: None,
        limits: Limits::default(),
        ask: true,
        keep_jobs: false,
        graph: Default::default(),
        context_window: 100_000,
        price: None,
        date,
    }
}

struct Person {
    life: Arc<Life>,
    authorities: Arc<Authorities>,
    journal: Arc<Journal>,
    runs: JoinSet<()>,
}

impl Person {
    async fn attend(mut self) {
        let (world, id) = (self.life.world.clone(), self.journal.id.clone());
        loop {
            tokio::time::sleep(Duration::from_millis(1 + world.roll(12))).await;
            let (status, running, parked, prompts) = self.journal.read(|session| {
                (session.status(), session.is_running(), session.parked(), session.prompts())
            });
            if self.journal.is_halted() || !running {
                self.await_runs().await;
            }
            if self.journal.is_halted() {
                let Some(journal) = open(&self.life, &id).await else { return };
                self.journal = journal;
                continue;
            }
            if self.journal.read(|session| session.past.restoring.is_some()) {
                self.journal.finish_restore(&*self.life).await.ok();
                continue;
            }
            let unsent =
                world.scripts[&id].iter().find(|(input, _)| !world.state().acknowledged.contains(input));
            // An error leaves the input unacknowledged, so it is sent again.
            let _ = match (parked.first(), unsent, status) {
                (Some(call), _, _) => self.resolve(call).await,
                (None, _, Status::Waiting) if unsent.is_none() || world.roll(2) > 0 => {
                    self.reply(&prompts[0]).await
                }
                (None, _, Status::Interrupted) if unsent.is_none() || world.roll(3) > 0 => {
                    self.resume().await
                }
                (None, Some((input, act)), _) => self.send(input, act).await,
                (None, None, Status::Running) => Ok(()),
                (None, None, _) => break,
            };
        }
        if self.life.ending().is_none() {
            world.state().live.insert(id, self.journal.read(Clone::clone));
        }
    }

    async fn send(&mut self, id: &InputId, act: &Act) -> Result<(), Error> {
        let (known, status, turn) = self.journal.read(|session| {
            (
                session.inputs.contains_key(id),
                session.status(),
                session.turn.as_ref().map_or(0, |turn| turn.started),
            )
        });
        let input = match act {
            Act::UndoAndRedo => return self.undo_and_redo(id, status).await,
            Act::Cancel => {
                // Left out, it stands for a cancel that a crash left in the inbox.
                if !known && self.life.world.roll(2) == 0 {
                    self.stop_tasks().await?;
                }
                Input::Cancel { turn }
            }
            Act::Compact => {
                Input::Message(Message { text: "/compact".into(), compact: true, ..Message::default() })
            }
            Act::Say { jobs, queued } => {
                let text = jobs.iter().map(|job| format!("do {job} ")).collect();
                Input::Message(Message { text, queued: *queued, ..Message::default() })
            }
        };
        // As `run` does, a message may take an interrupted turn's place; or it joins the turn.
        let takes_over = status == Status::Interrupted && self.life.world.roll(2) == 0;
        match input {
            Input::Message(message)
                if !known && (status == Status::Idle || takes_over && !message.compact) =>
            {
                self.stop_tasks().await?;
                self.journal.start(id.clone(), message, settings()).await?;
                self.launch();
            }
            input => {
                match tokio::join!(biased; self.journal.deliver(id, &input), self.send_again(id, &input)).0 {
                    Err(Error::Refused(Refusal::NotRunning)) => {}
                    delivered => delivered?,
                }
            }
        }
        self.life.world.state().acknowledged.insert(id.clone());
        Ok(())
    }

    async fn undo_and_redo(&self, id: &InputId, status: Status) -> Result<(), Error> {
        if status != Status::Idle {
            return Ok(());
        }
        let undone = self.journal.read(|session| !session.past.undone.is_empty());
        let redone = self
            .life
            .world
            .count_on_disk(&self.journal.id, &Digest::of(format!("{id} redo").as_bytes()).to_string())
            .await
            > 0;
        if redone {
            self.life.world.state().acknowledged.insert(id.clone());
            return Ok(());
        }
        let direction = if undone { Direction::Redo } else { Direction::Undo };
        let plan = Digest::of(format!("{id} {direction}").as_bytes());
        self.journal.restore(Restore { direction, plan }, &*self.life).await.map(drop)
    }

    async fn send_again(&self, id: &InputId, input: &Input) {
        if self.life.world.roll(2) == 0 {
            self.life.world.dawdle(4).await;
            if self.journal.deliver(id, input).await.is_ok() {
                self.life.world.state().met.insert("sent twice".into());
            }
        }
    }

    /// Looks at what really happened, once nothing is still at it.
    async fn resolve(&self, parked: &ParkedCall) -> Result<(), Error> {
        let (world, id) = (&self.life.world, &self.journal.id);
        if world.state().processes > 0 {
            return Ok(());
        }
        let done =
            world.state().ledger.iter().any(|(session, call, _)| session == id && *call == parked.call);
        let decision = match world.roll(4) {
            0 => Decision::Unknown,
            _ if done => Decision::Done,
            _ => Decision::NotDone,
        };
        let input = InputId::from(u128::from(world.roll(u64::MAX)));
        self.journal.deliver(&input, &Input::Resolve { call: parked.call.clone(), decision }).await
    }

    async fn reply(&self, prompt: &Prompt) -> Result<(), Error> {
        let world = &self.life.world;
        let input = match prompt {
            Prompt::Approval { id, .. } => {
                Input::Approve { approval: *id, grant: Grant::ALL[world.roll(3) as usize], note: None }
            }
            Prompt::Question { call, .. } => Input::Answer { call: call.clone(), text: "yes".into() },
        };
        self.journal.deliver(&InputId::from(u128::from(world.roll(u64::MAX))), &input).await
    }

    async fn resume(&mut self) -> Result<(), Error> {
        let (first, second) =
            tokio::join!(biased; self.journal.resume(settings()), self.journal.resume(settings()));
        self.life.world.require(first.is_err() || second.is_err(), "two racing resumes both started a run");
        first.or(second)?;
        self.launch();
        Ok(())
    }

    fn workers(&self) -> Arc<Workers> {
        Arc::new(Workers { life: self.life.clone(), parent: self.journal.id.clone() })
    }

    async fn stop_tasks(&mut self) -> Result<(), Error> {
        if !self.journal.read(|session| session.is_running()) {
            self.await_runs().await;
            self.life.world.state().met.insert("stopped tasks".into());
            let (run_over, workers) = (tokio_util::sync::CancellationToken::new(), self.workers());
            run_over.cancel();
            self.journal.stop_tasks(&run_over, |_| workers).await?;
        }
        Ok(())
    }

    async fn await_runs(&mut self) {
        while let Some(ended) = self.runs.join_next().await {
            self.life.world.require(ended.is_ok(), "a run panicked");
        }
    }

    fn launch(&mut self) {
        let (life, session) = (self.life.clone(), self.journal.id.clone());
        let tools = tools::all(&life, &session);
        let origin = Origin { provider: "p".into(), protocol: Protocol::OpenAiChat, model: "m".into() };
        let prefix = Prefix {
            settings: rutter_models::settings(&origin, "http://127.0.0.1/v1", &Default::default(), "key"),
            system: "s".into(),
            // The model reads no schema, and encoding them all would take half of the time.
            tools: vec![tools[0].spec().clone()],
            encoder: rutter_models::ENCODER,
            origin,
        };
        let run = Run {
            model: Arc::new(TrustingModel { life, session }),
            prefix,
            tools,
            env: Arc::default(),
            policy: Arc::new(Policy::new(
                Mode::Full,
                Default::default(),
                &Default::default(),
                Default::default(),
            )),
            warnings: Vec::new(),
            briefings: Vec::new(),
            deferred: Default::default(),
            authorities: self.authorities.clone(),
            max_requests: 1,
            budget: Arc::new(Budget::new(u64::MAX, Default::default())),
            recorder: self.life.clone(),
            children: self.workers(),
            graph_budget: u64::MAX,
            shutdown: Default::default(),
            pause: Default::default(),
        };
        // Now and then the Host is stopped in good order, some way into the run.
        let (world, shutdown) = (self.life.world.clone(), run.shutdown.clone());
        if world.roll(6) == 0 {
            self.runs.spawn(async move {
                world.dawdle(30).await;
                shutdown.cancel();
            });
        }
        let journal = self.journal.clone();
        self.runs.spawn(async move { drop(crate::run(journal, run).await) });
    }
}
