//! The loop: ask the state what is next, commit, act.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use rutter_core::{CallId, Env, Fact, Interruption, Next, Prefix, Repair, Session, spoken};
use rutter_models::{ErrorKind, Model, ModelError, Reply};
use rutter_sandbox::Policy;
use rutter_tools::{Access, Authorities, Catalog, Halted, Resource, Tool};
use tokio_util::sync::CancellationToken;

use crate::dispatch::Dispatcher;
use crate::request::{RequestBuilder, Unseen};
use crate::scheduler::schedule;
use crate::{Budget, Children, Journal, Recorder, Update};

/// All that a run is handed.
pub struct Run {
    pub model: Arc<dyn Model>,
    /// Its system text is used only if the session has none yet.
    pub prefix: Prefix,
    /// By topic. They end the system text, and later changes are told at the end of the context.
    pub briefings: Vec<(String, String)>,
    /// Those of the prefix.
    pub tools: Vec<Arc<dyn Tool>>,
    pub deferred: Catalog,
    pub env: Arc<Env>,
    pub policy: Arc<Policy>,
    /// For the person, as the run starts.
    pub warnings: Vec<String>,
    pub authorities: Arc<Authorities>,
    /// How many requests the provider may be sent at once, by all sessions.
    pub max_requests: usize,
    pub budget: Arc<Budget>,
    pub recorder: Arc<dyn Recorder>,
    pub children: Arc<dyn Children>,
    /// The tokens that the turn's tasks may spend.
    pub graph_budget: u64,
    /// Interrupts the run, so that it can be resumed.
    pub shutdown: CancellationToken,
    /// The same, but only between steps, so that no call is cut off.
    pub pause: CancellationToken,
}

impl Run {
    /// A tool that the interrupted turn has used and that this run would lack.
    pub fn missing_tool(&self, session: &Session) -> Option<String> {
        let (turn, prefix) = session.turn.as_ref().zip(session.prefix.as_ref())?;
        let specs = prefix.tools.iter().chain(session.found_tools());
        let mut used = specs.map(|spec| &spec.name).filter(|name| turn.tools_used.contains(*name));
        used.find(|name| {
            self.tools.iter().all(|tool| tool.spec().name != **name) && !self.deferred.may_have(name)
        })
        .cloned()
    }
}

/// Drives the run that has just been started, until its turn ends or it is interrupted.
pub async fn run(journal: Arc<Journal>, run: Run) -> Result<(), Halted> {
    let (stop, settings, spent_ms, prefix) = journal.decide(|draft| {
        let mut prefix = run.prefix.clone();
        let briefings = run.briefings.iter().map(|(_, text)| text.as_str()).filter(|text| !text.is_empty());
        let fixed = draft.session.fixed_system(&prefix.origin);
        prefix.system = match fixed {
            Some(old) => old.to_owned(),
            None => [prefix.system.as_str()].into_iter().chain(briefings).collect::<Vec<_>>().join("\n\n"),
        };
        let facts = draft.session.brief(&run.briefings, fixed.is_none());
        draft.stage(facts);
        draft.stage(run.warnings.iter().map(|text| Fact::Warning { text: text.clone() }));
        let spent_ms = draft.session.turn.as_ref().map_or(0, |turn| turn.spent_ms);
        (draft.stop.clone(), draft.session.settings.clone(), spent_ms, prefix)
    })?;
    let Some(settings) = settings else { return Ok(()) };

    let (run, workspace, must_stop) = (Arc::new(run), Arc::new(settings.workspace), OnceLock::new());
    let mut agent = Agent {
        dispatcher: Arc::new(Dispatcher {
            journal: journal.clone(),
            run: run.clone(),
            workspace,
            stop: stop.clone(),
        }),
        builder: RequestBuilder::new(prefix),
        journal: &journal,
        run: &run,
        stop: &stop,
        must_stop: &must_stop,
        failures: 0,
        refused: None,
    };
    let time_limit = async {
        let Some(limit_ms) = settings.limits.timeout_ms else { return std::future::pending().await };
        tokio::time::sleep(Duration::from_millis(limit_ms.saturating_sub(spent_ms))).await;
        Fact::failed(format!(
            "the time limit of {:?} was reached (--timeout)",
            Duration::from_millis(limit_ms)
        ))
    };
    let watch = async {
        let halt = async {
            let reason = tokio::select! {
                biased;
                () = run.shutdown.cancelled() => Fact::RunInterrupted { cause: Interruption::Shutdown },
                reason = time_limit => reason,
            };
            must_stop.get_or_init(|| reason);
            stop.cancel();
            journal.nudge();
        };
        let pause = async {
            run.pause.run_until_cancelled(run.budget.spent.cancelled()).await;
            journal.nudge();
        };
        tokio::join!(biased; halt, pause);
    };
    let over = CancellationToken::new();
    let drive = async {
        let _over = over.drop_guard_ref();
        agent.drive().await
    };
    let scheduler = schedule(&journal, &run.children, run.graph_budget, &over);
    let (_, driven, scheduled) = tokio::join!(biased; over.run_until_cancelled(watch), drive, scheduler);
    driven.and(scheduled)
}

