//! The children of a supervisor on a worker: sessions that any worker may run.
//!
//! It reads their logs, and asks their owners for all else. It keeps nothing that the logs do not hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rutter_core::{Assignment, Digest, Interruption, Session, SessionId, TaskChange};
use rutter_protocol::{
    CancelTurn, Code, Method, PauseTask, RpcError, SaveTask, SavedTask, StartTask, TaskCopy, TaskTerms,
    TendTask,
};
use rutter_runtime::{Children, Feed, Journal, Known, Replay, Signals};
use rutter_store::StoreError;
use rutter_tools::SessionAccess;
use tokio_util::sync::CancellationToken;

use super::set_state;
use crate::children::{Child, Family, Standing, cancellation, exceeds};
use crate::errors::About;
use crate::{Fleet, News};

/// A database that restarts must not fail a task. These waits come to ten minutes.
const RETRIES: u32 = 300;
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub(crate) fn spread(family: Family, fleet: Arc<dyn Fleet>) -> Arc<dyn Children> {
    Arc::new(Spread { family, fleet, followed: Mutex::default() })
}

struct Spread {
    family: Family,
    fleet: Arc<dyn Fleet>,
    /// Between two calls of `attend`, so that no log is read twice.
    followed: Mutex<BTreeMap<SessionId, Followed>>,
}

#[derive(Default)]
struct Followed {
    log: Replay,
    /// With whether a person was watching the supervisor when it was opened.
    news: Option<(bool, BoxStream<'static, News>)>,
    /// Its tokens at the last look. Those from before this run are not counted.
    tokens: Option<u64>,

    /// Its worker has heard from this run, so it goes on by itself after anything but a spent budget.
    is_attended: bool,
    is_paused: bool,
}

#[async_trait]
impl Children for Spread {
    async fn prepare(&self, task: &Assignment) -> Result<Digest, String> {
        let Family { host, parent, settings, .. } = &self.family;
        if self.copy_of(task).made_for != task.input
            && let Some(base) = host.needed_copies(parent).await.map_err(|it| it.message)?.remove(&task.child)
        {
            return Ok(base);
        }
        let (base, notes) = host.make_image(&settings.workspace, task).await?;
        // It reaches the disk no later than `base` does.
        let copy = serde_json::to_value(self.fresh_copy(task, notes)).map_err(|error| error.to_string())?;
        let journal = self.journal().ok_or("its supervisor has stopped")?;
        set_state(&*journal, &copy_key(task), copy).map_err(|halted| halted.0)?;
        Ok(base)
    }

    async fn attend(&self, task: &Assignment, known: Known, signals: &Signals) -> Option<TaskChange> {
        let followed = self.followed.lock().remove(&task.child).unwrap_or_default();
        let mut child = Elsewhere { spread: self, task, followed };
        // No worker may be free to answer. Nothing here commits, so it can be dropped at any point.
        let news = self.family.follow(&mut child, &task.child, known, signals);
        let change = signals.leave.run_until_cancelled(news).await.flatten();
        match change {
            Some(TaskChange::Ended { .. }) => {}
            Some(_) => drop(self.followed.lock().insert(task.child.clone(), child.followed)),
            None => child.pause_if_spent().await,
        }
        change
    }

    /// A child's workspace is its own, and leaves its worker with its lease.
    async fn clean_up(&self, _: &Assignment) {}
}

/// Where the supervisor's state holds what a digest does not say of a copy.
fn copy_key(task: &Assignment) -> String {
    format!("copy for {}", task.child)
}

impl Spread {
    fn journal(&self) -> Option<Arc<Journal>> {
        self.family.host.slot(&self.family.parent).driven()
    }

    fn feed(&self) -> Feed {
        self.family.host.slot(&self.family.parent).place.feed.clone()
    }

    fn fresh_copy(&self, task: &Assignment, notes: String) -> TaskCopy {
        TaskCopy { original: self.family.settings.workspace.clone(), made_for: task.input.clone(), notes }
    }

    fn copy_of(&self, task: &Assignment) -> TaskCopy {
        let noted = self.journal().filter(|_| task.needs_copy()).map(|it| it.state(&copy_key(task)).value);
        let noted = noted.and_then(|copy| serde_json::from_value(copy).ok());
        noted.unwrap_or_else(|| self.fresh_copy(task, String::new()))
    }

    /// A task that needs no copy sees the workspace as of the supervisor's last commit.
    async fn image_for(&self, task: &Assignment) -> Result<Digest, RpcError> {
        let image = match task.base {
            Some(base) => self.family.host.snapshots.image_of(base).await.map_err(crate::copies::refusal)?,
            None => self.fleet.image(&self.family.parent).await?,
        };
        image.ok_or_else(|| Code::NOT_FOUND.because("its copy was made on another machine; retry the task"))
    }

    async fn call<M: Method + Sync>(&self, child: &SessionId, request: &M) -> Result<M::Reply, RpcError> {
        let mut patience = Patience::default();
        loop {
            match self.fleet.call(child, request).await {
                Err(error) => patience.bear(error).await?,
                reply => return reply,
            }
        }
    }

