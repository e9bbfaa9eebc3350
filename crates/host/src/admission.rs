//! Starting, steering, resuming and cancelling turns.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rutter_core::{CallId, Input, InputId, Message, Refusal, Seq, SessionId, Settings, Status, TurnOptions};
use rutter_protocol::{
    CancelTurn, Code, Delivery, Resolve, ResumeTurn, RpcError, StartTurn, Submit, Submitted,
};
use rutter_runtime::{Journal, Run, Update};
use rutter_store::StoreError;
use rutter_tools::Halted;

use crate::errors::About;
use crate::host::Host;
use crate::prepare::kept;
use crate::slot::Slot;

/// How long the processes of a crashed run get to die before a resume is refused.
const OLD_PROCESS_PATIENCE: Duration = Duration::from_secs(3);

/// A session that is named, or the one that the input opens.
pub(crate) fn target(session: Option<&SessionId>, input: &InputId) -> SessionId {
    session.cloned().unwrap_or_else(|| SessionId::opened_by(input))
}

impl Host {
    /// Returns where the turn starts in the log, also when the message was sent before.
    pub(crate) async fn start(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        request: StartTurn,
    ) -> Result<Seq, RpcError> {
        Ok(self.admit(slot, request, false).await?.1)
    }

    pub(crate) async fn submit(self: &Arc<Self>, request: Submit) -> Result<Submitted, RpcError> {
        let Submit { session, id, message, caller } = request;
        let slot = self.slot(&target(session.as_ref(), &id));
        let (delivery, _) = self.admit(&slot, StartTurn { session, id, message, caller }, true).await?;
        Ok(Submitted { session: slot.place.id.clone(), delivery })
    }

    async fn admit(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        StartTurn { session, id: input, message, caller }: StartTurn,
        may_join: bool,
    ) -> Result<(Delivery, Seq), RpcError> {
        let id = &slot.place.id;
        self.check_message(id, &message).await?;
        // A new session is created only for a turn that can start.
        let mut prepared = None;
        if session.is_none() {
            prepared = Some(self.prepare(slot, message.options.clone(), &caller).await?);
            match self.store.create(id, None).await {
                Ok(()) | Err(StoreError::Exists(_)) => {}
                Err(error) => return Err(error).about(id),
            }
        }
        let (mut desk, journal) = slot.open().await?;
        let logged = || journal.read(|session| session.inputs.get(&input).copied());
        if let Some(seq) = logged() {
            return Ok((Delivery::Duplicate, seq));
        }
        let admitted = match journal.read(|session| session.check_free()) {
            Err(Refusal::Busy) if may_join => {
                let delivery = if message.queued { Delivery::Queued } else { Delivery::Steered };
                // Should the turn end meanwhile, its driver waits for the desk and then finds the message.
                journal.deliver(&input, &Input::Message(message)).await.about(id)?;
                (delivery, logged().unwrap_or_default())
            }
            Err(refusal) => return Err(refusal).about(id),
            Ok(()) => {
                let (settings, run) = match prepared {
                    Some(prepared) => prepared,
                    None => {
                        self.prepare(slot, message.options.clone().or(journal.read(kept)), &caller).await?
                    }
                };
                if journal.read(|session| session.turn.is_some()) {
                    old_processes_are_dead(slot).await.map_err(|why| Code::PARKED.because(why))?;
                }
                let started = journal.start(Some((input, message)), settings).await.about(id)?;
                self.launch(slot, journal, run).await;
                (Delivery::Started, started)
            }
        };
        desk.caller = Some(caller);
        Ok(admitted)
    }

    pub(crate) async fn resume(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        request: ResumeTurn,
    ) -> Result<Seq, RpcError> {
        let ResumeTurn { session: id, options, caller } = request;
        let (mut desk, journal) = slot.open().await?;
        let (old, earlier) = journal
            .read(|session| {
                session.check_free()?;
                let old = session.settings.clone().filter(|_| session.turn.is_some());
                let earlier = match (&session.turn, session.backlog()) {
                    (Some(_), _) => old.clone().map(TurnOptions::from).unwrap_or_default(),
                    (None, Some(waiting)) => waiting.clone().or(kept(session)),
                    (None, None) => return Err(Refusal::NothingToResume),
                };
                Ok((old, earlier))
            })
            .about(&id)?;
        // A person who names the workspace vouches for it.
        let old = old.filter(|_| options.workspace.is_none());
        let checked = async {
            let (settings, run) = self.prepare(slot, options.or(earlier), &caller).await?;
            let same = same_world(slot, &journal, old.as_ref(), &settings, &run).await;
            same.map_err(|why| Code::PARKED.because(format!("session {id} cannot be resumed: {why}")))?;
            Ok::<_, RpcError>((settings, run))
        };
        let (settings, run) = match checked.await {
            Err(error) if error.code == Code::PARKED => {
                return journal.block(&error.message).await.about(&id).and(Err(error));
            }
            checked => checked?,
        };
        let started = journal.resume(settings).await.about(&id)?;
        desk.caller = Some(caller);
        self.launch(slot, journal, run).await;
        Ok(started)
    }

