//! A session's jobs: the commands that run on after their calls have returned.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rutter_core::text::tail;
use rutter_core::{CallId, Job};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::Printed;
use crate::link::{Control, Link, STOP_PATIENCE};
use crate::output::Capture;

pub const MAX_JOBS: usize = 16;
const MAX_ENDED_JOBS: usize = 32;
/// How much of a job's output comes with the news of its end.
const LAST_WORDS_BYTES: usize = 2000;
/// After input, the silence that ends the answer: at what looks like a prompt, and otherwise.
const PROMPT_SILENCE: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_millis(1500);
const LONGEST_ANSWER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("there is no job {0}; list the jobs. None outlives a restart of Rutter")]
    Unknown(CallId),
    #[error("job {0} has no terminal, so it takes no input; start it with tty")]
    NoTerminal(CallId),
    #[error("job {0} has ended, so nothing was typed; read its last output")]
    Ended(CallId),
}

/// A job's state, and what is new of it.
#[derive(Debug)]
pub struct Reading {
    pub job: Job,
    pub printed: Printed,
    /// What the sandbox denied it, and the limits that it met.
    pub notes: Vec<String>,
}

pub(crate) struct Record {
    pub job: Job,
    pub capture: Capture,
    pub notes: Vec<String>,
    /// `None` once it has ended.
    pub control: Option<Control>,
    /// It was told to stop.
    pub stopped: bool,
    /// The model knows of its end.
    reported: bool,
    /// The calls that are about to read it, and so to report its end themselves.
    readers: usize,
}

impl Record {
    pub fn new(job: Job, capture: Capture, control: Control) -> Self {
        Self {
            job,
            capture,
            notes: Vec::new(),
            control: Some(control),
            stopped: false,
            reported: false,
            readers: 0,
        }
    }

    fn is_unreported(&self) -> bool {
        !self.job.running && !self.stopped && !self.reported
    }

    fn is_news(&self) -> bool {
        self.is_unreported() && self.readers == 0
    }

    fn read(&mut self, room: usize) -> Reading {
        self.capture.fit(room);
        self.reported = !self.job.running;
        Reading {
            job: self.job.clone(),
            printed: self.capture.unread(),
            notes: std::mem::take(&mut self.notes),
        }
    }
}

/// Holds back the news of a job's end, which its holder is about to read.
pub struct Attention(Jobs, CallId);

impl Drop for Attention {
    fn drop(&mut self) {
        self.0.change(&self.1, |record| record.readers = record.readers.saturating_sub(1));
    }
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct Jobs(Arc<watch::Sender<Vec<Record>>>);

impl Jobs {
    pub fn list(&self) -> Vec<Job> {
        self.0.borrow().iter().map(|record| record.job.clone()).collect()
    }

    pub fn attend(&self, id: &CallId) -> Option<Attention> {
        self.change(id, |record| record.readers += 1).map(|()| Attention(self.clone(), id.clone()))
    }

    /// What is new since the last reading.
    pub fn read(&self, id: &CallId, room: usize) -> Result<Reading, JobError> {
        self.change(id, |record| record.read(room)).ok_or_else(|| JobError::Unknown(id.clone()))
    }

    /// For a person: the latest output after byte `from`, and which bytes it is. It counts as no reading.
    pub fn glimpse(&self, id: &CallId, from: u64) -> Option<(String, Range<u64>)> {
        self.0.borrow().iter().find(|it| it.job.id == *id).map(|record| record.capture.glimpse(from))
    }

    /// Resolves when no such job is running.
    pub async fn ended(&self, id: &CallId) {
        self.until(|records| !records.iter().any(|it| it.job.id == *id && it.job.running)).await;
    }

    /// Says whether it was running.
    pub async fn stop(&self, id: &CallId) -> bool {
        let control = self.change(id, |record| {
            record.stopped |= record.job.running;
            record.control.clone()
        });
        let Some(control) = control.flatten() else { return false };
        control.stop();
        if timeout(STOP_PATIENCE, self.ended(id)).await.is_err() {
            control.link.abandon();
            self.ended(id).await;
        }
        true
    }

