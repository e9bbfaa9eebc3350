//! A graph's children, and snapshots, as effects on the simulated world.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Assignment, CallId, Digest, SessionId, TaskChange, TaskState, Usage};
use rutter_tools::Halted;
use tokio_util::sync::CancellationToken;

use super::world::{Job, Life};
use crate::{Children, Known, Recorder, Signals};

pub struct Workers {
    pub life: Arc<Life>,
    pub parent: SessionId,
}

#[async_trait]
impl Children for Workers {
    async fn prepare(&self, _: &Assignment) -> Result<Digest, String> {
        while self.life.cross(async {}).await.is_err() {}
        Ok(Digest::START)
    }

    async fn attend(&self, task: &Assignment, _: Known, signals: &Signals) -> Option<TaskChange> {
        let (world, job) = (&self.life.world, task.spec.prompt.parse::<Job>().unwrap());
        // As a real child does, it takes a message with a given id once.
        let hand_over = async || {
            let claim = format!(r#""change":"started","child":"{}""#, task.child);
            world.require(
                world.count_on_disk(&self.parent, &claim).await == 1,
                "a child ran with no claim on disk",
            );
            let entry = (self.parent.clone(), task.input.as_str().parse::<CallId>().unwrap(), job);
            let mut state = world.state();
            if state.ledger.contains(&entry) {
                state.met.insert("child picked up".into());
            } else {
                state.ledger.push(entry);
            }
        };
        while self.life.cross(hand_over()).await.is_err() {}
        let worked = signals.stop.run_until_cancelled(world.dawdle(20));
        let state = signals
            .leave
            .run_until_cancelled(worked)
            .await?
            .map_or(TaskState::Stopped, |()| TaskState::Completed);
        let result = format!(r#"{{"job":{job}}}: finished"#);
        Some(TaskChange::Ended { state, result, tree: Some(Digest::START), usage: Usage::default() })
    }

    async fn clean_up(&self, task: &Assignment) {
        let (world, ended) = (&self.life.world, format!(r#""task":"{}","change":"ended""#, task.spec.id));
        world.require(
            world.count_on_disk(&self.parent, &ended).await == 1,
            "a copy was removed before its work was saved",
        );
    }
}

#[async_trait]
impl Recorder for Life {
    async fn snapshot(
        &self,
        _: Option<&str>,
        _: &CancellationToken,
    ) -> Result<(Option<Digest>, Vec<String>), Halted> {
        Ok((self.cross(async { Digest::START }).await.ok(), Vec::new()))
    }
}