    pub(crate) async fn cancel(
        &self,
        CancelTurn { session: id, id: input }: CancelTurn,
    ) -> Result<(), RpcError> {
        let slot = self.slot(&id);
        let (_desk, journal) = slot.open().await?;
        let turn = journal.read(|session| session.turn.as_ref().map_or(0, |turn| turn.started));
        journal.deliver(&input, &Input::Cancel { turn }).await.about(&id)?;
        drop(slot.running.lock().await);
        Ok(())
    }

    pub(crate) async fn resolve(&self, request: Resolve) -> Result<Vec<CallId>, RpcError> {
        let Resolve { session: id, id: input, call, decision } = request;
        let slot = self.slot(&id);
        let (_desk, journal) = slot.open().await?;
        journal.deliver(&input, &Input::Resolve { call, decision }).await.about(&id)?;
        Ok(journal.read(|session| session.parked()).into_iter().map(|parked| parked.call).collect())
    }

    async fn check_message(&self, session: &SessionId, message: &Message) -> Result<(), RpcError> {
        message.check().about(session)?;
        // An event that names a missing blob would make the session unsendable.
        for image in &message.images {
            let missing =
                |_| Code::INVALID_PARAMS.because("an image of the message was not stored with image/put");
            self.store.get(image.blob).await.map_err(missing)?;
        }
        Ok(())
    }

    /// Drives the run that the caller, who holds the desk, has just started.
    async fn launch(self: &Arc<Self>, slot: &Arc<Slot>, journal: Arc<Journal>, run: Run) {
        let running = slot.running.clone().lock_owned().await;
        let (host, slot, in_use) = (self.clone(), slot.clone(), self.in_use());
        self.turns.spawn(slot.clone().drivers.track_future(async move {
            let _in_use = in_use;
            let id = &slot.place.id;
            let ended = AssertUnwindSafe(rutter_runtime::run(journal.clone(), run)).catch_unwind().await;
            let panicked = |_| Err(Halted(format!("internal error; see {}", host.root.host_log().display())));
            if let Err(halted) = ended.unwrap_or_else(panicked) {
                tracing::error!("session {id} halted: {}", journal.halt(halted));
            }
            slot.sandbox.shutdown().await;
            drop(running);
            if !journal.is_halted()
                && let Err(error) = host.start_backlog(&slot).await
            {
                slot.place.feed.send(Update::Halted(Halted(error.message))).ok();
            }
        }));
    }

    /// Starts a turn for a message that was queued behind the last one. Boxed, as it recurs by `launch`.
    fn start_backlog<'a>(
        self: &'a Arc<Self>,
        slot: &'a Arc<Slot>,
    ) -> futures_util::future::BoxFuture<'a, Result<(), RpcError>> {
        Box::pin(async move {
            let (mut desk, journal) = slot.open().await?;
            if journal.read(|session| session.status()) == Status::Running {
                return Ok(());
            }
            let waiting = journal.read(|session| {
                let options = session.backlog().filter(|_| session.turn.is_none())?;
                Some(options.clone().or(kept(session)))
            });
            let caller = desk.caller.take().filter(|_| !self.stopping.is_cancelled());
            let Some((options, caller)) = waiting.zip(caller) else { return Ok(()) };
            let (settings, run) = self.prepare(slot, options, &caller).await?;
            journal.start(None, settings).await.about(&slot.place.id)?;
            desk.caller = Some(caller);
            self.launch(slot, journal, run).await;
            Ok(())
        })
    }
}

async fn same_world(
    slot: &Slot,
    journal: &Journal,
    old: Option<&Settings>,
    new: &Settings,
    run: &Run,
) -> Result<(), String> {
    if old.is_some_and(|old| old.workspace_id != new.workspace_id) {
        let path = new.workspace.display();
        return Err(format!("another folder has taken the place of {path}. To go on there, add -C {path}"));
    }
    if let Some(tool) = journal.read(|session| run.missing_tool(session)) {
        return Err(format!("its turn uses the tool {tool}, which is gone. Send a new message instead"));
    }
    old_processes_are_dead(slot).await
}

async fn old_processes_are_dead(slot: &Slot) -> Result<(), String> {
    let _ended = slot.running.lock().await;
    rutter_sandbox::await_vacant(&slot.folder, OLD_PROCESS_PATIENCE)
        .await
        .map_err(|survivors| survivors.to_string())
}
