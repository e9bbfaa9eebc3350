//! Running the cells that have no score yet.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use rutter_core::text::{one_line, tail};

use crate::ground::Ground;
use crate::progress::Progress;
use crate::results::Results;
use crate::site::Site;
use crate::spec::Spec;
use crate::subject::{Conduct, Subject};
use crate::task::{Judgement, Task};
use crate::{Attempt, Cell, EVENTS_FILE, Error, LOG_FILE, VERIFIER_FILE, Verdict, check, tree};

/// For one cell, in one run of the command.
const TRIES: u32 = 3;
/// A subject whose cells are given up this often in a row is left for the next run.
const MAX_GIVEN_UP: u32 = 3;
const MAX_REASON_CHARS: usize = 1000;
const SHOWN_BYTES: usize = 300;

pub(crate) struct Experiment<'a> {
    spec: &'a Spec,
    results: &'a Results,
    ground: &'a Ground<'a>,
    progress: Progress,
    given_up: RefCell<BTreeMap<&'a str, u32>>,
}

pub(crate) async fn run(
    spec: &Spec,
    results: &Results,
    ground: &Ground<'_>,
    jobs: usize,
) -> Result<(), Error> {
    let site = ground.site()?;
    for subject in &spec.subjects {
        subject
            .check(&site)
            .await
            .map_err(|error| error.about(format_args!("the subject {}", subject.name)))?;
    }
    let mut cells = results.unscored();
    // Cells that keep failing must not stand in the way of the rest, run after run.
    cells.sort_by_key(|(_, last)| last / TRIES);
    let progress = Progress::new(results.planned().len(), cells.len());
    let experiment = &Experiment { spec, results, ground, progress, given_up: RefCell::default() };
    let settled = stream::iter(cells).map(|(cell, last)| experiment.settle(cell, last));
    settled.buffer_unordered(jobs).try_collect().await
}

impl Experiment<'_> {
    async fn settle(&self, cell: Cell, last: u32) -> Result<(), Error> {
        let task = self.spec.tasks.iter().find(|task| task.name == cell.task);
        let subject = self.spec.subjects.iter().find(|subject| subject.name == cell.subject);
        let Some((task, subject)) = task.zip(subject) else { return Ok(()) };
        if self.given_up.borrow().get(subject.name.as_str()) >= Some(&MAX_GIVEN_UP) {
            self.progress.advance();
            return Ok(());
        }
        let mut is_scored = false;
        for tried in 1..=TRIES {
            let mut attempt = self.results.begin(cell.clone(), last.saturating_add(tried))?;
            self.attempt(task, subject, &mut attempt).await?;
            is_scored = attempt.verdict != Verdict::Infrastructure;
            if is_scored || tried == TRIES {
                self.progress.advance();
            }
            self.progress.ended(&attempt);
            if is_scored {
                break;
            }
        }
        let mut given_up = self.given_up.borrow_mut();
        let in_a_row = given_up.entry(&subject.name).or_default();
        *in_a_row = if is_scored { 0 } else { *in_a_row + 1 };
        if *in_a_row == MAX_GIVEN_UP {
            self.progress
                .say(&format!("{} keeps failing to run, so its other cells must wait", subject.name));
        }
        Ok(())
    }

    async fn attempt(&self, task: &Task, subject: &Subject, attempt: &mut Attempt) -> Result<(), Error> {
        let (mut site, mut conduct) = (self.ground.site()?, Conduct::default());
        let judged = judge(task, subject, self.ground, &mut site, &mut conduct).await;
        let (reason, output) = match &judged {
            Ok(Judgement { failure, output, .. }) => {
                attempt.verdict = if failure.is_none() { Verdict::Passed } else { Verdict::Failed };
                let reasons: Vec<_> = conduct.stopped.iter().chain(failure).map(String::as_str).collect();
                (reasons.join("; "), output.as_str())
            }
            Err(error) => (error.to_string(), ""),
        };
        attempt.reason = (!reason.is_empty()).then(|| one_line(&subject.redact(&reason), MAX_REASON_CHARS));
        attempt.seconds = conduct.time.as_secs_f64();
        attempt.usage = conduct.spending.map(|spending| spending.usage);
        attempt.dollars = conduct.spending.filter(|it| !it.unpriced).map(|it| it.cost as f64 / 1e6);
        let files = [(LOG_FILE, &*conduct.log), (EVENTS_FILE, &conduct.events), (VERIFIER_FILE, output)];
        self.results.end(attempt, &files.map(|(name, text)| (name, subject.redact(text))))?;
        site.remove().await;
        match judged {
            Err(mistake @ Error::Mistake(_)) => {
                Err(mistake.about(format_args!("{} on {}", subject.name, task.name)))
            }
            _ => Ok(()),
        }
    }
}

async fn judge(
    task: &Task,
    subject: &Subject,
    ground: &Ground<'_>,
    site: &mut Site,
    conduct: &mut Conduct,
) -> Result<Judgement, Error> {
    task.format.set_up(site).await?;
    subject.run(task, site, conduct).await?;
    // Or a subject could escape its score, by closing the folder that the verifier starts in.
    tree::open_to_owner(&site.workspace).map_err(Error::unwritable(&site.workspace))?;
    let judgement = task.format.verify(site, task.budget.verify_time()).await?;
    // A subject can break a verifier too, and must not gain another try by it. The solution shows who did.
    if let Judgement { failure: Some(failure), is_broken: true, output } = &judgement {
        let broken = format!("{failure}: {}", tail(output.trim(), SHOWN_BYTES));
        if check::solved(task, ground).await.map_err(|error| error.about(&broken))?.failure.is_some() {
            return Err(Error::Infrastructure(format!("its own solution fails too, and {broken}")));
        }
    }
    task.check_unchanged().await?;
    Ok(judgement)
}
