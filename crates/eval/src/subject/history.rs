//! The logs of a finished attempt's sessions: what they cost, and whether the subject was let down.

use std::sync::Arc;

use rutter_core::{CallStatus, Event, Fact, Outcome, Repair, SessionId, Spending};
use rutter_protocol::{Client, ClientError, ListSessions, ReadEvents};
use serde_json::json;

use super::Conduct;
use crate::Transcribe;

/// How the result of a call starts, if its sandbox failed. A subject can cause "cannot enter", so that is not here.
const SANDBOX_FAILURES: [&str; 7] = [
    "Error: outcome unknown. The sandbox was lost",
    "Error: the command did not run: cannot use ",
    "Error: the command did not run: cannot start the process ",
    "Error: the command did not run: the sandbox cannot start",
    "Error: not run: read-only mode runs nothing unconfined, but the sandbox cannot start",
    "Error: the command did not run: the container cannot start",
    "Error: the command did not run: the microvm cannot start",
];

fn is_sandbox_failure(result: &str) -> bool {
    // With no sandbox, Bash asks to run unconfined, and is denied.
    let denied = result.strip_prefix("Error: denied: ").and_then(|rest| rest.split_once("\nBecause "));
    denied.is_some_and(|(_, why)| why.starts_with("the sandbox cannot start"))
        || SANDBOX_FAILURES.iter().any(|start| result.starts_with(start))
}

/// The supervisor comes first.
pub(super) struct History(Vec<Log>);

struct Log {
    session: SessionId,
    /// Without those that it shares with the session that it was forked from.
    events: Vec<Arc<Event>>,
}

impl History {
    pub async fn read(client: &mut Client) -> Result<Self, ClientError> {
        let mut logs = Vec::new();
        for listed in client.call(&ListSessions { limit: Some(u32::MAX), ..ListSessions::default() }).await? {
            let (mut events, mut next) = (Vec::new(), Some(0));
            while let Some(after) = next {
                let page = client.call(&ReadEvents { session: listed.id.clone(), after }).await?;
                events.extend(page.events);
                next = page.after;
            }
            let fork = events.iter().rposition(|event| matches!(event.fact, Fact::SessionForked { .. }));
            events.drain(..fork.unwrap_or(0));
            logs.push(Log { session: listed.id, events });
        }
        logs.sort_by_key(|log| (!log.is_supervisor(), log.events.first().map(|event| event.at)));
        Ok(Self(logs))
    }

    pub fn record(&self, conduct: &mut Conduct, transcribe: Transcribe) {
        let spending = conduct.spending.insert(Spending::default());
        for Log { session, events } in &self.0 {
            conduct.log += &transcribe(session, events);
            let mut price = None;
            for event in events {
                conduct.events += &format!("{}\n", json!({"session": session, "event": event}));
                match &event.fact {
                    Fact::TurnStarted(settings) | Fact::RunResumed { settings, .. } => price = settings.price,
                    Fact::ModelResponse { usage, .. } | Fact::SummaryResponse { usage, .. } => {
                        spending.add(*usage, price);
                    }
                    _ => {}
                }
            }
        }
    }

    /// A failure of the provider or the sandbox.
    pub fn outside_failure(&self) -> Option<String> {
        self.0.iter().find_map(Log::outside_failure)
    }
}

impl Log {
    fn is_supervisor(&self) -> bool {
        self.events.first().is_some_and(|first| first.fact == Fact::SessionCreated { parent: None })
    }

    fn outside_failure(&self) -> Option<String> {
        // Since the last reply: a request is out, the provider is in trouble, the subject has overfilled its context.
        let (mut is_asking, mut trouble, mut is_overfull) = (false, None, false);
        for event in &self.events {
            match &event.fact {
                Fact::ModelRequest | Fact::SummaryRequest(_) => is_asking = true,
                Fact::ModelRetry { error, wait_ms: 1.. } => trouble = Some(error),
                Fact::ContextOverflowed { .. } | Fact::ContextRepaired(Repair::Unanswered) => {
                    is_overfull = true
                }
                Fact::ModelResponse { .. } => (is_asking, trouble, is_overfull) = (false, None, false),
                Fact::SummaryResponse { .. } => (is_asking, trouble) = (false, None),
                Fact::FunctionResponse { output, .. }
                    if output.status == CallStatus::Error && is_sandbox_failure(&output.text) =>
                {
                    return Some(output.text.clone());
                }
                // A task's model is the supervisor's choice, and so is a refusal of it.
                Fact::TurnEnded { outcome: Outcome::Failed, reason }
                    if trouble.is_some() || (self.is_supervisor() && is_asking && !is_overfull) =>
                {
                    return reason.clone();
                }
                Fact::TurnEnded { .. } if self.is_supervisor() => {
                    return trouble
                        .map(|error| format!("the time ran out while the provider was failing: {error}"));
                }
                _ => {}
            }
        }
        None
    }
}
