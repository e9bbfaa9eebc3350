//! Showing that a task can tell a solution from none.

use rutter_core::text::tail;

use crate::Error;
use crate::ground::Ground;
use crate::site::Site;
use crate::task::{Judgement, Task};

const SHOWN_BYTES: usize = 2000;

/// What is wrong with the task, if anything is.
pub(crate) async fn flaw(task: &Task, ground: &Ground<'_>) -> Option<String> {
    let compare = async {
        let (mut untouched, mut solved) = (ground.site()?, ground.site()?);
        let found = compare(task, &mut untouched, &mut solved).await;
        tokio::join!(untouched.remove(), solved.remove());
        found
    };
    compare.await.unwrap_or_else(|error| Some(format!("it could not be checked: {error}")))
}

async fn compare(task: &Task, untouched: &mut Site, solved: &mut Site) -> Result<Option<String>, Error> {
    let Task { format, budget, .. } = task;
    format.set_up(untouched).await?;
    if format.verify(untouched, budget.verify_time()).await?.failure.is_none() {
        return Ok(Some("it passes untouched".into()));
    }
    format.set_up(solved).await?;
    let mut judgement = format.solve(solved, budget.time()).await?;
    if judgement.failure.is_none() {
        judgement = format.verify(solved, budget.verify_time()).await?;
    }
    let Judgement { failure, output } = judgement;
    Ok(failure
        .map(|failure| format!("it fails with its solution: {failure}\n{}", tail(&output, SHOWN_BYTES))))
}
