//! Attempts, summed up by cell, task and subject. Serialised, this is `report.json`.

use std::collections::{BTreeMap, BTreeSet};

use rutter_core::Usage;
use serde::Serialize;

use super::statistics::{Estimate, PValue};
use crate::{Attempt, Cell, Verdict};

/// It changes when a field goes or changes its meaning.
const VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Results<'a> {
    version: u32,
    pub name: &'a str,
    pub tasks: Vec<&'a str>,
    pub subjects: Vec<Subject<'a>>,
    pub comparisons: Vec<Comparison<'a>>,
    pub cells: Vec<Outcome<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Passed,
    Failed,
    /// It was tried, but no attempt could be scored.
    Infrastructure,
    Missing,
}

impl From<Verdict> for State {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Passed => Self::Passed,
            Verdict::Failed => Self::Failed,
            Verdict::Infrastructure => Self::Infrastructure,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Outcome<'a> {
    #[serde(flatten)]
    pub cell: &'a Cell,
    pub state: State,
    pub attempts: Vec<&'a Attempt>,
    #[serde(skip)]
    scored: Option<&'a Attempt>,
}

/// Cells in each state.
#[derive(Default, Serialize)]
pub(super) struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub infrastructure: usize,
    pub missing: usize,
}

#[derive(Serialize)]
pub(super) struct Subject<'a> {
    pub name: &'a str,
    pub cells: Tally,
    /// Of each task that has a scored cell.
    pub task_rates: BTreeMap<&'a str, f64>,
    pub pass_rate: Option<Estimate>,
    pub input_tokens: Option<Measure>,
    pub cached_tokens: Option<Measure>,
    pub output_tokens: Option<Measure>,
    pub dollars: Option<Measure>,
    pub seconds: Option<Measure>,
}

/// Over the scored attempts for which it is known.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Measure {
    pub attempts: usize,
    pub total: f64,
    pub mean: f64,
}

/// `subject` less `baseline`, on the tasks where both were scored.
#[derive(Serialize)]
pub(super) struct Comparison<'a> {
    pub subject: &'a str,
    pub baseline: &'a str,
    pub tasks: usize,
    pub better: usize,
    pub worse: usize,
    pub difference: Option<Estimate>,
    pub p: Option<PValue>,
}

impl<'a> Results<'a> {
    /// Tasks and subjects keep the plan's order. An attempt at a cell that is not planned is left out.
    pub fn new(name: &'a str, planned: &'a [Cell], attempts: &'a [Attempt]) -> Self {
        let mut tried = grouped(attempts, |attempt| &attempt.cell);
        let cells: Vec<_> =
            planned.iter().map(|cell| Outcome::new(cell, tried.remove(cell).unwrap_or_default())).collect();
        let by_subject = grouped(&cells, |outcome| outcome.cell.subject.as_str());
        let names = distinct(planned.iter().map(|cell| cell.subject.as_str()));
        let subjects: Vec<_> = names.into_iter().map(|name| Subject::new(name, &by_subject[name])).collect();
        let mut comparisons = Vec::new();
        for (index, baseline) in subjects.iter().enumerate() {
            comparisons
                .extend(subjects[index + 1..].iter().map(|subject| Comparison::new(subject, baseline)));
        }
        let tasks = distinct(planned.iter().map(|cell| cell.task.as_str()));
        Self { version: VERSION, name, tasks, subjects, comparisons, cells }
    }
}

impl<'a> Outcome<'a> {
    fn new(cell: &'a Cell, mut attempts: Vec<&'a Attempt>) -> Self {
        attempts.sort_by_key(|attempt| attempt.number);
        let scored = attempts.iter().copied().find(|attempt| attempt.verdict != Verdict::Infrastructure);
        let state =
            scored.or(attempts.last().copied()).map_or(State::Missing, |attempt| attempt.verdict.into());
        Self { cell, state, attempts, scored }
    }
}

impl Tally {
    pub fn of<'a>(outcomes: impl IntoIterator<Item = &'a Outcome<'a>>) -> Self {
        let mut tally = Self::default();
        for outcome in outcomes {
            match outcome.state {
                State::Passed => tally.passed += 1,
                State::Failed => tally.failed += 1,
                State::Infrastructure => tally.infrastructure += 1,
                State::Missing => tally.missing += 1,
            }
        }
        tally
    }

    pub fn scored(&self) -> usize {
        self.passed + self.failed
    }

    pub fn rate(&self) -> Option<f64> {
        (self.scored() > 0).then(|| self.passed as f64 / self.scored() as f64)
    }
}

impl<'a> Subject<'a> {
    fn new(name: &'a str, outcomes: &[&Outcome<'a>]) -> Self {
        let task_rates: BTreeMap<_, _> =
            grouped(outcomes.iter().copied(), |outcome| outcome.cell.task.as_str())
                .into_iter()
                .filter_map(|(task, outcomes)| Some((task, Tally::of(outcomes).rate()?)))
                .collect();
        let scored = || outcomes.iter().filter_map(|outcome| outcome.scored);
        let tokens = |part: fn(Usage) -> u64| {
            Measure::of(scored().filter_map(|attempt| Some(part(attempt.usage?) as f64)))
        };
        Self {
            name,
            cells: Tally::of(outcomes.iter().copied()),
            pass_rate: Estimate::of_rates(&task_rates.values().copied().collect::<Vec<_>>()),
            task_rates,
            input_tokens: tokens(|usage| usage.input_tokens),
            cached_tokens: tokens(|usage| usage.cached_tokens),
            output_tokens: tokens(|usage| usage.output_tokens),
            dollars: Measure::of(scored().filter_map(|attempt| attempt.dollars)),
            seconds: Measure::of(scored().map(|attempt| attempt.seconds)),
        }
    }
}

impl Measure {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let (attempts, total) = values.fold((0, 0.0), |(count, total), value| (count + 1, total + value));
        (attempts > 0).then(|| Self { attempts, total, mean: total / attempts as f64 })
    }
}

impl<'a> Comparison<'a> {
    fn new(subject: &Subject<'a>, baseline: &Subject<'a>) -> Self {
        let rates = subject.task_rates.iter();
        let differences: Vec<_> =
            rates.filter_map(|(task, rate)| Some(rate - baseline.task_rates.get(task)?)).collect();
        Self {
            subject: subject.name,
            baseline: baseline.name,
            tasks: differences.len(),
            better: differences.iter().filter(|&&difference| difference > 0.0).count(),
            worse: differences.iter().filter(|&&difference| difference < 0.0).count(),
            difference: Estimate::of_differences(&differences),
            p: PValue::of_differences(&differences),
        }
    }
}

pub(super) fn grouped<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}
