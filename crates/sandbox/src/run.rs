//! Following one command from the Host: for its caller at first, and then alone if it becomes a job.

mod job;

use std::net::SocketAddr;
use std::time::Duration;

use rutter_core::Job;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::jobs::{Jobs, MAX_JOBS, Record};
use crate::link::{Remote, STOP_PATIENCE};
use crate::network::Entrances;
use crate::output::Capture;
use crate::protocol::Report;
use crate::{Exit, NotStarted, Printed};

/// A command that ends sooner than this costs no file and no live output.
const FIRST_FLUSH: Duration = Duration::from_millis(10);
/// How long more output is awaited after a job's first words.
const LINGER: Duration = Duration::from_millis(50);
/// A guest that takes longer to say what is left of an ended command is stuck.
const VERDICT_PATIENCE: Duration = Duration::from_mins(1);
const DISK_CHECK: Duration = Duration::from_millis(500);
/// How long a silent job is watched for an early failure.
const FIRST_WORDS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// Until it exits. After this long it is stopped.
    Exit(Duration),
    /// Until its first output. Then it is a job.
    Briefly,
}

#[derive(Debug)]
pub struct Ran {
    pub ending: Ending,
    pub printed: Printed,
    /// What runs on of it. Its output goes on to the spool file.
    pub job: Option<Job>,
    /// What the sandbox denied it, and the limits that it met.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(Exit),
    /// It is a job.
    Running,
    /// `survivors`: some process outlasted KILL.
    TimedOut {
        after: Duration,
        survivors: bool,
    },
    Cancelled {
        survivors: bool,
    },
    /// The guest was lost, so nobody knows how far the command got.
    Lost,
}

pub(crate) struct Running {
    remote: Remote,
    capture: Capture,
    next_flush: Instant,
    started: bool,
    servers: Option<Vec<SocketAddr>>,
    exit: Option<Exit>,
    outlived: bool,
    end: Option<End>,
}

enum End {
    Refused(String),
    Gone { survivors: bool },
    Lost,
}

type Show<'a> = &'a (dyn Fn(String) + Sync);

impl Running {
    pub fn new(remote: Remote, capture: Capture) -> Self {
        let next_flush = Instant::now() + FIRST_FLUSH;
        Self {
            remote,
            capture,
            next_flush,
            started: false,
            servers: None,
            exit: None,
            outlived: false,
            end: None,
        }
    }

    pub async fn attend(
        mut self,
        wait: Wait,
        jobs: &Jobs,
        mut job: Job,
        cancel: &CancellationToken,
        show: Show<'_>,
    ) -> Result<Ran, NotStarted> {
        let waited = cancel.run_until_cancelled(self.wait(wait, show)).await;
        let mut ending = None;
        if self.exit.is_none() && self.end.is_none() {
            ending = Some(match (waited, wait) {
                (None, _) => Ending::Cancelled { survivors: self.stop(show).await },
                (_, Wait::Exit(after)) => Ending::TimedOut { after, survivors: self.stop(show).await },
                (_, Wait::Briefly) if self.started => Ending::Running,
                (_, Wait::Briefly) => {
                    self.stop(show).await;
                    Ending::Lost
                }
            });
        } else {
            // Only the guest knows whether anything lives on. Its silence may be mere load.
            cancel.run_until_cancelled(self.follow(VERDICT_PATIENCE, show, |run| run.outlived)).await;
            if !self.outlived && self.end.is_none() {
                self.stop(show).await;
            }
        }
        let mut ending = match (&self.end, ending) {
            (Some(End::Refused(reason)), _) => return Err(NotStarted::Refused(reason.clone())),
            (Some(End::Lost), Some(_)) => Ending::Lost,
            (_, Some(ending)) => ending,
            (_, None) => self.exit.clone().map_or(Ending::Lost, Ending::Exited),
        };
        let mut entrances = Entrances::default();
        if let Some(servers) = &self.servers {
            self.remote.control.link.open_entrances(&mut entrances, servers).await;
        }
        let mut notes = Vec::new();
        if self.end.is_none() && jobs.running() >= MAX_JOBS {
            self.stop(show).await;
            if ending == Ending::Running {
                ending = self.exit.clone().map_or(Ending::Lost, Ending::Exited);
            }
            notes.push(format!("What it left running was stopped: {}.", NotStarted::TooManyJobs));
        }
        notes.extend(
            self.remote.notes(self.exit.as_ref(), self.capture.last_words(), self.end.is_some()).await,
        );
        let Self { remote, mut capture, end, .. } = self;
        let printed = capture.conclude(end.is_none(), show);
        if end.is_some() {
            return Ok(Ran { ending, printed, job: None, notes });
        }
        (job.urls, job.terminal) = (entrances.urls(), remote.control.has_terminal);
        jobs.add(Record::new(job.clone(), capture, remote.control.clone()));
        tokio::spawn(job::follow(jobs.clone(), job.id.clone(), remote, entrances));
        Ok(Ran { ending, printed, job: Some(job), notes })
    }

    async fn wait(&mut self, wait: Wait, show: Show<'_>) {
        match wait {
            Wait::Exit(limit) => self.follow(limit, show, |run| run.exit.is_some()).await,
            Wait::Briefly => {
                self.follow(STOP_PATIENCE, show, |run| run.started).await;
                self.follow(FIRST_WORDS, show, |run| run.exit.is_some() || !run.capture.is_empty()).await;
                self.follow(LINGER, show, |run| run.exit.is_some()).await;
                self.remote.control.find_servers();
                self.follow(FIRST_WORDS, show, |run| run.exit.is_some() || run.servers.is_some()).await;
            }
        }
    }

    /// Says whether any process survived.
    async fn stop(&mut self, show: Show<'_>) -> bool {
        self.remote.control.stop();
        self.follow(STOP_PATIENCE, show, |_| false).await;
        if self.end.is_none() {
            self.remote.control.link.abandon();
            self.follow(STOP_PATIENCE, show, |_| false).await;
        }
        matches!(self.end.get_or_insert(End::Lost), End::Gone { survivors: true })
    }

    /// Takes in reports until the last one, until `enough`, or for `limit`.
    async fn follow(&mut self, limit: Duration, show: Show<'_>, enough: fn(&Self) -> bool) {
        let mut expired = std::pin::pin!(tokio::time::sleep(limit));
        let mut next_disk_check = Instant::now() + DISK_CHECK;
        while self.end.is_none() && !enough(self) {
            // In this order, or a flood would put off its own timeout.
            tokio::select! {
                biased;
                () = &mut expired => return,
                () = sleep_until(next_disk_check) => {
                    self.remote.enforce_disk_quota().await;
                    next_disk_check = Instant::now() + DISK_CHECK;
                }
                () = sleep_until(self.next_flush), if self.capture.has_news() => {
                    let pause = self.capture.flush(show);
                    self.next_flush = Instant::now() + pause;
                }
                report = self.remote.reports.recv() => match report {
                    Some(Report::Started { .. }) => self.started = true,
                    Some(Report::Servers(servers)) => self.servers = Some(servers),
                    Some(Report::Output(stream, bytes)) => self.capture.push(stream, &bytes),
                    Some(Report::Exited(exit)) => self.exit = Some(exit),
                    Some(Report::Outlived) => self.outlived = true,
                    Some(Report::Checked { .. }) => {}
                    Some(Report::Refused(reason)) => self.end = Some(End::Refused(reason)),
                    Some(Report::Gone { survivors }) => self.end = Some(End::Gone { survivors }),
                    None => self.end = Some(End::Lost),
                },
            }
        }
    }
}
