//! Following one command from the Host: for its caller at first, and then alone if it becomes a job.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::link::{Remote, STOP_PATIENCE};
use crate::output::Capture;
use crate::protocol::Report;
use crate::{Exit, NotStarted, Printed};

/// A command that ends sooner than this costs no file and no live output.
const FIRST_FLUSH: Duration = Duration::from_millis(10);
/// How long more output is awaited after an exit (from a `tee`, say) and after a job's first words.
const LINGER: Duration = Duration::from_millis(50);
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
    /// The command's process group, if something of it runs on. Its output goes on to the spool file.
    pub job: Option<i32>,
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
    pid: Option<i32>,
    exit: Option<Exit>,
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
        Self { remote, capture, next_flush: Instant::now() + FIRST_FLUSH, pid: None, exit: None, end: None }
    }

    pub async fn attend(
        mut self,
        wait: Wait,
        cancel: &CancellationToken,
        show: Show<'_>,
    ) -> Result<Ran, NotStarted> {
        let waited = cancel.run_until_cancelled(self.wait(wait, show)).await;
        let mut ending = None;
        if self.exit.is_none() && self.end.is_none() {
            ending = Some(match (waited, wait) {
                (None, _) => Ending::Cancelled { survivors: self.stop(show).await },
                (_, Wait::Exit(after)) => Ending::TimedOut { after, survivors: self.stop(show).await },
                (_, Wait::Briefly) if self.pid.is_some() => Ending::Running,
                (_, Wait::Briefly) => {
                    self.stop(show).await;
                    Ending::Lost
                }
            });
        } else {
            self.follow(LINGER, show, |_| false).await;
        }
        let ending = match (&self.end, ending) {
            (Some(End::Refused(reason)), _) => return Err(NotStarted::Refused(reason.clone())),
            (Some(End::Lost), Some(_)) => Ending::Lost,
            (_, Some(ending)) => ending,
            // Taken, since the shell's status is not that of a job that it leaves behind.
            (_, None) => self.exit.take().map_or(Ending::Lost, Ending::Exited),
        };
        let job = self.pid.filter(|_| self.end.is_none());
        let printed = self.capture.conclude(job.is_some(), show);
        if job.is_some() {
            tokio::spawn(self.follow_job());
        }
        Ok(Ran { ending, printed, job })
    }

    async fn wait(&mut self, wait: Wait, show: Show<'_>) {
        match wait {
            Wait::Exit(limit) => self.follow(limit, show, |run| run.exit.is_some()).await,
            Wait::Briefly => {
                self.follow(STOP_PATIENCE, show, |run| run.pid.is_some()).await;
                self.follow(FIRST_WORDS, show, |run| run.exit.is_some() || !run.capture.is_empty()).await;
                self.follow(LINGER, show, |run| run.exit.is_some()).await;
            }
        }
    }

    /// Says whether any process survived.
    async fn stop(&mut self, show: Show<'_>) -> bool {
        self.remote.stop();
        self.follow(STOP_PATIENCE, show, |_| false).await;
        if self.end.is_none() {
            self.remote.abandon_guest();
            self.follow(STOP_PATIENCE, show, |_| false).await;
        }
        matches!(self.end.get_or_insert(End::Lost), End::Gone { survivors: true })
    }

    async fn follow_job(mut self) {
        self.follow(Duration::MAX, &drop, |_| false).await;
        self.capture.sign_off(&match &self.exit {
            Some(exit) => format!("the job has ended: {exit}"),
            None => "the job has ended".into(),
        });
    }

    /// Takes in reports until the last one, until `enough`, or for `limit`.
    async fn follow(&mut self, limit: Duration, show: Show<'_>, enough: fn(&Self) -> bool) {
        let mut expired = std::pin::pin!(tokio::time::sleep(limit));
        while self.end.is_none() && !enough(self) {
            // In this order, or a flood would put off its own timeout.
            tokio::select! {
                biased;
                () = &mut expired => return,
                () = sleep_until(self.next_flush), if self.capture.has_news() => {
                    let pause = self.capture.flush(show);
                    self.next_flush = Instant::now() + pause;
                }
                report = self.remote.reports.recv() => match report {
                    Some(Report::Started { pid }) => self.pid = Some(pid),
                    Some(Report::Output(stream, bytes)) => self.capture.push(stream, &bytes),
                    Some(Report::Exited(exit)) => self.exit = Some(exit),
                    Some(Report::Refused(reason)) => self.end = Some(End::Refused(reason)),
                    Some(Report::Gone { survivors }) => self.end = Some(End::Gone { survivors }),
                    None => self.end = Some(End::Lost),
                },
            }
        }
    }
}
