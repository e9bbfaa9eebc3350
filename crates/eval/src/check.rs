//! Showing that a task can tell a solution from none.

use rutter_core::text::tail;

use crate::Error;
use crate::ground::Ground;
use crate::site::Site;
use crate::task::{Judgement, Task};

const SHOWN_BYTES: usize = 2000;

/// What is wrong with the task, if anything is.
pub(crate) async fn flaw(task: &Task, ground: &Ground<'_>) -> Option<String> {
    let found = async {
        if untouched(task, ground).await?.failure.is_none() {
            return Ok(Some("it passes untouched".into()));
        }
        let Judgement { failure, output, .. } = solved(task, ground).await?;
        let output = tail(&output, SHOWN_BYTES);
        Ok(failure.map(|failure| format!("it fails with its solution: {failure}\n{output}")))
    };
    found.await.unwrap_or_else(|error: Error| Some(format!("it could not be checked: {error}")))
}

async fn untouched(task: &Task, ground: &Ground<'_>) -> Result<Judgement, Error> {
    in_fresh_site(task, ground, async |site| task.format.verify(site, task.budget.verify_time()).await).await
}

/// How the task's own solution fares, here and now.
pub(crate) async fn solved(task: &Task, ground: &Ground<'_>) -> Result<Judgement, Error> {
    let Task { format, budget, .. } = task;
    let solve = async |site: &Site| match format.solve(site, budget.time()).await? {
        Judgement { failure: None, .. } => format.verify(site, budget.verify_time()).await,
        failed => Ok(failed),
    };
    in_fresh_site(task, ground, solve).await
}

async fn in_fresh_site(
    task: &Task,
    ground: &Ground<'_>,
    judge: impl AsyncFnOnce(&Site) -> Result<Judgement, Error>,
) -> Result<Judgement, Error> {
    let mut site = ground.site()?;
    let judged = match task.format.set_up(&mut site).await {
        Ok(()) => judge(&site).await,
        Err(error) => Err(error),
    };
    site.remove().await;
    judged
}
