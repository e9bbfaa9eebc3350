//! What a worker does with a session that it holds: answer for it, keep it going, and put it to sleep.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use parking_lot::Mutex;
use rutter_core::{Decision, Input, InputId, Interruption, Millis, Refusal, Session, SessionId};
use rutter_protocol::{Caller, Code, Frame, Method, RpcError, StartTurn, new_input_id};
use rutter_runtime::{Feed, Journal};
use rutter_tools::Halted;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Workspace;
use super::store::Imaging;
use crate::connection;
use crate::copies::remove_tree;
use crate::errors::{About, storage};
use crate::host::{Host, now};
use crate::peer::Peer;
use crate::slot::Slot;

/// How long jobs keep a session awake once it runs no turn.
const JOB_PATIENCE: Duration = Duration::from_mins(10);
const JOB_POLL: Duration = Duration::from_secs(1);
/// A task's supervisor asks for its work as soon as its turn ends.
const TASK_LINGER: Duration = Duration::from_secs(1);
/// When a schedule that could not fire is tried again.
const REFIRE_MS: Millis = 30_000;
const JOBS_STOPPED: &str = "The session was put to sleep or moved, which stopped all its jobs.";

pub struct Leased {
    host: Arc<Host>,
    /// Keeps the session in memory.
    slot: Arc<Slot>,
    store: Arc<Imaging>,
    workspace: Arc<Workspace>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    journal: Option<Arc<Journal>>,
    /// Subscribed before the state was last read.
    changes: Option<watch::Receiver<()>>,
    /// Why the next run cannot start. Only another request makes it worth trying again.
    stuck: Option<String>,
    is_stuck_told: bool,
    /// A schedule that was due and stayed so, and when to try it again.
    unfired: Option<(Millis, Millis)>,
    idle_since: Option<Instant>,
    look_again: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Working,
    /// Its graph has tasks that other leases run, so it must leave them room.
    Supervising,
    Idle,
}

/// When a session that has been put to sleep needs a worker again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    pub goes_on: bool,
    pub wake_at: Option<Millis>,
}

/// Whether there is a run to start that waits for nobody. A session that has just arrived has to be asked.
fn is_cut_off(session: &Session) -> bool {
    match &session.turn {
        None => session.backlog().is_some() && session.check_free().is_ok(),
        Some(turn) => {
            session.can_go_on()
                && session.settings.is_some()
                && turn.interrupted != Some(Interruption::Budget)
        }
    }
}

impl Leased {
    pub(super) fn new(
        host: Arc<Host>,
        id: &SessionId,
        store: Arc<Imaging>,
        workspace: Arc<Workspace>,
    ) -> Self {
        let slot = host.slot(id);
        // So that it can be waited for. It still takes drivers.
        slot.drivers.close();
        Self { host, slot, store, workspace, memory: Mutex::default() }
    }

    fn id(&self) -> &SessionId {
        &self.slot.place.id
    }

    pub fn feed(&self) -> Feed {
        self.slot.place.feed.clone()
    }

    /// Unpacks the session's image, which its log has at `path`, without waiting for the log to be read.
    /// If that fails, the run that needs the folder tries again and says why.
    pub async fn unpack_ahead(&self, path: &Path) {
        self.workspace.name_after(path);
        self.workspace.unpacked().await.ok();
    }

