//! What must hold when a schedule has run its course.

use std::collections::{BTreeMap, BTreeSet};

use rutter_core::{
    Approval, CallId, CallStatus, Event, Fact, Grant, Interruption, Outcome, Recovery, SessionId, TaskChange,
    TaskState,
};
use rutter_store::{Blobs, Filter, Log};
use serde_json::Value;

use super::model::closes_job;
use super::tools::file_of;
use super::world::{Act, Job, World};
use crate::{Replay, Update, rebuild_request};

/// What the schedules must meet between them, or they prove too little.
pub const CASES: &[&str] = &[
    "parked",
    "resumed",
    "shut down",
    "waited",
    "child picked up",
    "undo picked up",
    "apply picked up",
    "its tasks with it",
    "compacted",
    "useless summary",
    "nested call parked",
    "nested call asked",
    "during this script",
    "denied",
    "The user answers",
    "cancelled",
    "retried",
    "fenced",
    "sent twice",
    "swap refused",
    "not run: Rutter stopped",
    "not run: the turn was stopped",
    "interrupted: Rutter stopped",
    "was applied",
    "not applied",
];

pub async fn check(world: &World) {
    let mut times = BTreeMap::<Job, u32>::new();
    let (ledger, files) = {
        let state = world.state();
        (state.ledger.clone(), state.files.clone())
    };
    for (_, _, job) in ledger {
        *times.entry(job).or_default() += 1;
        world.require(times[&job] == 1, format_args!("job {job} happened twice"));
        let kept = world.jobs[job] != "Change" || files[&file_of(job)].contains(&format!("[{job}]"));
        world.require(kept, format_args!("a file lost a change, that of job {job}"));
    }
    for id in world.scripts.keys() {
        let (mut replay, mut events) = (Replay::default(), Vec::new());
        let collect = |event: &Event| {
            events.push(event.clone());
            false
        };
        let read = replay.read(&world.disk, id, collect).await;
        world.require(read.is_ok(), format_args!("{id} is damaged: {read:?}"));
        for blob in events.iter().flat_map(|event| event.fact.blobs()) {
            world.require(world.disk.get(blob).await.is_ok(), "an event names a blob that is not stored");
        }
        let live = world.state().live.remove(id);
        world.require(live.as_ref() == Some(&replay.session), "replay differs from the live state");
        let listed = world.disk.list(Filter::default()).await.unwrap();
        world.require(
            listed.contains(&(id.clone(), replay.session.summary())),
            "the list differs from the log",
        );

        nothing_acknowledged_is_lost(world, id, &events);
        let counted = replay.session.state.get("counted").map_or(&Value::Null, |state| &state.value);
        results_are_true(world, id, &events, |job| match world.jobs[job] {
            "Look" | "Search" | "Ask" => true,
            "Count" => counted[job.to_string()] == true,
            _ => times.contains_key(&job),
        });
        calls_keep_their_order(world, &events);
        tasks_and_restores_keep_their_order(world, &events);
        requests_grow_and_can_be_rebuilt(world, id, &events).await;
    }
}

async fn requests_grow_and_can_be_rebuilt(world: &World, id: &SessionId, events: &[Event]) {
    let requests = world.state().requests.remove(id).unwrap_or_default();
    let (mut number, mut last) = (0, None::<&[u8]>);
    for event in events {
        number += u64::from(matches!(event.fact, Fact::ModelRequest | Fact::SummaryRequest(_)));
        match (&event.fact, requests.get(&number)) {
            (Fact::Compacted(_), _) => last = None,
            (Fact::ModelRequest, Some(body)) => {
                world.require(
                    last.is_none_or(|last| body.starts_with(last)),
                    "a request rewrote the one before",
                );
                last = body.strip_suffix(b"]}");
            }
            _ => {}
        }
    }
    // One of them, as each costs a replay.
    let chosen = world.roll(requests.len().max(1) as u64) as usize;
    if let Some((number, body)) = requests.into_iter().nth(chosen) {
        world.require(
            rebuild_request(&world.disk, id, number).await == Ok(Ok(body)),
            "a request is rebuilt wrong",
        );
    }
}

