//! Schedules and webhooks, as clients set and see them.

mod clock;
mod firing;
mod hooks;
mod signature;
mod times;

use std::sync::Arc;

use futures_util::FutureExt;
use rutter_core::{
    Input, Millis, Session, SessionId, Standing, Status, Summary, Trigger, TurnOptions, Wakeup, WakeupChange,
    WakeupId,
};
use rutter_protocol::*;
use rutter_runtime::Journal;
use rutter_store::Filter;

pub(crate) use self::clock::Alarms;
use crate::admission::target;
use crate::errors::{About, storage};
use crate::host::{Host, now};
use crate::peer::Peer;
use crate::prepare::kept;
use crate::routes::{Routed, route};
use crate::slot::Slot;

/// For a State Root, or a tenant. Listing their wake-ups reads each one's log.
const MAX_SESSIONS: usize = 1000;

pub(crate) async fn respond(host: &Arc<Host>, peer: &Peer, frame: &Frame<'_>) -> Routed {
    route! { host, peer, frame,
        AddWakeup(request) => host.add_wakeup(request).boxed().await,
        ListWakeups(request) => host.list_wakeups(request.session).boxed().await,
        ChangeWakeup(request) => host.change_wakeup(request).boxed().await,
        GetEndpoint(request) => host.endpoint(request).boxed().await,
        DeliverHook(request) => host.deliver_hook(request).boxed().await,
    }
}

impl Host {
    async fn add_wakeup(self: &Arc<Self>, request: AddWakeup) -> Result<AddedWakeup, RpcError> {
        let AddWakeup { session, id: input, prompt, when, options, caller } = request;
        let slot = self.slot(&target(session.as_ref(), &input));
        let id = &slot.place.id;
        let (trigger, due) = times::plan(when, now()).map_err(|error| Code::INVALID_PARAMS.because(error))?;
        let wakeup = Wakeup { id: WakeupId::set_by(&input), prompt, trigger, due };
        wakeup.check().about(id)?;
        let sleepers = self.sleepers().await?;
        if sleepers.len() >= MAX_SESSIONS && sleepers.iter().all(|(other, _)| other != id) {
            let advice = "remove some, or add this to one of them";
            return Err(
                Code::QUOTA.because(format!("{MAX_SESSIONS} sessions have wake-ups already; {advice}"))
            );
        }
        let options = match session {
            Some(_) => self.read_session(id, |session| next_options(id, session)).await??,
            None => options,
        };
        let (options, warning) = self.rehearse(&slot, options, caller).boxed().await?;
        if wakeup.trigger == Trigger::Webhook && self.fleet().is_none() {
            self.listen_for_hooks().await?;
        }
        if session.is_none() {
            Journal::create(&*self.store, id, None).await.about(id)?;
        }
        let added = AddedWakeup { session: id.clone(), wakeup: wakeup.id.clone(), due, warning };
        let change = WakeupChange::Set { wakeup, opening: Some(options.into()) };
        slot.open().await?.journal.deliver(&input, &Input::Wakeup(change)).await.about(id)?;
        self.alarms.changed.notify_one();
        Ok(added)
    }

    /// What a firing would run with. If only the caller's environment lets it start, also a warning.
    async fn rehearse(
        self: &Arc<Self>,
        slot: &Slot,
        options: TurnOptions,
        caller: Caller,
    ) -> Result<(TurnOptions, Option<String>), RpcError> {
        let alone = Caller { directory: caller.directory.clone(), env: self.own_env(), ..Caller::default() };
        let (settings, warning) = match self.prepare(slot, options.clone(), &alone).boxed().await {
            Ok((settings, _)) => (settings, None),
            Err(error) if caller.env == alone.env => return Err(error),
            Err(error) => {
                let warning = format!(
                    "as things stand, its turns cannot start, as they do not get this shell's variables: {error}"
                );
                (self.prepare(slot, options.clone(), &caller).boxed().await?.0, Some(warning))
            }
        };
        Ok((TurnOptions { source: options.source, ..settings.into() }, warning))
    }

