//! What outlives a crash (the disk, the effects, the people), and the boundary where faults strike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rutter_core::{CallId, Head, InputId, Session, SessionId};
use rutter_store::{Log, MemoryStore};
use tokio::sync::broadcast::Receiver;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Feed, Update};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    /// The operation is not done, and says so.
    Refuse,
    /// The operation is done, but says that it failed.
    LoseAcknowledgement,
    /// Another Host takes every session over, and this one does not know.
    Depose,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::CrashBefore, Self::CrashAfter, Self::Refuse, Self::LoseAcknowledgement, Self::Depose];
}

/// A bug that is put in on purpose, for the checker to find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    ActsBeforeT1,
    CommandsClaimToBeRepeatable,
    TakesNoLease,
}

/// One thing that a message asks for. The model calls its tool until it hears that it was done.
pub type Job = usize;

#[derive(Clone, Debug)]
pub enum Act {
    Say {
        jobs: Vec<Job>,
        queued: bool,
    },
    Cancel,
    Compact,
    /// Takes the last turn back, and puts it back again.
    UndoAndRedo,
}

pub struct World {
    pub disk: MemoryStore,
    pub flaw: Option<Flaw>,
    /// The tool of each job.
    pub jobs: Vec<&'static str>,
    pub scripts: BTreeMap<SessionId, Vec<(InputId, Act)>>,
    pub feeds: BTreeMap<SessionId, Feed>,
    began: Instant,
    faults: BTreeMap<u64, Fault>,
    state: Mutex<State>,
}

pub struct State {
    pub rng: fastrand::Rng,
    pub operations: u64,
    /// Every effect that is not safe to repeat.
    pub ledger: Vec<(SessionId, CallId, Job)>,
    /// Commands that are running, on whichever Host.
    pub processes: usize,
    pub files: BTreeMap<String, String>,
    /// How many of its two files each undo, redo or apply has written.
    pub restores: BTreeMap<rutter_core::Digest, u8>,
    /// The effect that each apply's plan is, from its first write on.
    pub applies: BTreeMap<rutter_core::Digest, (SessionId, CallId, Job)>,
    pub acknowledged: BTreeSet<InputId>,
    pub watchers: BTreeMap<SessionId, Receiver<Update>>,
    /// What the model was sent, by session and number.
    pub requests: BTreeMap<SessionId, BTreeMap<u64, Bytes>>,
    /// Each session's state in memory when its last Host was done.
    pub live: BTreeMap<SessionId, Session>,
    pub violations: Vec<String>,
    pub met: BTreeSet<String>,
}

impl World {
    pub async fn new(seed: u64, faults: BTreeMap<u64, Fault>, flaw: Option<Flaw>) -> Arc<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (disk, mut jobs, mut scripts) = (MemoryStore::default(), Vec::new(), BTreeMap::new());
        for name in ["a", "b"] {
            let mut script = Vec::new();
            for n in 0..rng.usize(1..4) {
                let first = jobs.len();
                let act = if n > 0 && rng.u8(..4) == 0 {
                    Act::Cancel
                } else if n > 0 && rng.bool() {
                    if rng.bool() { Act::Compact } else { Act::UndoAndRedo }
                } else {
                    let tools = [
                        "Look", "Search", "Change", "Change", "Change", "Command", "Guarded", "Ask", "Count",
                        "Count", "Task", "Task", "Apply",
                    ];
                    jobs.extend((0..rng.usize(1..4)).map(|_| tools[rng.usize(..tools.len())]));
                    Act::Say { jobs: (first..jobs.len()).collect(), queued: rng.bool() }
                };
                script.push((format!("{name}{n}").parse().unwrap(), act));
            }
            let id: SessionId = name.parse().unwrap();
            disk.create(&id, None).await.unwrap();
            scripts.insert(id, script);
        }
        let feeds: BTreeMap<_, _> = scripts.keys().map(|id| (id.clone(), Feed::default())).collect();
        let state = State {
            rng,
            operations: 0,
            ledger: Vec::new(),
            processes: 0,
            files: BTreeMap::new(),
            restores: BTreeMap::new(),
            applies: BTreeMap::new(),
            acknowledged: BTreeSet::new(),
            watchers: feeds.iter().map(|(id, feed)| (id.clone(), feed.watch().updates)).collect(),
            requests: BTreeMap::new(),
            live: BTreeMap::new(),
            violations: Vec::new(),
            met: BTreeSet::new(),
        };
        Arc::new(Self {
            disk,
            flaw,
            jobs,
            scripts,
            feeds,
            began: Instant::now(),
            faults,
            state: state.into(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn require(&self, holds: bool, otherwise: impl std::fmt::Display) {
        if !holds {
            self.state().violations.push(otherwise.to_string());
        }
    }

    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    pub fn roll(&self, sides: u64) -> u64 {
        self.state().rng.u64(..sides)
    }

    /// Lets the others run, for a time that the seed decides.
    pub async fn dawdle(&self, most_ms: u64) {
        match self.roll(most_ms + 1) {
            0 => {}
            ms => tokio::time::sleep(Duration::from_millis(ms)).await,
        }
    }

    /// How many stored events hold `text`. It reads the bytes, so it trusts no fold.
    pub async fn count_on_disk(&self, session: &SessionId, text: &str) -> u64 {
        let records = self.disk.read(session, 0).await.unwrap();
        records.iter().filter(|record| str::from_utf8(&record.bytes).unwrap().contains(text)).count() as u64
    }

    pub async fn heads(&self) -> Vec<Head> {
        let mut heads = Vec::new();
        for id in self.scripts.keys() {
            heads.push(self.disk.head(id).await.unwrap());
        }
        heads
    }
}

/// One Host, from its start until it is done, crashes or is deposed.
pub struct Life {
    pub world: Arc<World>,
    pub over: CancellationToken,
    ending: OnceLock<Fault>,
}

/// The boundary said that an operation failed.
pub struct Failed;

impl Life {
    pub fn begin(world: &Arc<World>) -> Arc<Self> {
        Arc::new(Self { world: world.clone(), over: CancellationToken::new(), ending: OnceLock::new() })
    }

    pub fn ending(&self) -> Option<Fault> {
        self.ending.get().copied()
    }

    /// Does an operation on the world outside the Host, unless the schedule has other plans for it.
    pub async fn cross<T>(&self, operation: impl Future<Output = T>) -> Result<T, Failed> {
        self.world.dawdle(2).await;
        let fault = match self.ending() {
            Some(Fault::Depose) => None,
            Some(_) => std::future::pending().await,
            None => {
                let mut state = self.world.state();
                state.operations += 1;
                self.world.faults.get(&(state.operations - 1)).copied()
            }
        };
        match fault {
            Some(Fault::CrashBefore) => self.crash().await,
            Some(Fault::Refuse) => return Err(Failed),
            Some(Fault::Depose) => self.depose().await,
            _ => {}
        }
        let value = operation.await;
        match fault {
            Some(Fault::CrashAfter) => self.crash().await,
            Some(Fault::LoseAcknowledgement) => return Err(Failed),
            _ => self.world.dawdle(1).await,
        }
        if self.ending().is_some_and(|ending| ending != Fault::Depose) {
            std::future::pending::<()>().await;
        }
        Ok(value)
    }

    async fn crash(&self) {
        self.ending.get_or_init(|| Fault::CrashAfter);
        self.over.cancel();
        std::future::pending().await
    }

    async fn depose(&self) {
        for id in self.world.scripts.keys() {
            self.world.disk.claim(id).await.unwrap();
        }
        self.ending.get_or_init(|| Fault::Depose);
        self.over.cancel();
    }
}