struct Agent<'a> {
    journal: &'a Journal,
    run: &'a Run,
    dispatcher: Arc<Dispatcher>,
    builder: RequestBuilder,
    stop: &'a CancellationToken,
    /// The first reason to leave that does not follow from the log.
    must_stop: &'a OnceLock<Fact>,
    /// Requests that have failed since the last reply.
    failures: u32,
    /// A request that was refused for good, which a repair must have changed.
    refused: Option<(Bytes, ModelError)>,
}

impl Agent<'_> {
    async fn drive(&mut self) -> Result<(), Halted> {
        loop {
            let mut changes = self.journal.changes();
            let causes =
                [(&self.run.budget.spent, Interruption::Budget), (&self.run.pause, Interruption::Shutdown)];
            let paused = causes
                .into_iter()
                .find(|(token, _)| token.is_cancelled())
                .map(|(_, cause)| Fact::RunInterrupted { cause });
            let (next, now) = self.journal.decide(|draft| {
                draft.stage(self.builder.prefix_unless_logged(&draft.session).map(Fact::Prefix));
                let next = draft.session.next(self.must_stop.get().cloned().or(paused), draft.now);
                match &next {
                    Some(Next::Ask(facts) | Next::Settle(facts) | Next::Leave(facts)) => {
                        draft.stage(facts.clone())
                    }
                    Some(Next::Call { .. } | Next::Wait { .. }) | None => {}
                }
                (next, draft.now)
            })?;
            match next {
                Some(Next::Ask(_)) => self.ask().await?,
                // The reply and its calls go to disk with the first T1.
                Some(Next::Call { calls, stop }) => self.dispatcher.batch(calls, stop).await?,
                Some(Next::Settle(_)) => {}
                Some(Next::Wait { until }) => {
                    self.journal.commit().await?;
                    let patience =
                        until.map_or(Duration::MAX, |until| Duration::from_millis(until.saturating_sub(now)));
                    tokio::time::timeout(patience, changes.changed()).await.ok();
                }
                Some(Next::Leave(_)) | None => return self.journal.commit().await,
            }
        }
    }

    async fn ask(&mut self) -> Result<(), Halted> {
        self.journal.commit().await?;
        let items = self.journal.read(|session| self.builder.unseen(session));
        let is_summary = matches!(items, Unseen::Summary(..));
        let body = self.builder.build(items, &*self.journal.store).await;
        let body = body.map_err(|error| self.journal.fail(&error))?;
        if let Some((_, error)) = self.refused.take().filter(|(refused, _)| *refused == body) {
            self.must_stop.get_or_init(|| Fact::failed(error.to_string()));
            return Ok(());
        }
        let respond = async {
            let provider = Resource::Provider(self.run.prefix.origin.provider.clone());
            let slot =
                self.run.authorities.enqueue(provider, Access::Shared { limit: self.run.max_requests });
            slot.granted().await;
            let show = |delta| {
                if !is_summary {
                    self.journal.publish(Update::Delta(delta));
                }
            };
            self.run.model.respond(body.clone(), &show).await
        };
        match self.stop.run_until_cancelled(respond).await {
            Some(Ok(reply)) => self.take_reply(reply, is_summary),
            Some(Err(error)) => self.take_failure(body, error).await,
            None => Ok(()),
        }
    }

    fn take_reply(
        &mut self,
        Reply { blocks, calls, stop, usage }: Reply,
        is_summary: bool,
    ) -> Result<(), Halted> {
        self.failures = 0;
        self.run.budget.spend(usage.fresh(), &self.journal.feed);
        self.journal.decide(|draft| {
            if is_summary {
                return draft.stage(draft.session.judge_summary(&spoken(&blocks), stop, usage));
            }
            draft.stage([Fact::ModelResponse { blocks, stop, usage }]);
            for proposed in calls {
                let (call, name) = (CallId::nth(draft.session.calls + 1), proposed.name);
                draft.stage([Fact::FunctionCall { call, name, parent: None, arguments: proposed.arguments }]);
            }
        })
    }

    /// Repairs the request, waits, or gives up. A refused request is never sent again unchanged.
    async fn take_failure(&mut self, body: Bytes, error: ModelError) -> Result<(), Halted> {
        if error.kind == ErrorKind::Overflow
            && let Some(facts) = self.journal.read(Session::after_overflow)
        {
            let is_summary = matches!(facts[..], [Fact::SummaryResponse { .. }]);
            let retry = Fact::ModelRetry { error: format!("making room, as {}", error.cause), wait_ms: 0 };
            // A summary of the same few items may well be asked for again, and gives up by its own count.
            self.refused = (!is_summary).then_some((body, error));
            return self.journal.stage((!is_summary).then_some(retry).into_iter().chain(facts));
        }
        if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Image | ErrorKind::Reasoning)
            && let Some(facts) = self.journal.read(|session| session.after_refusal(&error.cause))
        {
            return self.journal.stage(facts);
        }
        let can = |repair: &Repair| self.journal.read(|session| session.can_repair(*repair));
        let repair = match error.kind {
            ErrorKind::Reasoning => Some(Repair::Reasoning),
            // A server that takes no images may refuse them in any words.
            ErrorKind::Image | ErrorKind::Rejected => Some(Repair::Images { keep: 0 }),
            _ => None,
        };
        if let Some(repair) = repair.filter(can) {
            let what = if repair == Repair::Reasoning { "earlier reasoning" } else { "the images" };
            let cause = format!("leaving out {what}, as the request was refused: {}", error.cause);
            self.refused = Some((body, error));
            return self
                .journal
                .stage([Fact::ModelRetry { error: cause, wait_ms: 0 }, Fact::ContextRepaired(repair)]);
        }

        self.failures += 1;
        let jitter = self.journal.decide(|draft| u64::from(draft.head.digest.0[0]) * 257)?;
        if let Some(wait) = error.retry_wait(self.failures, jitter) {
            self.journal
                .stage([Fact::ModelRetry { error: error.cause, wait_ms: wait.as_millis() as u64 }])?;
            self.journal.commit().await?;
            self.stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            return Ok(());
        }

        let mut reason = error.to_string();
        if error.kind == ErrorKind::Overflow && can(&Repair::Unanswered) {
            // Left in, the message would sink every later turn too.
            self.journal.stage([Fact::ContextRepaired(Repair::Unanswered)])?;
            reason.push_str(" (the message was left out of the conversation)");
        }
        self.must_stop.get_or_init(|| Fact::failed(reason));
        Ok(())
    }
}
