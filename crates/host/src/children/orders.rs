//! What the Host that owns a child does on its supervisor's word.

use std::path::PathBuf;
use std::sync::Arc;

use rutter_core::{Input, Message, Mode, Session, SessionId, TurnOptions};
use rutter_protocol::{Caller, RpcError, TaskBrief, TaskTerms, new_input_id};
use rutter_runtime::Journal;
use rutter_tools::Halted;

use crate::driver::Restart;
use crate::errors::About;
use crate::host::Host;
use crate::slot::{Desk, Slot};

/// Where a child is to work, and what it must be told of that place.
pub(crate) struct Furnished {
    pub(crate) workspace: PathBuf,
    pub(crate) notes: String,
}

/// Whether the child's turn has more rights than its supervisor has now.
pub(crate) fn exceeds(child: &Session, ceiling: Mode) -> bool {
    child.turn.is_some() && child.chosen.mode.or(child.settings.as_ref().map(|it| it.mode)) > Some(ceiling)
}

impl Host {
    /// Starts the child on its message, unless it has had that. `furnish` is awaited only if it is free to start.
    pub(crate) async fn hand_over(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        TaskBrief { supervisor, fork_at, input, message, options }: TaskBrief,
        caller: Caller,
        furnish: impl Future<Output = Result<Furnished, RpcError>>,
    ) -> Result<(), RpcError> {
        let id = &slot.place.id;
        Journal::create(&*self.store, id, fork_at.map(|seq| (&supervisor, seq))).await.about(id)?;
        let mut desk = slot.open().await?;
        let journal = desk.journal.clone();
        if journal.read(|session| session.inputs.contains_key(&input)) {
            return Ok(());
        }
        // At once: until then a fork is its supervisor, cut off in a turn that could be resumed.
        if fork_at.is_some() {
            adopt(&journal, &supervisor).await.about(id)?;
        }
        journal.read(Session::check_idle).about(id)?;
        desk.run_over.cancelled().await;
        let Furnished { workspace, notes } = furnish.await?;
        let options = TurnOptions { workspace: Some(workspace), ..options };
        let (settings, run) = self.prepare(slot, options.clone(), &caller).await?;
        adopt(&journal, &supervisor).await.about(id)?;
        let message = Message { text: message + &notes, options, ..Message::default() };
        journal.start(input, message, settings).await.about(id)?;
        self.launch(&mut desk, run, caller).await;
        Ok(())
    }

    /// Lowers its mode to the supervisor's, and has it go on for `caller` if the terms say so.
    pub(crate) async fn tend(
        self: &Arc<Self>,
        desk: &mut Desk<'_>,
        terms: TaskTerms,
        caller: Option<Caller>,
    ) -> Result<(), RpcError> {
        if desk.journal.read(|session| exceeds(session, terms.mode)) {
            let lower = Input::Configure { mode: Some(terms.mode), model: None, graph: None };
            desk.journal.deliver(&new_input_id(), &lower).await.about(&desk.slot.place.id)?;
        }
        let Some(caller) = caller.filter(|_| terms.goes_on) else { return Ok(()) };
        if desk.journal.read(Session::can_go_on) && !self.stopping.is_cancelled() {
            let options = TurnOptions { ask: Some(terms.ask), ..TurnOptions::default() };
            self.start_next_run(desk, options, caller).await?;
        } else {
            self.proceed(desk, Restart::For(caller)).await;
        }
        Ok(())
    }
}

async fn adopt(child: &Journal, supervisor: &SessionId) -> Result<(), Halted> {
    if child.read(|session| session.summary().parent.is_some()) {
        return Ok(());
    }
    child.branch(Some(supervisor.clone())).await
}