    async fn change_wakeup(self: &Arc<Self>, request: ChangeWakeup) -> Result<(), RpcError> {
        let ChangeWakeup { session: id, id: input, wakeup, action } = request;
        let slot = self.slot(&id);
        let desk = slot.open().await?;
        let change = match action {
            WakeupAction::Remove => WakeupChange::Remove { wakeup },
            WakeupAction::Pause => WakeupChange::Pause { wakeup },
            WakeupAction::Resume => {
                let standing =
                    desk.journal.read(|session| session.wakeups.get(&wakeup).cloned()).about(&id)?;
                if standing.wakeup.trigger == Trigger::Webhook && self.fleet().is_none() {
                    self.listen_for_hooks().await?;
                }
                WakeupChange::Resume { wakeup, due: due_on_resuming(&standing)? }
            }
        };
        desk.journal.deliver(&input, &Input::Wakeup(change)).await.about(&id)?;
        self.alarms.changed.notify_one();
        Ok(())
    }

    async fn list_wakeups(self: &Arc<Self>, only: Option<SessionId>) -> Result<Vec<WakeupEntry>, RpcError> {
        let mut all = Vec::new();
        let sessions = match only {
            Some(id) => vec![id],
            None => self.sleepers().await?.into_iter().map(|(id, _)| id).collect(),
        };
        for id in &sessions {
            match self.read_session(id, |session| entries(id, session)).await {
                Ok(entries) => all.extend(entries),
                // One session that is damaged, or has just been deleted, hides no other.
                Err(error) if sessions.len() > 1 && matches!(error.code, Code::DAMAGED | Code::NOT_FOUND) => {
                }
                Err(error) => return Err(error),
            }
        }
        let is_webhook = |entry: &WakeupEntry| entry.standing.wakeup.trigger == Trigger::Webhook;
        if self.fleet().is_none()
            && all.iter().any(is_webhook)
            && let Err(deaf) = self.listen_for_hooks().await
        {
            for entry in all.iter_mut().filter(|entry| is_webhook(entry)) {
                entry.obstacle = Some(deaf.message.clone());
            }
        }
        all.sort_by_key(|entry| (entry.standing.paused, entry.standing.wakeup.due.unwrap_or(Millis::MAX)));
        Ok(all)
    }

    /// The sessions that have a schedule or a webhook.
    async fn sleepers(&self) -> Result<Vec<(SessionId, Summary)>, RpcError> {
        self.store.list(Filter { with_wakeups: true, ..Filter::default() }).await.map_err(storage)
    }
}

fn next_options(id: &SessionId, session: &Session) -> Result<TurnOptions, RpcError> {
    session.check_here().about(id)?;
    let workspace = session.summary().workspace;
    if workspace.as_os_str().is_empty() {
        return Err(Code::INVALID_PARAMS.because(format!(
            "session {id} has no workspace yet; first run a turn in it, in the folder you want"
        )));
    }
    Ok(kept(session).or(TurnOptions { workspace: Some(workspace), ..TurnOptions::default() }))
}

/// What fell due during the pause is left out, unless it was to fire only once.
fn due_on_resuming(Standing { wakeup, paused, .. }: &Standing) -> Result<Option<Millis>, RpcError> {
    let now = now();
    let Some(missed) = wakeup.due.filter(|due| *paused && *due <= now) else { return Ok(wakeup.due) };
    let next = times::next(&wakeup.trigger, missed, now).map_err(|error| Code::CONFIG.because(error))?;
    Ok(next.or(wakeup.due))
}

fn entries(id: &SessionId, session: &Session) -> Vec<WakeupEntry> {
    let Summary { title, status, has_wakeups, .. } = session.summary();
    let obstacle = match status {
        Status::Idle | Status::Running => None,
        Status::Waiting => Some(format!("the session waits for a person; see `rutter pending {id}`")),
        Status::Parked | Status::Interrupted => {
            let why = session.wakeups.stalled.clone().unwrap_or_else(|| format!("the session is {status}"));
            Some(format!("{why}. `rutter resume {id}` goes on"))
        }
    };
    let entry = |standing: &Standing| {
        let waiting = session.firings(&standing.wakeup.id).filter(|unsent| unsent.message.queued).count();
        let is_held = waiting > 0 || session.wakeups.driving.as_ref() == Some(&standing.wakeup.id);
        let (title, obstacle) = (title.clone(), obstacle.clone().filter(|_| is_held));
        WakeupEntry { session: id.clone(), title, status, standing: standing.clone(), waiting, obstacle }
    };
    session.wakeups.all.values().filter(|_| has_wakeups).map(entry).collect()
}