    pub fn type_into(&self, id: &CallId, text: String) -> Result<(), JobError> {
        match self.change(id, |record| record.control.clone()) {
            None => Err(JobError::Unknown(id.clone())),
            Some(None) => Err(JobError::Ended(id.clone())),
            Some(Some(control)) if !control.has_terminal => Err(JobError::NoTerminal(id.clone())),
            Some(Some(control)) => {
                control.type_in(text);
                Ok(())
            }
        }
    }

    /// Resolves when a terminal seems to have answered what was just typed.
    pub async fn answered(&self, id: &CallId) {
        let progress = |records: &[Record]| {
            let record = records.iter().find(|it| it.job.id == *id && it.job.running)?;
            Some((record.capture.len(), record.capture.ends_mid_line()))
        };
        let (began, mut silence) = (Instant::now(), SILENCE);
        let mut seen = progress(&self.0.borrow());
        while seen.is_some() && began.elapsed() < LONGEST_ANSWER {
            if timeout(silence, self.until(|records| progress(records) != seen)).await.is_err() {
                return;
            }
            seen = progress(&self.0.borrow());
            silence = if matches!(seen, Some((_, true))) { PROMPT_SILENCE } else { SILENCE };
        }
    }

    pub(crate) async fn next_ended(&self) -> Option<String> {
        let all_told = |records: &[Record]| !records.iter().any(|it| it.job.running || it.is_unreported());
        while !all_told(&self.0.borrow()) {
            self.until(|records| all_told(records) || records.iter().any(Record::is_news)).await;
            let mut reading = None;
            self.0.send_modify(|records| {
                reading = records.iter_mut().find(|it| it.is_news()).map(|it| it.read(usize::MAX))
            });
            if let Some(reading) = reading {
                return Some(last_words(reading));
            }
        }
        None
    }

    pub(crate) async fn any_running(&self) {
        self.until(|records| running(records) > 0).await;
    }

    pub(crate) fn running(&self) -> usize {
        running(&self.0.borrow())
    }

    /// Whether a job is running in another guest than this.
    pub(crate) fn any_apart_from(&self, link: &Arc<Link>) -> bool {
        self.0.borrow().iter().filter_map(|it| it.control.as_ref()).any(|it| !Arc::ptr_eq(&it.link, link))
    }

    pub(crate) fn add(&self, record: Record) {
        self.0.send_modify(|records| {
            if records.len() - running(records) >= MAX_ENDED_JOBS {
                records.extract_if(.., |it| !it.job.running).next();
            }
            records.retain(|it| it.job.id != record.job.id);
            records.push(record);
        });
    }

    pub(crate) fn change<T>(&self, id: &CallId, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let mut result = None;
        self.0.send_modify(|records| result = records.iter_mut().find(|it| it.job.id == *id).map(change));
        result
    }

    /// Once the guests are closed, drops the news of their jobs.
    pub(crate) async fn hush(&self) {
        let _ = timeout(STOP_PATIENCE, self.until(|records| running(records) == 0)).await;
        self.0.send_modify(|records| {
            records.iter_mut().for_each(|record| record.reported = !record.job.running)
        });
    }

    async fn until(&self, condition: impl Fn(&[Record]) -> bool) {
        let _ = self.0.subscribe().wait_for(|records| condition(records)).await;
    }
}

fn running(records: &[Record]) -> usize {
    records.iter().filter(|record| record.job.running).count()
}

fn last_words(Reading { job, printed, notes }: Reading) -> String {
    let text = printed.rest.as_ref().map_or(&printed.head, |(_, tail)| tail).trim_end();
    let mut lines = vec![format!("{job}.")];
    lines.extend(notes);
    if let Some(Ok(path)) = printed.spool.filter(|_| text.len() > LAST_WORDS_BYTES) {
        lines.push(format!("All its output is in {}", path.display()));
    }
    if !text.is_empty() {
        lines.push(format!("Its last output:\n{}", tail(text, LAST_WORDS_BYTES)));
    }
    lines.join("\n")
}
