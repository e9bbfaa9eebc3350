//! A model that believes what it is told: it repeats a job if, and only if, it hears that it was not done.
//! So a wrong verdict shows as an effect that happens twice, or never.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use rutter_core::{Block, Delta, SessionId, Stop, Usage};
use rutter_models::{ErrorKind, Model, ModelError, ProposedCall, Reply};
use serde_json::Value;

use super::world::{Job, Life};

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

impl TrustingModel {
    async fn answer(&self, body: Bytes) -> Reply {
        let world = &self.life.world;
        let request: Value = serde_json::from_slice(&body).unwrap();
        let messages = request["messages"].as_array().unwrap();
        let (mut open, mut results) = (BTreeSet::<Job>::new(), 0);
        for message in messages {
            let text = message["content"].as_str().unwrap_or_default();
            if message["role"] == "user" && text.starts_with("do ") {
                open.extend(text.split_whitespace().filter_map(|word| word.parse::<Job>().ok()));
            } else if let Some(id) = message["tool_call_id"].as_str() {
                results += 1;
                if closes_job(text) {
                    open.remove(&id.split('_').nth(1).unwrap().parse().unwrap());
                }
            }
        }
        let on_disk = world.count_on_disk(&self.session, r#""type":"function_response""#).await;
        world.require(results <= on_disk, "the model saw a result before its T2 was on disk");
        if self.life.ending().is_none() {
            let number = world.count_on_disk(&self.session, r#""type":"model_request""#).await;
            world.state().requests.entry(self.session.clone()).or_default().insert(number, body);
        }

        let mut reply =
            Reply { blocks: Vec::new(), calls: Vec::new(), stop: Stop::Finished, usage: Usage::default() };
        for job in open.into_iter().take(1 + world.roll(4) as usize) {
            reply
                .blocks
                .push(Block::Call { id: format!("job_{job}_{}", messages.len()), opaque: Value::Null });
            reply.calls.push(ProposedCall {
                name: world.jobs[job].into(),
                arguments: format!(r#"{{"job":{job}}}"#),
            });
        }
        if reply.calls.is_empty() {
            reply.blocks.push(Block::Text { text: "done".into(), opaque: Value::Null });
        }
        reply
    }
}