    /// As for a local client, but one that brings no environment.
    pub async fn answer(&self, method: &str, mut params: Value) -> Result<Value, RpcError> {
        if method == StartTurn::NAME {
            self.refuse_to_displace(&params).await?;
        }
        if let Some(caller) = params.get_mut("caller") {
            *caller = json!(Caller::default());
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let mut frames = Vec::<String>::new();
        let incoming = stream::iter([Ok::<_, Infallible>(request)]);
        connection::serve(self.host.clone(), Peer::local(), incoming, &mut frames).await;
        self.memory.lock().stuck = None;

        let mut frames = frames.iter().filter_map(|text| serde_json::from_str::<Frame>(text).ok());
        let response = frames.find(|frame| frame.method.is_none());
        let response = response.ok_or_else(|| Code::STORAGE.because("the worker gave no reply"))?;
        let result = response.error.map_or(Ok(response.result.map_or("null", |json| json.get())), Err)?;
        serde_json::from_str(result).map_err(|error| Code::INTERNAL.because(error))
    }

    /// To a person, a turn that is between two workers is running.
    async fn refuse_to_displace(&self, params: &Value) -> Result<(), RpcError> {
        let input = params.get("id").and_then(Value::as_str).and_then(|id| id.parse::<InputId>().ok());
        let (Some(input), Some(Value::String(_))) = (input, params.get("session")) else { return Ok(()) };
        let is_busy = |session: &Session| {
            session.turn.is_some() && is_cut_off(session) && !session.inputs.contains_key(&input)
        };
        if self.slot.open().await?.journal.read(is_busy) {
            Err(Refusal::Busy).about(self.id())
        } else {
            Ok(())
        }
    }

    /// Recovers the session, and starts whatever it is ready for. After an error the lease is of no more use.
    pub async fn advance(&self) -> Result<Activity, RpcError> {
        let is_halted = self.memory.lock().journal.take().is_some_and(|journal| journal.is_halted());
        if let Some(why) = self.workspace.take_spoiled() {
            self.go_back(&why).await?;
        } else if is_halted {
            self.slot.drivers.wait().await;
            self.slot.sandbox.shutdown().await;
            // Deleting a session halts it too.
            if self.host.store.head(self.id()).await.is_ok() {
                return Err(Code::STORAGE.because(format!("session {} could not be written", self.id())));
            }
        }
        let journal = match self.slot.open().await {
            Err(error) if [Code::NOT_FOUND, Code::DAMAGED].contains(&error.code) => {
                return Ok(Activity::Idle);
            }
            desk => desk?.journal,
        };
        {
            let mut memory = self.memory.lock();
            (memory.changes, memory.journal) = (Some(journal.changes()), Some(journal.clone()));
        }
        self.fire(&journal).await;

        if self.slot.drivers.is_empty() && !self.host.pausing.is_cancelled() && self.wants_run(&journal) {
            self.resume(&journal).await?;
        }
        Ok(self.activity(&journal))
    }

    fn wants_run(&self, journal: &Journal) -> bool {
        journal.read(is_cut_off) && self.memory.lock().stuck.is_none()
    }

    async fn resume(&self, journal: &Journal) -> Result<(), RpcError> {
        let (parent, cause) = journal.read(|session| {
            (session.summary().parent, session.turn.as_ref().and_then(|turn| turn.interrupted))
        });
        if !self.host.may_resume(parent.as_ref()).await {
            let mut memory = self.memory.lock();
            (memory.stuck, memory.is_stuck_told) = (Some(String::new()), true);
            return Ok(());
        }
        let mut desk = self.slot.open().await?;
        // A request may have started it meanwhile.
        if !desk.journal.read(is_cut_off) {
            return Ok(());
        }
        let Err(error) = self.host.go_on_unasked(&mut desk).await else { return Ok(()) };
        drop(desk);
        match error.code {
            Code::STORAGE => return Err(error),
            Code::QUOTA if cause.is_some() => self.fail_turn(&error.message).await?,
            _ if cause.is_some() => journal.block(&error.message).await.about(self.id())?,
            _ => {
                journal.stall(&error.message).await;
                let mut memory = self.memory.lock();
                (memory.stuck, memory.is_stuck_told) = (Some(error.message), false);
            }
        }
        Ok(())
    }

    /// Why the session does not go on, for those who wait for it. It is given once.
    pub fn take_obstacle(&self) -> Option<String> {
        let mut memory = self.memory.lock();
        memory.stuck.clone().filter(|_| !std::mem::replace(&mut memory.is_stuck_told, true))
    }

    async fn fail_turn(&self, reason: &str) -> Result<(), RpcError> {
        let desk = self.slot.open().await?;
        self.host.stop_tasks(&desk).await?;
        desk.journal.fail_turn(reason).await.about(self.id())
    }

    /// The folder cannot be imaged, so the log stopped short of what it holds. Both go back to the last commit.
    async fn go_back(&self, why: &str) -> Result<(), RpcError> {
        self.slot.drivers.wait().await;
        self.slot.sandbox.shutdown().await;
        self.workspace.discard().await?;

        let journal = self.slot.open().await?.journal;
        for parked in journal.read(Session::parked) {
            let resolve = Input::Resolve { call: parked.call, decision: Decision::Unknown };
            journal.deliver(&new_input_id(), &resolve).await.about(self.id())?;
        }
        journal.notify(&format!("The last turn failed: {why}"));
        self.fail_turn(why).await
    }

    fn wake_at(&self, journal: &Journal) -> Option<Millis> {
        let due = journal.read(|session| session.summary().wake_at)?;
        Some(self.memory.lock().unfired.filter(|(tried, _)| *tried == due).map_or(due, |(_, again)| again))
    }

    async fn fire(&self, journal: &Journal) {
        if self.wake_at(journal).is_none_or(|due| due > now()) {
            return;
        }
        let tried = journal.read(|session| session.summary().wake_at);
        if let Err(error) = self.host.fire_due(self.id()).await {
            tracing::warn!("a schedule of session {} did not fire: {error}", self.id());
        }
        self.memory.lock().unfired = tried.map(|tried| (tried, now() + REFIRE_MS));
    }

    fn activity(&self, journal: &Journal) -> Activity {
        let timer = self.wake_at(journal).map(|due| Duration::from_millis(due.saturating_sub(now())));
        let is_pausing = self.host.pausing.is_cancelled();
        let is_driven = !self.slot.drivers.is_empty();
        let has_more = !is_pausing && (self.wants_run(journal) || journal.is_halted());
        let (supervises, is_task) = journal
            .read(|session| (session.graph.running().next().is_some(), session.summary().parent.is_some()));
        let mut memory = self.memory.lock();
        if is_driven || has_more {
            (memory.idle_since, memory.look_again) =
                (None, if is_driven { timer } else { Some(Duration::ZERO) });
            return if supervises { Activity::Supervising } else { Activity::Working };
        }
        let patience = match () {
            () if is_pausing => Duration::ZERO,
            () if self.has_jobs() => JOB_PATIENCE,
            () if is_task && self.slot.driven().is_some() => TASK_LINGER,
            () => Duration::ZERO,
        };
        let lingers = memory.idle_since.get_or_insert_with(Instant::now).elapsed() < patience;
        memory.look_again = lingers.then_some(JOB_POLL);
        if lingers { Activity::Working } else { Activity::Idle }
    }

    fn has_jobs(&self) -> bool {
        self.slot.sandbox.jobs().iter().any(|job| job.running)
    }

    /// Resolves when it is worth calling [`Self::advance`] again. It is cancel-safe.
    pub async fn changed(&self) {
        let (changes, look_again, was_driven) = {
            let memory = self.memory.lock();
            (
                memory.journal.as_ref().and(memory.changes.clone()),
                memory.look_again,
                memory.idle_since.is_none(),
            )
        };
        let Some(mut changes) = changes else { return std::future::pending().await };
        tokio::select! {
            _ = changes.changed() => {}
            () = self.slot.drivers.wait(), if was_driven => {}
            () = sleep(look_again.unwrap_or_default()), if look_again.is_some() => {}
        }
    }

    /// No more runs start, and the one under way leaves between steps.
    pub fn pause(&self) {
        self.host.pausing.cancel();
    }

    /// The same, but it cuts off calls and requests to the model.
    pub fn interrupt(&self) {
        self.host.pausing.cancel();
        self.host.stopping.cancel();
    }

    /// For a lease that is lost.
    pub async fn kill(&self) {
        if let Some(journal) = self.slot.driven() {
            journal.halt(Halted("the worker has lost its lease".to_owned()));
        }
        self.interrupt();
        self.slot.sandbox.kill().await;
    }

    /// Ends all that runs, and commits what that leaves to say.
    pub async fn close(&self) -> Result<Next, RpcError> {
        let had_jobs = self.has_jobs();
        self.interrupt();
        self.slot.drivers.wait().await;
        self.host.stop_jobs().await;
        self.host.mcp.shutdown().await;
        // A job that has just ended may still be waking the session.
        self.host.users.subscribe().wait_for(|users| *users == 0).await.ok();
        let Some(journal) = self.memory.lock().journal.clone() else { return Ok(Next::default()) };
        if journal.read(|session| session.away.is_none()) && self.store.has_appended() {
            let news =
                had_jobs.then(|| JOBS_STOPPED.to_owned()).into_iter().chain(self.workspace.take_news());
            news.for_each(|text| journal.notify(&text));
            journal.commit().await.about(self.id())?;
            self.store.flush().await.map_err(storage)?;
        }
        // A halted journal is ahead of the log, so it says nothing of what is next.
        journal.commit().await.about(self.id())?;
        Ok(Next { goes_on: self.wants_run(&journal), wake_at: self.wake_at(&journal) })
    }

    /// Deletes the session's folder. Call it once it is closed.
    pub async fn clear(&self) {
        self.host.snapshots.forget(&self.workspace.path());
        let home = self.host.home.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || remove_tree(&home)).await {
            tracing::warn!("cannot remove {}: {error}", self.host.home.display());
        }
    }
}
