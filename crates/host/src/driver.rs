//! Keeps a session going: launches each run, and finds what follows it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rutter_core::{Input, Interruption, Refusal, Seq, Session, TurnOptions};
use rutter_protocol::{Caller, Code, RpcError, new_input_id, view};
use rutter_runtime::{NetworkGate, Run};
use rutter_tools::Halted;
use tokio_util::sync::CancellationToken;

use crate::errors::About;
use crate::host::Host;
use crate::prepare::kept;
use crate::slot::{Desk, Slot};

/// Whether a turn that a crash or a limit interrupted may go on.
pub(crate) enum Restart {
    No,
    /// This client has just spoken to it, and lends its environment if the turn's own is gone.
    For(Caller),
}

impl Host {
    /// Starts the run that the session is ready for, if there is one. Boxed, as it recurs by `launch`.
    pub(crate) fn proceed<'a>(
        self: &'a Arc<Self>,
        desk: &'a mut Desk<'_>,
        restart: Restart,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (ready, message) = desk.journal.read(|session| match &session.turn {
                None => (session.backlog().is_some(), session.backlog().map(|unsent| unsent.seq)),
                Some(turn) => {
                    let allowed = matches!(restart, Restart::For(_))
                        || matches!(
                            turn.interrupted,
                            Some(Interruption::Waiting | Interruption::Reconfigured)
                        );
                    (allowed && session.can_go_on(), None)
                }
            });
            let lent = if let Restart::For(caller) = restart { Some(caller) } else { None };
            // A firing runs with the Host's own environment, never the last client's.
            let is_firing = desk.journal.read(|session| {
                session.turn.is_none() && session.backlog().is_some_and(|unsent| unsent.wakeup.is_some())
            });
            let caller = if is_firing {
                Some(self.firing_caller(&desk.journal))
            } else {
                desk.caller_for(message).or(lent)
            };
            let caller =
                caller.filter(|_| ready && !self.stopping.is_cancelled() && !self.pausing.is_cancelled());
            if let Some(caller) = caller
                && let Err(error) = self.start_next_run(desk, TurnOptions::default(), caller).await
            {
                desk.journal.stall(&error.message).await;
            }
        })
    }

    /// Resumes the interrupted turn, or starts one for the message that is waiting.
    pub(crate) async fn start_next_run(
        self: &Arc<Self>,
        desk: &mut Desk<'_>,
        options: TurnOptions,
        caller: Caller,
    ) -> Result<Seq, RpcError> {
        let (journal, id) = (desk.journal.clone(), &desk.slot.place.id);
        let (workspace_id, earlier) = journal.read(continued).about(id)?;
        // A person who names the workspace vouches for it. A worker makes it from the log's own image.
        let workspace_id = workspace_id.filter(|_| options.workspace.is_none() && self.lease().is_none());
        let parked = |why: String| Code::PARKED.because(format!("session {id} cannot be resumed: {why}"));
        let checked = async {
            let (settings, run) = self.prepare(desk.slot, options.or(earlier), &caller).await?;
            if workspace_id.is_some_and(|old| old != settings.workspace_id) {
                let path = settings.workspace.display();
                return Err(parked(format!(
                    "another folder has taken the place of {path}. To go on there, add -C {path}"
                )));
            }
            if let Some(tool) = journal.read(|session| run.missing_tool(session)) {
                return Err(parked(format!(
                    "its turn uses the tool {tool}, which is gone. Send a new message instead"
                )));
            }
            if !settings.ask {
                for child in journal.read(|session| {
                    session.graph.running().filter_map(|task| task.child.clone()).collect::<Vec<_>>()
                }) {
                    let calls = self.parked_calls_of(&child).await;
                    if !calls.is_empty() {
                        return Err(Code::PARKED.because(view::parked_calls(&child, &calls)));
                    }
                }
            }
            desk.await_old_processes().await?;
            Ok((settings, run))
        };
        let (settings, run) = match checked.await {
            Err(error) if error.code == Code::PARKED => {
                return journal.block(&error.message).await.about(id).and(Err(error));
            }
            checked => checked?,
        };
        let started = journal.resume(settings).await.about(id)?;
        self.launch(desk, run, caller).await;
        Ok(started)
    }

    /// Drives the run that has just been started.
    pub(crate) async fn launch(self: &Arc<Self>, desk: &mut Desk<'_>, mut run: Run, caller: Caller) {
        if let Some(lease) = self.lease() {
            lease.brief(&desk.journal, &mut run);
        }
        *desk.slot.pause.lock() = run.pause.clone();
        *desk.slot.spent.lock() = run.budget.spent.clone();
        let (over, superseded) = desk.begin_run(caller).await;
        let (host, slot, journal, in_use) =
            (self.clone(), desk.slot.clone(), desk.journal.clone(), self.in_use());
        tokio::spawn(host.clone().watch_jobs(slot.clone(), over.clone(), superseded));
        self.turns.spawn(desk.slot.drivers.track_future(async move {
            let (_in_use, over) = (in_use, over.drop_guard());
            let gate = Arc::new(NetworkGate { journal: journal.clone(), policy: run.policy.clone() });
            let standing = journal.read(|session| run.policy.with(&session.grants));
            slot.sandbox.begin(&standing, gate, run.env.clone()).await;
            let ended = AssertUnwindSafe(rutter_runtime::run(journal.clone(), run)).catch_unwind().await;
            let panicked = |_| Err(Halted(format!("internal error; see {}", host.root.host_log().display())));
            if let Err(halted) = ended.unwrap_or_else(panicked) {
                tracing::error!("session {} halted: {}", slot.place.id, journal.halt(halted));
            }
            if journal.is_halted() || host.stopping.is_cancelled() {
                slot.sandbox.shutdown().await;
            } else if journal.read(wants_jobs) {
                slot.sandbox.rest().await;
            } else {
                slot.sandbox.end_turn().await;
            }
            drop(over);
            if !journal.is_halted()
                && let Ok(mut desk) = slot.open().await
            {
                host.proceed(&mut desk, Restart::No).await;
            }
        }));
    }

    /// Tells the model of each job that ends, and keeps the Host alive for jobs and services, until the next run
    /// takes over.
    async fn watch_jobs(
        self: Arc<Self>,
        slot: Arc<Slot>,
        run_over: CancellationToken,
        superseded: CancellationToken,
    ) {
        let _in_use = self.in_use();
        loop {
            let was_over = run_over.is_cancelled();
            match superseded.run_until_cancelled(slot.sandbox.next_ended_job()).await {
                Some(Some(text)) => self.wake(&slot, text).await,
                Some(None) if !was_over => {
                    run_over.run_until_cancelled(slot.sandbox.job_started()).await;
                }
                _ => break,
            }
        }
        superseded.run_until_cancelled(slot.sandbox.services_ended()).await;
    }

    async fn wake(self: &Arc<Self>, slot: &Arc<Slot>, text: String) {
        let Ok(mut desk) = slot.open().await else { return };
        if desk.journal.read(wants_jobs)
            && desk.journal.deliver(&new_input_id(), &Input::Wake { text }).await.is_ok()
        {
            self.proceed(&mut desk, Restart::No).await;
        }
    }
}

pub(crate) fn wants_jobs(session: &Session) -> bool {
    session.turn.is_some() || session.settings.as_ref().is_some_and(|settings| settings.keep_jobs)
}

/// The workspace that the next run must find, if it continues a turn, and the options that it keeps.
fn continued(session: &Session) -> Result<(Option<String>, TurnOptions), Refusal> {
    session.check_free()?;
    if session.turn.is_some() {
        let old = session.settings.clone();
        return Ok((
            old.as_ref().map(|old| old.workspace_id.clone()),
            TurnOptions { mode: session.chosen.mode, ..TurnOptions::default() }
                .or(old.map_or_else(|| session.chosen.clone(), TurnOptions::from)),
        ));
    }
    let waiting = session.next_message().ok_or(Refusal::NothingToResume)?;
    Ok((None, waiting.message.options.clone().or(kept(session))))
}
