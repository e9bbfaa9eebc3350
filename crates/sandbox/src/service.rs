//! Services: programs that a tool talks to through pipes, and that last from call to call and turn to turn.
//!
//! Each has a guest of its own, so the end of a turn still ends all that commands started. Between runs that
//! guest is paused: it changes no file while no snapshot is looking.

mod keeper;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::HashMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rutter_core::CallId;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::keeper::{Errand, Keeper};
use crate::confine::Made;
use crate::link::{Link, Remote};
use crate::output::Capture;
use crate::protocol::{Report, Stream};
use crate::{Command, Exit, NotStarted, Policy, Printed, Shape, folder};

/// A service that no call has held for this long is stopped.
pub const SERVICE_IDLE_LIMIT: Duration = Duration::from_mins(30);

/// A running service, held by a call. It is idle while nobody has one of these.
pub struct Service {
    pipes: Pipes,
    /// It has just been started.
    pub is_new: bool,
    /// Why the one before it ended, if there was one since the session was last loaded.
    pub replaces: Option<Loss>,
    /// It was started with less access than it would get now.
    pub has_less_access: bool,
}

/// The way to talk to a service. Keeping one does not keep the service alive.
#[derive(Clone)]
pub struct Pipes(Arc<Shared>);

/// Why a service ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    #[error("its process ended ({0})")]
    Exited(Exit),
    #[error("its sandbox was lost")]
    Sandbox,
    #[error("it was idle for {} minutes", SERVICE_IDLE_LIMIT.as_secs() / 60)]
    Idle,
    #[error("the session's access became stricter")]
    Stricter,
    #[error("files that the sandbox guards have changed")]
    Outdated,
    #[error("it sent more than was read")]
    Flood,
    #[error("it was stopped")]
    Stopped,
}

struct Shared {
    policy: Policy,
    /// As it was at the launch.
    shape: Shape,
    dir: PathBuf,
    /// Takes the stderr that belongs to no call.
    spool: PathBuf,
    errands: mpsc::UnboundedSender<Errand>,
    state: Mutex<State>,
    has_output: Notify,
    /// Fires once `State::loss` is set.
    ending: CancellationToken,
    /// Fires when its last process is dead.
    ended: CancellationToken,
}

struct State {
    holders: usize,
    released: Instant,
    stdout: BytesMut,
    stderr: Capture,
    attached: Option<Arc<dyn Any + Send + Sync>>,
    loss: Option<Loss>,
    last_notes: Vec<String>,
}

impl Pipes {
    /// Queues bytes for its stdin. One that has ended gets nothing.
    pub fn write(&self, bytes: impl Into<Bytes>) {
        let _ = self.0.errands.send(Errand::Write(bytes.into()));
    }

    /// The next of its stdout, or `None` once it has ended. It is cancel-safe, and meant for one reader.
    pub async fn read(&self) -> Option<Bytes> {
        loop {
            let has_ended = self.0.ended.is_cancelled();
            let bytes = self.0.state.lock().stdout.split().freeze();
            if !bytes.is_empty() || has_ended {
                return Some(bytes).filter(|bytes| !bytes.is_empty());
            }
            self.0.ended.run_until_cancelled(self.0.has_output.notified()).await;
        }
    }

    /// Sends SIGINT to its process group.
    pub fn interrupt(&self) {
        let _ = self.0.errands.send(Errand::Interrupt);
    }

    /// Whether it runs in a container or a microVM, and so has a loopback of its own.
    pub(crate) fn is_apart(&self) -> bool {
        self.0.policy.substrate() != rutter_core::Substrate::Process
    }

    pub(crate) fn mirror_servers(&self) {
        let _ = self.0.errands.send(Errand::MirrorServers);
    }

    /// Ends it with TERM and then KILL, and waits for that.
    pub async fn stop(&self) {
        self.end(Loss::Stopped).await;
    }

    /// Set once it has begun to end.
    pub fn loss(&self) -> Option<Loss> {
        self.0.state.lock().loss.clone()
    }

    /// The end of its stderr.
    pub fn last_words(&self) -> String {
        self.0.state.lock().stderr.last_words().into()
    }

    /// What the sandbox has denied it since this was last asked and, if its work `failed`, the limit that it met.
    /// Ask at the end of each call. All that it printed before has then arrived.
    pub async fn notes(&self, failed: bool) -> Vec<String> {
        let (reply, notes) = oneshot::channel();
        let _ = self.0.errands.send(Errand::Notes { failed, reply });
        if let Ok(notes) = notes.await {
            return notes;
        }
        self.0.ended.cancelled().await;
        std::mem::take(&mut self.0.state.lock().last_notes)
    }

    /// The tool's own state for this service, which `make` makes on first need. The service lets go of it as it ends.
    pub fn attached<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let found = self.0.state.lock().attached.clone().and_then(|it| it.downcast().ok());
        found.unwrap_or_else(|| {
            let (made, mut state) = (Arc::new(make()), self.0.state.lock());
            if state.loss.is_none() {
                state.attached = Some(made.clone());
            }
            made
        })
    }

    /// Makes its stderr the output of `call`, beginning with the end of what came since the last one.
    pub fn capture(&self, call: &CallId, room: usize) {
        let mut capture = Capture::new(folder::spool_path(&self.0.dir, call));
        capture.fit(room);
        let mut state = self.0.state.lock();
        capture.push(Stream::Stderr, state.stderr.last_words().as_bytes());
        state.stderr = capture;
    }

    /// Passes what is new of that output to `show`, and says how long to wait before doing so again.
    pub fn flush(&self, show: &dyn Fn(String)) -> Option<Duration> {
        let mut state = self.0.state.lock();
        state.stderr.has_news().then(|| state.stderr.flush(show))
    }

    /// Ends what [`Self::capture`] began.
    pub fn printed(&self, show: &dyn Fn(String)) -> Printed {
        let between_calls = Capture::new(self.0.spool.clone());
        let mut capture = std::mem::replace(&mut self.0.state.lock().stderr, between_calls);
        capture.conclude(false, show)
    }

    async fn end(&self, loss: Loss) {
        self.0.begin_to_end(loss);
        self.0.ended.cancelled().await;
    }

    /// `None` if it has begun to end.
    fn hold(&self, wanted: &Policy) -> Option<Service> {
        let mut state = self.0.state.lock();
        if state.loss.is_some() {
            return None;
        }
        state.holders += 1;
        let _ = self.0.errands.send(Errand::Resume);
        let has_less_access = !wanted.is_within(&self.0.policy);
        Some(Service { pipes: self.clone(), is_new: false, replaces: None, has_less_access })
    }
}

