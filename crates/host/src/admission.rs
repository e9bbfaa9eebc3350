//! What clients ask of a session: start, steer, resume, cancel, answer.

use std::sync::Arc;

use rutter_core::{Grant, Input, InputId, Message, Mode, Prompt, Refusal, Seq, Session, SessionId};
use rutter_protocol::{
    Caller, CancelTurn, Code, Configure, Delivery, ResumeTurn, RpcError, StartTurn, Submit, Submitted,
};
use rutter_runtime::Journal;

use crate::driver::Restart;
use crate::errors::{self, About, blocking};
use crate::host::Host;
use crate::prepare::kept;
use crate::slot::Slot;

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
            Journal::create(&*self.store, id, None).await.about(id)?;
        }
        let mut desk = slot.open().await?;
        let journal = desk.journal.clone();
        let logged = || journal.read(|session| session.inputs.get(&input).copied());
        if let Some(seq) = logged() {
            return Ok((Delivery::Duplicate, seq));
        }
        let joins = may_join && journal.read(|session| session.takes_steering());
        if !joins {
            journal.read(|session| session.check_idle()).about(id)?;
        }
        // What would keep the message's own turn from starting is said before it is accepted.
        if prepared.is_none() && (!joins || message.queued) {
            prepared =
                Some(self.prepare(slot, message.options.clone().or(journal.read(kept)), &caller).await?);
        }
        if let Some((settings, run)) = prepared.filter(|_| !joins) {
            desk.await_old_processes().await?;
            self.stop_tasks(&desk).await?;
            let started = journal.start(input, message, settings).await.about(id)?;
            self.launch(&mut desk, run, caller).await;
            return Ok((Delivery::Started, started));
        }
        let delivery = if message.queued { Delivery::Queued } else { Delivery::Steered };
        journal.deliver(&input, &Input::Message(message)).await.about(id)?;
        let seq = logged().unwrap_or_default();
        desk.remember_sender(seq, caller.clone());
        self.proceed(&mut desk, Restart::For(caller)).await;
        Ok((delivery, seq))
    }

    pub(crate) async fn resume(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        request: ResumeTurn,
    ) -> Result<Seq, RpcError> {
        self.start_next_run(&mut slot.open().await?, request.options, request.caller).await
    }

    pub(crate) async fn cancel(
        self: &Arc<Self>,
        CancelTurn { session: id, id: input, seen }: CancelTurn,
    ) -> Result<(), RpcError> {
        let slot = self.slot(&id);
        let desk = slot.open().await?;
        let turn = desk.journal.read(|session| session.turn.as_ref().map(|turn| turn.started));
        if turn.zip(seen).is_some_and(|(started, seen)| started > seen) {
            return Err(Refusal::NotRunning).about(&id);
        }
        if !desk.journal.read(|session| session.inputs.contains_key(&input)) {
            Box::pin(self.stop_tasks(&desk)).await?;
        }
        desk.journal.deliver(&input, &Input::Cancel { turn: turn.unwrap_or(0) }).await.about(&id)?;
        // A repeated cancel may find a later turn running, which is none of its business.
        let spared =
            desk.journal.read(|session| session.turn.as_ref().is_some_and(|turn| !turn.cancel_requested));
        let run_over = desk.run_over.clone();
        drop(desk);
        if !spared {
            run_over.cancelled().await;
            if turn.is_some() {
                slot.stop_jobs_unless_kept().await;
            }
        }
        Ok(())
    }

    pub(crate) async fn configure(
        self: &Arc<Self>,
        Configure { session, id, options }: Configure,
    ) -> Result<(), RpcError> {
        self.check_tenant(&options, None)?;
        if options.mode == Some(Mode::Full) {
            let minimum = self.slot(&session).open().await?.journal.read(crate::prepare::kept).substrate;
            crate::prepare::check_mode(Mode::Full, minimum)?;
        }
        self.tell(
            &session,
            &id,
            Input::Configure { mode: options.mode, model: options.model, graph: options.graph },
            None,
        )
        .await?;
        // Kept jobs must not go on writing in a mode that says nothing can.
        if options.mode == Some(Mode::ReadOnly) {
            let slot = self.slot(&session);
            let desk = slot.open().await?;
            let was_wider =
                |session: &Session| session.settings.as_ref().is_some_and(|it| it.mode != Mode::ReadOnly);
            if desk.journal.read(|session| !session.is_running() && was_wider(session)) {
                slot.sandbox.shutdown().await;
            }
        }
        Ok(())
    }

    /// Takes in a person's word. With a `caller` to supply an environment, the turn goes on if it can.
    pub(crate) async fn tell(
        self: &Arc<Self>,
        id: &SessionId,
        input_id: &InputId,
        input: Input,
        caller: Option<Caller>,
    ) -> Result<(), RpcError> {
        let slot = self.slot(id);
        let mut desk = slot.open().await?;
        // A fleet's configuration is its operator's, so there the grant lasts for the session.
        if let Input::Approve { approval: wanted, grant: Grant::Always, .. } = input
            && self.fleet().is_none()
        {
            let permissions =
                desk.journal.read(|session| session.prompts()).into_iter().find_map(|prompt| match prompt {
                    Prompt::Approval { id, approval } if id == wanted => Some(approval.permissions),
                    _ => None,
                });
            let root = self.root.clone();
            let grants = permissions.unwrap_or_default();
            blocking(move || rutter_config::remember(root.path(), &grants).map_err(errors::config)).await?;
        }
        desk.journal.deliver(input_id, &input).await.about(id)?;
        if let Some(caller) = caller {
            self.proceed(&mut desk, Restart::For(caller)).await;
        }
        Ok(())
    }

    async fn check_message(&self, session: &SessionId, message: &Message) -> Result<(), RpcError> {
        message.check().about(session)?;
        for image in &message.images {
            let missing =
                |_| Code::INVALID_PARAMS.because("an image of the message was not stored with image/put");
            self.store.get(image.blob).await.map_err(missing)?;
        }
        Ok(())
    }
}