/// A cell has none of its own.
fn job_of(arguments: &str) -> Option<Job> {
    serde_json::from_str::<Value>(arguments).unwrap()["job"].as_u64().map(|job| job as Job)
}

fn tasks_and_restores_keep_their_order(world: &World, events: &[Event]) {
    let (mut after, mut completed, mut plan) = (BTreeMap::new(), BTreeSet::new(), None);
    let mut applies = BTreeMap::new();
    for event in events {
        match &event.fact {
            Fact::TaskChanged { task, change } => match change {
                TaskChange::Planned { spec } => after.extend([(task, &spec.after)]),
                TaskChange::Started { .. } => world
                    .require(after[task].iter().all(|id| completed.contains(id)), "a task started too soon"),
                TaskChange::Ended { state: TaskState::Completed, .. } => completed.extend([task]),
                _ => {}
            },
            Fact::ToolDispatch { call, recovery: Recovery::Plan { plan, .. }, .. } => {
                applies.extend([(call, plan)])
            }
            // After a park, the word is a person's.
            Fact::CallParked { call, .. } => drop(applies.remove(call)),
            Fact::FunctionResponse { call, output, .. } if output.status == CallStatus::Ok => {
                let whole =
                    applies.get(call).is_none_or(|plan| world.state().restores.get(*plan) == Some(&2));
                world.require(whole, "an apply is said to be done with files unwritten");
            }
            Fact::RestoreStarted(restore) => plan = Some(restore.plan),
            Fact::RestoreFinished => {
                let written = world.state().restores.get(&plan.take().unwrap()).copied();
                world.require(written == Some(2), "an undo was finished with files unwritten");
            }
            _ => {}
        }
    }
    world.require(plan.is_none(), "an undo was left half done");
}

fn calls_keep_their_order(world: &World, events: &[Event]) {
    let waits_for = |later: Job, earlier: Job| match (world.jobs[later], world.jobs[earlier]) {
        ("Look" | "Change", "Change") | ("Change", "Look") => file_of(later) == file_of(earlier),
        ("Search" | "Command" | "Guarded" | "Apply", "Change") | ("Change", "Search") => true,
        _ => false,
    };
    let (mut open, mut granted) = (Vec::<(&CallId, Job)>::new(), BTreeSet::new());
    let mut asked = BTreeMap::new();
    for event in events {
        match &event.fact {
            Fact::FunctionCall { call, arguments, .. } => {
                open.extend(job_of(arguments).map(|job| (call, job)))
            }
            Fact::FunctionResponse { call, .. } => open.retain(|(other, _)| *other != call),
            Fact::ApprovalRequested(approval) => {
                asked.extend(
                    open.iter()
                        .find(|(call, _)| Some(*call) == approval.call.as_ref())
                        .map(|(_, job)| (event.seq, *job)),
                );
            }
            Fact::ApprovalAnswered { approval, grant } if *grant != Grant::Deny => {
                granted.extend([asked[approval]])
            }
            Fact::ToolDispatch { call, .. } => {
                let Some(place) = open.iter().position(|(other, _)| *other == call) else { continue };
                let job = open[place].1;
                let overtakes = open[..place].iter().any(|(_, earlier)| waits_for(job, *earlier));
                world.require(!overtakes, format_args!("call {call} overtook one that it depends on"));
                world
                    .require(world.jobs[job] != "Guarded" || granted.contains(&job), "a call ran unapproved");
            }
            _ => {}
        }
    }
}

fn nothing_acknowledged_is_lost(world: &World, id: &SessionId, events: &[Event]) {
    let mut watcher = world.state().watchers.remove(id).unwrap();
    for update in std::iter::from_fn(|| watcher.try_recv().ok()) {
        if let Update::Event(shown) = update {
            world.require(
                events.get(shown.seq as usize - 1) == Some(&*shown),
                "a subscriber saw a lost event",
            );
        }
    }
    world.require(watcher.is_empty(), "the feed overflowed, so it was not checked");
    for (input, _) in world.scripts[id].iter().filter(|(_, act)| matches!(act, Act::Say { .. })) {
        let messages = events.iter().filter(|event| matches!(event.fact, Fact::UserMessage(_)));
        let count = messages.filter(|event| event.input.as_ref() == Some(input)).count();
        world.require(count == 1, format_args!("message {input} is in the log {count} times"));
    }
}