impl Shared {
    fn begin_to_end(&self, loss: Loss) {
        self.state.lock().loss.get_or_insert(loss);
        self.ending.cancel();
    }

    /// Why it may do no more work for a call under `wanted`.
    fn misfit(&self, wanted: &Policy) -> Option<Loss> {
        if !self.policy.is_within(wanted) {
            return Some(Loss::Stricter);
        }
        // A guarded file that has appeared or been replaced since the launch has no mount.
        let is_guarded = self.shape.is_but_for(&self.policy.shape(), |path| Made::load(wanted).holds(path));
        (!is_guarded).then_some(Loss::Outdated)
    }
}

impl Deref for Service {
    type Target = Pipes;

    fn deref(&self) -> &Pipes {
        &self.pipes
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let mut state = self.pipes.0.state.lock();
        (state.holders, state.released) = (state.holders.saturating_sub(1), Instant::now());
    }
}

/// A session's services, by name. Dropping it ends them.
pub(crate) struct Services {
    /// One that has ended stays, to say why.
    all: Mutex<HashMap<String, Pipes>>,
    starting: tokio::sync::Mutex<()>,
    idle_limit: Duration,
}

impl Default for Services {
    fn default() -> Self {
        Self { all: Mutex::default(), starting: Default::default(), idle_limit: SERVICE_IDLE_LIMIT }
    }
}

impl Services {
    /// `guest` is awaited only if the service must be started.
    pub async fn hold(
        &self,
        policy: &Policy,
        (dir, name): (&Path, &str),
        command: Command,
        guest: impl Future<Output = Result<Arc<Link>, NotStarted>>,
    ) -> Result<Service, NotStarted> {
        let _starting = self.starting.lock().await;
        let earlier = self.all.lock().get(name).cloned();
        if let Some(earlier) = &earlier {
            if let Some(loss) = earlier.0.misfit(policy) {
                earlier.0.begin_to_end(loss);
            }
            if let Some(service) = earlier.hold(policy) {
                return Ok(service);
            }
            earlier.0.ended.cancelled().await;
        }

        let shape = policy.shape();
        let remote = start(guest.await?, command).await?;
        let (errands, inbox) = mpsc::unbounded_channel();
        let spool = dir.join(name).with_extension(folder::SPOOL_EXTENSION);
        let state = State {
            holders: 1,
            released: Instant::now(),
            stdout: BytesMut::new(),
            stderr: Capture::new(spool.clone()),
            attached: None,
            loss: None,
            last_notes: Vec::new(),
        };
        let pipes = Pipes(Arc::new(Shared {
            policy: policy.clone(),
            shape,
            dir: dir.into(),
            spool,
            errands,
            state: Mutex::new(state),
            has_output: Notify::new(),
            ending: CancellationToken::new(),
            ended: CancellationToken::new(),
        }));
        tokio::spawn(Keeper::new(pipes.0.clone(), remote, self.idle_limit).keep(inbox));
        self.all.lock().insert(name.into(), pipes.clone());
        let replaces = earlier.and_then(|earlier| earlier.loss());
        Ok(Service { pipes, is_new: true, replaces, has_less_access: false })
    }

    fn living(&self) -> Vec<Pipes> {
        self.all.lock().values().filter(|it| !it.0.ended.is_cancelled()).cloned().collect()
    }

    /// Each goes on when a call next holds it.
    pub async fn pause(&self) {
        let paused = self.living().into_iter().map(|service| {
            let (reply, paused) = oneshot::channel();
            let _ = service.0.errands.send(Errand::Pause(reply));
            paused
        });
        join_all(paused).await;
    }

    pub async fn stop_wider_than(&self, policy: &Policy) {
        let living = self.living();
        let wider = living.iter().filter(|service| !service.0.policy.is_within(policy));
        join_all(wider.map(|service| service.end(Loss::Stricter))).await;
    }

    /// Says whether there was any.
    pub async fn stop(&self) -> bool {
        !join_all(self.living().iter().map(Pipes::stop)).await.is_empty()
    }

    pub async fn ended(&self) {
        join_all(self.living().iter().map(|service| service.0.ended.cancelled())).await;
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.living().iter().for_each(|service| service.0.begin_to_end(Loss::Stopped));
    }
}

async fn start(link: Arc<Link>, command: Command) -> Result<Remote, NotStarted> {
    let mut remote = link.serve(command).map_err(|error| NotStarted::Refused(error.to_string()))?;
    match tokio::time::timeout(keeper::PATIENCE, remote.reports.recv()).await {
        Ok(Some(Report::Started { .. })) => Ok(remote),
        Ok(Some(Report::Refused(reason))) => Err(NotStarted::Refused(reason)),
        _ => {
            remote.control.link.abandon();
            Err(NotStarted::Refused(Loss::Sandbox.to_string()))
        }
    }
}
