//! A model that believes what it is told: it repeats a job if, and only if, it hears that it was not done.
//! So a wrong verdict shows as an effect that happens twice, or never.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use rutter_core::{Block, Delta, SessionId, Stop, Usage};
use rutter_models::{ErrorKind, Model, ModelError, ProposedCall, Reply};
use serde_json::{Value, json};

use super::world::{Act, Job, Life};

pub fn closes_job(result: &str) -> bool {
    !result.starts_with("Error:") || result.contains("outcome unknown") || result.contains("denied")
}

pub struct TrustingModel {
    pub life: Arc<Life>,
    pub session: SessionId,
}

#[async_trait]
impl Model for TrustingModel {
    async fn respond(&self, body: Bytes, _: &(dyn Fn(Delta) + Sync)) -> Result<Reply, ModelError> {
        let cause = "the connection broke".to_owned();
        let broken = ModelError { kind: ErrorKind::Transient { retry_after: None }, cause, advice: "" };
        self.life.cross(self.answer(body)).await.map_err(|_| broken)
    }
}

/// The jobs that a script's report, or a transcript, says are closed.
fn closed_in(text: &str) -> Vec<Job> {
    let reports = text.split(r#"{"job":"#).skip(1).filter_map(|rest| rest.split_once('}'));
    let closed = reports.filter(|(_, rest)| {
        let result = rest.strip_prefix(": ").or(rest.strip_prefix("\n[result] "));
        result.is_some_and(|result| closes_job(result.lines().next().unwrap_or_default()))
    });
    // A task that ended with its turn is reported with no result.
    let stopped =
        text.lines().filter_map(|line| Some(line.rsplit_once("task-")?.1.split_once(": stopped")?.0));
    closed.map(|(job, _)| job).chain(stopped).map(|job| job.parse().unwrap()).collect()
}

impl TrustingModel {
    async fn answer(&self, body: Bytes) -> Reply {
        let world = &self.life.world;
        let request: Value = serde_json::from_slice(&body).unwrap();
        let messages = request["messages"].as_array().unwrap();
        let (mut asked, mut closed, mut results) = (BTreeSet::<Job>::new(), BTreeSet::new(), 0);
        for message in messages {
            let text = message["content"].as_str().unwrap_or_default();
            closed.extend(closed_in(text));
            if message["role"] == "user" && text.starts_with("do ") {
                asked.extend(text.split_whitespace().filter_map(|word| word.parse::<Job>().ok()));
            } else if message["role"] == "tool" {
                results += 1;
            }
        }
        let calls = messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten();
        for (call, result) in calls.zip(messages.iter().filter(|message| message["role"] == "tool")) {
            let (arguments, text) =
                (call["function"]["arguments"].as_str().unwrap(), result["content"].as_str().unwrap());
            closed.extend(closed_in(&format!("{arguments}: {text}")));
        }
        let on_disk = world.count_on_disk(&self.session, r#""type":"function_response""#).await;
        world.require(results <= on_disk, "the model saw a result before its T2 was on disk");
        if self.life.ending().is_none() {
            let number = world.count_on_disk(&self.session, r#"_request""#).await;
            world.state().requests.entry(self.session.clone()).or_default().insert(number, body);
        }

        let latest = messages[messages.len() - 1]["content"].as_str().unwrap_or_default();
        let (mut text, mut calls) = ("done".to_owned(), Vec::new());
        let (tasks, mut next): (Vec<_>, Vec<_>) =
            asked.difference(&closed).partition(|job| world.jobs[**job] == "Task");
        next.truncate(1 + world.roll(4) as usize);
        if request["tools"].is_null() {
            // One summary in four is of no use.
            let summary = closed.iter().map(|job| format!("{{\"job\":{job}}}: finished\n"));
            text =
                if world.roll(4) == 0 { String::new() } else { summary.chain(["so far".into()]).collect() };
        } else if let Some(job) = tasks.iter().find(|job| latest.contains(&format!("task-{job}: blocked"))) {
            let arguments = json!({"task": format!("task-{job}"), "action": "stop"}).to_string();
            calls.push(ProposedCall { name: "graph_task".into(), arguments });
            calls.push(ProposedCall { name: "graph_wait".into(), arguments: "{}".into() });
        } else if let Some(first) = tasks.first()
            && next.is_empty()
        {
            // Each comes after the first.
            let task = |job: &&Job| {
                json!({
                    "id": format!("task-{job}"), "prompt": job.to_string(), "access": "write",
                    "after": (job != first).then(|| [format!("task-{first}")]),
                })
            };
            calls.push(ProposedCall {
                name: "graph_submit".into(),
                arguments: json!({"tasks": tasks.iter().map(task).collect::<Vec<_>>()}).to_string(),
            });
            calls.push(ProposedCall { name: "graph_wait".into(), arguments: "{}".into() });
        } else if !next.is_empty() && world.roll(3) == 0 && next.iter().all(|job| world.jobs[**job] != "Ask")
        {
            calls.push(ProposedCall { name: "Cell".into(), arguments: json!({"jobs": next}).to_string() });
        } else {
            let call = |job: &Job| ProposedCall {
                name: world.jobs[*job].into(),
                arguments: json!({"job": job}).to_string(),
            };
            calls.extend(next.into_iter().map(call));
        }
        // A step must be long to be worth compacting.
        if !calls.is_empty()
            && world.scripts[&self.session].iter().any(|(_, act)| matches!(act, Act::Compact))
        {
            text = "…".repeat(300);
        }
        let places = (0..calls.len())
            .map(|n| Block::Call { id: format!("call_{}_{n}", messages.len()), opaque: Value::Null });
        let blocks = [Block::Text { text, opaque: Value::Null }].into_iter().chain(places).collect();
        Reply { blocks, calls, stop: Stop::Finished, usage: Usage::default() }
    }
}
