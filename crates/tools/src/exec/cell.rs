//! The async side of a script: it makes the calls, keeps the time, and words the result.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rutter_core::text::{clip, one_line};
use rutter_core::{CallStatus, Output};
use tokio::time::{Instant, sleep_until};

use super::MAX_CALLS_IN_FLIGHT;
use super::engine::{self, Answer, Engine, Report, Request};
use super::failure::{Failure, Limit};
use crate::{Context, Done, Halted, Nested, ToolError};

const NOT_IN_A_SCRIPT: [&str; 2] = ["exec", "tool_search"];
const LOOKUPS: [&str; 3] = ["Read", "Glob", "Grep"];
/// When one of these fails, it says so itself if it has changed anything.
const FILE_CHANGES: [&str; 2] = ["Write", "Edit"];
const MAX_NOTES: usize = 5;

pub(super) async fn run(code: String, time_limit: Duration, context: &Context) -> Result<Done, ToolError> {
    let nested = context.nested.as_deref().ok_or_else(|| ToolError::Failed("exec does not nest.".into()))?;
    let mut tools = nested.callable();
    tools.retain(|name| !NOT_IN_A_SCRIPT.contains(&name.as_str()));
    let engine = engine::start(code, tools)
        .map_err(|error| ToolError::Failed(format!("not run: no thread could be started: {error}")))?;

    let (mut record, mut queued, mut running) = (Record::default(), VecDeque::new(), FuturesUnordered::new());
    let mut ended = {
        let Engine { reports, answers, .. } = &mut { engine };
        // An answer holds its place until the script takes it, so a busy script cannot pile them up.
        let mut answered = VecDeque::new();
        // The deadline is there only while the script runs.
        let (mut left, mut deadline) = (time_limit, Some(Instant::now() + time_limit));
        loop {
            if deadline.is_none()
                && let Some(answer) = answered.pop_front()
            {
                answers.send(answer).ok();
                deadline = Some(Instant::now() + left);
            }
            while running.len() + answered.len() < MAX_CALLS_IN_FLIGHT
                && !context.cancel.is_cancelled()
                && let Some(request) = queued.pop_front()
            {
                running.push(call(nested, request));
            }
            tokio::select! {
                biased;
                () = context.cancel.cancelled() => break Ok(Err(Failure::Cancelled)),
                Some(settled) = running.next() => match settled {
                    Ok(settled) => answered.push_back(record.answer(settled)),
                    Err(halted) => break Err(halted),
                },
                report = reports.recv() => match report {
                    Some(Report::Call(request)) => queued.push_back(request),
                    Some(Report::Printed(line)) => record.console.push(line),
                    Some(Report::Waiting) => left = deadline.take().map_or(left, |end| end - Instant::now()),
                    Some(Report::Ended(ended)) => break Ok(ended),
                    None => break Ok(Err(Failure::Execution("the engine stopped.".into()))),
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    break Ok(Err(Limit::Time.into()));
                }
            }
        }
    };

    // The script is over. The calls that it made still run, unless it had run away.
    loop {
        if ended.is_err() {
            context.cancel.cancel();
        }
        let goes_on = !context.cancel.is_cancelled() && !matches!(ended, Ok(Err(Failure::Limit(_))));
        while goes_on
            && running.len() < MAX_CALLS_IN_FLIGHT
            && let Some(request) = queued.pop_front()
        {
            running.push(call(nested, request));
        }
        match running.next().await {
            Some(Ok(settled)) => drop(record.answer(settled)),
            Some(Err(halted)) => ended = Err(halted),
            None => break,
        }
    }
    match ended? {
        Ok(value) => {
            let value = value.unwrap_or_else(|| "(the script returned nothing)".into());
            Ok(Output::ok(value + &record.remarks()).into())
        }
        Err(failure) => {
            let (changes, remarks) = (record.changes(queued.len(), context.room / 3), record.remarks());
            Err(ToolError::Failed(format!("{failure}\n{changes}{remarks}")))
        }
    }
}

struct Settled {
    id: usize,
    name: String,
    /// The start of its arguments.
    brief: String,
    done: Done,
}

async fn call(nested: &dyn Nested, Request { id, name, arguments }: Request) -> Result<Settled, Halted> {
    let brief = one_line(&arguments, 100);
    let done = nested.call(name.clone(), arguments).await?;
    Ok(Settled { id, name, brief, done })
}

/// What the model is told beside the script's own result.
#[derive(Default)]
struct Record {
    console: Vec<String>,
    /// What lookups have said of their data, which a script does not see.
    notes: Vec<String>,
    /// The calls that may have changed something, in the order made.
    changes: BTreeMap<usize, String>,
}

impl Record {
    fn answer(&mut self, Settled { id, name, brief, done: Done { output, data, .. } }: Settled) -> Answer {
        let failed = output.status == CallStatus::Error;
        if LOOKUPS.contains(&name.as_str()) {
            let notes = output.text.lines().skip(1).filter(|line| !failed && line.starts_with('['));
            let notes = notes.map(|note| format!("{name} {brief}: {note}"));
            self.notes.extend(notes.take(MAX_NOTES - self.notes.len()));
        } else if !(failed && FILE_CHANGES.contains(&name.as_str())) {
            let mark = if output.status == CallStatus::Ok { "" } else { " (failed)" };
            self.changes.insert(id, format!("{name} {brief}{mark}"));
        }
        let value = match failed {
            true => Err(format!("{name}: {}", output.text.strip_prefix("Error: ").unwrap_or(&output.text))),
            false => Ok(data.unwrap_or(output.text.into()).to_string()),
        };
        Answer { id, value }
    }

    fn changes(&self, unstarted: usize, room: usize) -> String {
        let list: String = self.changes.values().map(|change| format!("\n{change}")).collect();
        let unstarted =
            if unstarted == 0 { String::new() } else { format!("\nCalls that never started: {unstarted}.") };
        match self.changes.len() {
            0 => format!("No call changed anything.{unstarted}"),
            count => format!("Calls that ran and are not undone ({count}):{}{unstarted}", clip(&list, room)),
        }
    }

    fn remarks(&self) -> String {
        let sections = [("notes", &self.notes), ("console", &self.console)];
        let filled = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
        filled.map(|(title, lines)| format!("\n[{title}]\n{}", lines.join("\n"))).collect()
    }
}
