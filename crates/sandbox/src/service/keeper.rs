//! The task that follows one service from its start to its end.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::{Loss, Shared};
use crate::Exit;
use crate::link::{Remote, STOP_PATIENCE};
use crate::protocol::{Report, Stream};

/// A guest that takes longer to answer is stuck.
pub const PATIENCE: Duration = Duration::from_mins(1);
const ROUND: Duration = Duration::from_secs(2);
/// Of stdout. Making the service wait instead would hold up the checks on it.
const MAX_UNREAD_BYTES: usize = 128 << 20;

pub enum Errand {
    Write(Bytes),
    Interrupt,
    MirrorServers,
    Notes { failed: bool, reply: oneshot::Sender<Vec<String>> },
    Pause(oneshot::Sender<()>),
    Resume,
}

pub struct Keeper {
    shared: Arc<Shared>,
    remote: Remote,
    idle_limit: Duration,
    is_paused: bool,
    /// The CPU time of its processes at the last check.
    work: Option<Duration>,
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, remote: Remote, idle_limit: Duration) -> Self {
        Self { shared, remote, idle_limit, is_paused: false, work: None }
    }

    pub async fn keep(mut self, mut errands: mpsc::UnboundedReceiver<Errand>) {
        let shared = self.shared.clone();
        let _ended = shared.ended.clone().drop_guard();
        let mut rounds = interval_at(Instant::now() + ROUND, ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !shared.ending.is_cancelled() {
            tokio::select! {
                () = shared.ending.cancelled() => {}
                report = self.remote.reports.recv() => self.take(report),
                Some(errand) = errands.recv() => self.run(errand).await,
                _ = rounds.tick() => {
                    if !self.is_paused {
                        self.remote.enforce_disk_quota().await;
                    }
                    self.make_round().await;
                }
            }
        }

        if self.is_paused {
            let _ = timeout(STOP_PATIENCE, self.settle()).await;
        }
        self.remote.reports.close();
        let (loss, _attached) = {
            let mut state = shared.state.lock();
            (state.loss.clone(), state.attached.take())
        };
        // The counts of the limits that it met may go with its guest.
        let exit = if let Some(Loss::Exited(exit)) = loss { Some(exit) } else { None };
        let mut notes = self.notes(exit).await;
        self.remote.control.link.close().await;
        notes.extend(self.remote.notes(None, "", true).await);
        shared.state.lock().last_notes = notes;
    }

    fn take(&self, report: Option<Report>) {
        match report {
            Some(Report::Output(Stream::Stderr, bytes)) => {
                self.shared.state.lock().stderr.push(Stream::Stderr, &bytes);
            }
            Some(Report::Output(Stream::Stdout, bytes)) => {
                if self.shared.state.lock().stdout.len() > MAX_UNREAD_BYTES {
                    return self.shared.begin_to_end(Loss::Flood);
                }
                self.shared.state.lock().stdout.extend_from_slice(&bytes);
                self.shared.has_output.notify_one();
            }
            Some(Report::Exited(exit)) => self.shared.begin_to_end(Loss::Exited(exit)),
            Some(_) => {}
            None => self.shared.begin_to_end(Loss::Sandbox),
        }
    }

    async fn run(&mut self, errand: Errand) {
        match errand {
            Errand::Write(bytes) => self.remote.control.write(bytes),
            Errand::Interrupt => self.remote.control.interrupt(),
            Errand::MirrorServers => self.remote.control.link.mirror_servers(),
            Errand::Notes { failed, reply } => {
                self.check().await;
                if !self.shared.ending.is_cancelled() {
                    let _ = reply.send(self.notes(failed.then_some(Exit::Code(1))).await);
                }
            }
            Errand::Pause(reply) => {
                self.is_paused = true;
                self.check().await;
                // Its threads have spent a little time on stopping, which must not count against the pause.
                self.check().await;
                let _ = reply.send(());
            }
            Errand::Resume => {
                if std::mem::take(&mut self.is_paused) {
                    self.remote.control.resume();
                }
            }
        }
    }

    async fn notes(&mut self, exit: Option<Exit>) -> Vec<String> {
        let output = self.shared.state.lock().stderr.last_words().to_owned();
        self.remote.notes(exit.as_ref(), &output, false).await
    }

    async fn make_round(&mut self) {
        {
            // Under one lock with the count, so that no call comes to hold a service that is reclaimed.
            let mut state = self.shared.state.lock();
            if state.holders == 0 && state.released.elapsed() >= self.idle_limit {
                state.loss.get_or_insert(Loss::Idle);
                return self.shared.ending.cancel();
            }
        }
        if self.shared.policy.is_confined() {
            self.check().await;
        }
    }

    async fn check(&mut self) {
        let ending = self.shared.ending.clone();
        if let Some(Err(_)) = ending.run_until_cancelled(timeout(PATIENCE, self.settle())).await {
            self.shared.begin_to_end(Loss::Sandbox);
        }
    }

    /// Sets aside what it has planted since the last time. If it has used no CPU time since then, new files are
    /// somebody else's. That a pause holds is not taken on trust: a timer can end one.
    async fn settle(&mut self) {
        let asked = SystemTime::now();
        self.remote.control.check(self.is_paused);
        let work = loop {
            match self.remote.reports.recv().await {
                Some(Report::Checked { work }) => break work,
                None => return self.take(None),
                report => self.take(report),
            }
        };
        let has_run = work.is_none() || work != self.work;
        self.work = work;
        self.remote.settle_until(asked, has_run, self.is_paused).await;
    }
}