    async fn tell<M: Method>(&self, child: &SessionId, request: M) -> Result<(), RpcError> {
        let params = serde_json::to_value(request).map_err(|error| Code::INTERNAL.because(error))?;
        self.fleet.tell(child, M::NAME, params).await
    }
}

#[derive(Default)]
struct Patience {
    retries: u32,
}

impl Patience {
    /// Waits, if the error may pass.
    async fn bear(&mut self, error: RpcError) -> Result<(), RpcError> {
        self.retries += 1;
        if error.code != Code::STORAGE || self.retries > RETRIES {
            return Err(error);
        }
        tokio::time::sleep(RETRY_AFTER).await;
        Ok(())
    }
}

struct Elsewhere<'a> {
    spread: &'a Spread,
    task: &'a Assignment,
    followed: Followed,
}

impl Elsewhere<'_> {
    fn session(&self) -> &Session {
        &self.followed.log.session
    }

    fn has_begun(&self) -> bool {
        self.session().inputs.contains_key(&self.task.input)
    }

    fn needs_a_push(&self) -> bool {
        let cause = self.session().turn.as_ref().and_then(|turn| turn.interrupted);
        self.session().can_go_on() && (!self.followed.is_attended || cause == Some(Interruption::Budget))
    }

    /// Reads what is new in its log, and counts the tokens against the family's.
    async fn look(&mut self) -> Result<(), RpcError> {
        let (Spread { family, fleet, .. }, id) = (self.spread, &self.task.child);
        // Whoever watches the supervisor watches the child, which then spends none of its own budget.
        let feed = self.spread.feed();
        let watching = feed.is_watched();
        if self.followed.news.as_ref().is_none_or(|(was, _)| *was != watching) {
            self.followed.news = Some((watching, fleet.news(id, watching).await));
        }
        let mut patience = Patience::default();
        while let Err(error) = match self.followed.log.catch_up(&*family.host.store, id).await {
            Err(StoreError::NoSession(_)) if self.session().seq == 0 => Ok(()),
            read => read.about(id),
        } {
            patience.bear(error).await?;
        }
        // A fork begins with its supervisor's tokens.
        let is_own = self.session().summary().parent.is_some();
        let tokens = if is_own { self.session().spending.usage.fresh() } else { 0 };
        let before = self.followed.tokens.replace(tokens).unwrap_or(tokens);
        if let Some(means) = &family.means {
            means.budget.spend(tokens.saturating_sub(before), &feed);
        }
        Ok(())
    }

    /// If it cannot be told, its own budget pauses it in the end.
    async fn pause_if_spent(&mut self) {
        if self.spread.family.is_spent() && !self.followed.is_paused {
            let pause = PauseTask { session: self.task.child.clone() };
            self.followed.is_paused = self.spread.tell(&self.task.child, pause).await.is_ok();
        }
    }
}

#[async_trait]
impl Child for Elsewhere<'_> {
    async fn begin(&mut self, stop: &CancellationToken) -> Result<bool, RpcError> {
        self.look().await?;
        if self.has_begun() {
            return Ok(true);
        }
        let (spread, task, id) = (self.spread, self.task, &self.task.child);
        let start = async {
            let (brief, copy, image) =
                (spread.family.brief(task), spread.copy_of(task), spread.image_for(task).await?);
            spread.call(id, &StartTask { session: id.clone(), brief, copy, image }).await
        };
        match stop.run_until_cancelled(start).await {
            Some(started) => self.followed.is_attended = started.map(|()| true)?,
            // Its start may be in its mailbox, from this run or an earlier one.
            None => spread.tell(id, cancellation(id)).await?,
        }
        self.look().await.map(|()| self.has_begun())
    }

    async fn tend(&mut self, terms: TaskTerms) -> Result<Standing, RpcError> {
        self.look().await?;
        self.pause_if_spent().await;
        // The look may have spent the last of the tokens.
        let terms = TaskTerms { goes_on: terms.goes_on && !self.spread.family.is_spent(), ..terms };
        if exceeds(self.session(), terms.mode) || (terms.goes_on && self.needs_a_push()) {
            self.spread.call(&self.task.child, &TendTask { session: self.task.child.clone(), terms }).await?;
            self.followed.is_attended |= terms.goes_on;
            self.look().await?;
        }
        Ok(Standing::of(self.session()))
    }

    async fn changed(&mut self) {
        let Some((_, news)) = &mut self.followed.news else { return };
        loop {
            match news.next().await {
                Some(News::Deltas { .. }) => {}
                Some(News::Moved | News::Halted(_)) => return,
                None => return std::future::pending().await,
            }
        }
    }

    async fn cancel(&mut self, request: CancelTurn) -> Result<(), RpcError> {
        self.spread.call(&self.task.child, &request).await
    }

    async fn wind_up(&mut self) -> Result<Option<SavedTask>, String> {
        let (Some(base), true) = (self.task.base, self.task.spec.writes) else { return Ok(None) };
        let (id, copy) = (&self.task.child, self.spread.copy_of(self.task));
        let unsaved = |error: RpcError| format!("its files stay in session {id}, unsaved: {}", error.message);
        if self.followed.tokens.is_none() {
            self.look().await.map_err(unsaved)?;
        }
        if !self.session().inputs.contains_key(&copy.made_for) {
            return Ok(Some(SavedTask { tree: base, notes: String::new() }));
        }
        self.spread.call(id, &SaveTask { session: id.clone(), copy, base }).await.map(Some).map_err(unsaved)
    }
}
