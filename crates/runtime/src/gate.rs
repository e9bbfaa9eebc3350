//! Decides whether a running command may reach a host, and asks a person once if need be.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Fact, Passage, Permission};
use rutter_sandbox::{Gate, Policy};
use rutter_tools::Halted;

use crate::Journal;

pub struct NetworkGate {
    pub journal: Arc<Journal>,
    pub policy: Arc<Policy>,
}

#[async_trait]
impl Gate for NetworkGate {
    async fn permits(&self, wanted: Permission) -> bool {
        if wanted.is_among(&self.policy.rules().grants) {
            return true;
        }
        let mut changes = self.journal.changes();
        loop {
            // In a task of its own, since a connection may close in the middle of a commit.
            match tokio::spawn(look_or_ask(self.journal.clone(), wanted.clone())).await {
                Ok(Ok(Passage::Decided(allowed))) => return allowed,
                Ok(Ok(_)) if changes.changed().await.is_ok() => {}
                _ => return false,
            }
        }
    }
}

async fn look_or_ask(journal: Arc<Journal>, wanted: Permission) -> Result<Passage, Halted> {
    let passage = journal.decide(|draft| {
        let passage = draft.session.passage(&wanted);
        if let Passage::Unasked(request) = &passage {
            draft.stage([Fact::ApprovalRequested(request.clone())]);
        }
        passage
    })?;
    journal.commit().await.map(|()| passage)
}