fn results_are_true(world: &World, id: &SessionId, events: &[Event], happened: impl Fn(Job) -> bool) {
    let (mut jobs, mut settled, mut met) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    let mut planned = Vec::new();
    let (mut cancelling, mut excused, mut nested) = (false, 0, BTreeSet::new());
    for event in events {
        match &event.fact {
            Fact::FunctionCall { call, arguments, parent, .. } => {
                jobs.extend(job_of(arguments).map(|job| (call, job)));
                nested.extend(parent.as_ref().map(|_| call));
            }
            Fact::TaskChanged { change: TaskChange::Planned { spec }, .. } => {
                planned.push(spec.prompt.parse::<Job>().unwrap())
            }
            Fact::TaskChanged { task, change: TaskChange::Ended { state: TaskState::Completed, .. } } => {
                let job = task.as_str().trim_start_matches("task-").parse().unwrap();
                world.require(happened(job), format_args!("task {job} is said to be done, and is not"));
                settled.insert(job);
            }
            // The cancel or the message that stopped it may have been lost, and the turn resumed.
            Fact::TaskChanged { task, change: TaskChange::Ended { state: TaskState::Stopped, .. } }
                if world.state().met.contains("stopped tasks") =>
            {
                settled.insert(task.as_str().trim_start_matches("task-").parse().unwrap());
            }
            Fact::Compacted(_) => met.push("compacted"),
            Fact::SummaryResponse { problem: Some(_), .. } => met.push("useless summary"),
            Fact::CallParked { call, .. } if nested.contains(call) => met.push("nested call parked"),
            Fact::ApprovalRequested(Approval { call: Some(call), .. }) if nested.contains(call) => {
                met.push("nested call asked")
            }
            Fact::ToolDispatch { .. } => world.require(!cancelling, "a call started after a cancel"),
            Fact::FunctionResponse { call, output, .. } => {
                met.extend(CASES.iter().copied().filter(|case| output.text.contains(case)));
                let Some(&job) = jobs.get(call) else { continue };
                let claimed = output.status == CallStatus::Ok;
                world.require(
                    !claimed || happened(job),
                    format_args!("job {job} is said to be done, and is not"),
                );
                let acted =
                    world.state().ledger.iter().any(|(session, other, _)| (session, other) == (id, call));
                let admitted = claimed || output.text.contains("outcome unknown");
                world.require(
                    admitted || !acted,
                    format_args!("job {job} happened twice, or will: it is said not to be done"),
                );
                settled.extend(closes_job(&output.text).then_some(job));
            }
            Fact::CancelRequested => cancelling = true,
            Fact::TurnEnded { outcome, reason } => {
                world.require(*outcome != Outcome::Failed, format_args!("a turn failed: {reason:?}"));
                met.extend(std::mem::take(&mut cancelling).then_some("cancelled"));
                // Tasks end with their turn, also when a message takes its place.
                settled.extend(planned.drain(..).filter(|_| *outcome == Outcome::Cancelled));
                if *outcome == Outcome::Cancelled && reason.is_none() {
                    excused = event.seq;
                }
            }
            Fact::MessageWithdrawn { .. } if event.input.is_some() => excused = event.seq,
            Fact::RunInterrupted { cause: Interruption::Shutdown } => met.push("shut down"),
            Fact::RunInterrupted { cause: Interruption::Waiting } => met.push("waited"),
            Fact::CallParked { .. } => met.push("parked"),
            Fact::RunResumed { .. } => met.push("resumed"),
            Fact::ModelRetry { .. } => met.push("retried"),
            _ => {}
        }
    }
    world.state().met.extend(met.into_iter().map(str::to_owned));

    // Only a later cancel excuses a job, whether its message started a turn, steered one or was queued.
    for (input, act) in &world.scripts[id] {
        let due = events.iter().any(|event| event.seq > excused && event.input.as_ref() == Some(input));
        if let Act::Say { jobs, .. } = act
            && due
        {
            world.require(
                jobs.iter().all(|job| settled.contains(job)),
                format_args!("message {input} was not carried out"),
            );
        }
    }
}
