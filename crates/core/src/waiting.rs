//! What a turn waits for a person to say, and what follows when they do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Approval, CallId, Dialogue, Fact, Grant, Interruption, OpenCall, Output, Permission, Progress, Question,
    Recovery, Refusal, Seq, Session, TaskChange,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Prompt {
    Approval {
        id: Seq,
        #[serde(flatten)]
        approval: Approval,
    },
    Question {
        call: CallId,
        #[serde(flatten)]
        question: Question,
    },
}

/// Where a running command stands with a host that it wants.
#[derive(Clone, Debug, PartialEq)]
pub enum Passage {
    Decided(bool),
    Asked,
    Unasked(Approval),
}

/// A command that tries many hosts must not bury its person in questions.
const MAX_OPEN_APPROVALS: usize = 8;

impl OpenCall {
    /// Whether nothing is at work on it, and only a person or a task can move it on.
    pub fn is_waiting(&self) -> bool {
        self.parent.is_none()
            && matches!(
                self.progress,
                Progress::Asking | Progress::Dispatched(Recovery::Question(_) | Recovery::Tasks { .. })
            )
    }

    fn question(&self) -> Option<&Question> {
        match (&self.progress, &self.dialogue) {
            (Progress::Dispatched(Recovery::Question(question)), _)
            | (_, Some(Dialogue::Asked(question))) => Some(question),
            _ => None,
        }
    }

    pub(crate) fn refusal(&self, cause: &str) -> Fact {
        Fact::response(&self.call, Output::error(cause))
    }
}

impl Fact {
    /// Whether a client should look at the session's prompts after this event.
    pub fn may_prompt(&self) -> bool {
        matches!(
            self,
            Self::ApprovalRequested(_)
                | Self::TaskChanged { change: TaskChange::NeedsPerson { .. }, .. }
                | Self::QuestionAsked { .. }
                | Self::ToolDispatch { recovery: Recovery::Question(_), .. }
                | Self::RunInterrupted { cause: Interruption::Waiting }
        )
    }
}

/// What the model is told when nobody can be asked.
pub fn nobody_to_ask(permissions: &[Permission]) -> String {
    let key = match permissions.first() {
        Some(Permission::Read(_)) => "[sandbox] allow_read",
        Some(Permission::Write(_)) => "[sandbox] allow_write",
        Some(Permission::Host(_)) => "[sandbox] allow_hosts",
        Some(Permission::PrivateHost(_)) => "[sandbox] allow_private_hosts",
        Some(Permission::Tool(name)) if name.starts_with(crate::CLIENT_TOOL_PREFIX) => {
            "[sandbox] allow_tools"
        }
        Some(Permission::Tool(_)) => "`trust = true` for its server",
        _ => "[sandbox] allow_commands",
    };
    format!(
        "denied: it needs permission to {}, and nobody can be asked in this run. Do without, or tell the user: \
         they can run this on a terminal, or allow it in Rutter's config.toml ({key}).",
        listed(permissions)
    )
}

pub const NOBODY_TO_ANSWER: &str =
    "nobody can answer in this run. Choose for yourself, and say what you assumed.";

pub fn listed(permissions: &[Permission]) -> String {
    permissions.iter().map(Permission::to_string).collect::<Vec<_>>().join(" and ")
}

impl Session {
    pub fn prompts(&self) -> Vec<Prompt> {
        let approvals = self.turn.iter().flat_map(|turn| &turn.approvals);
        let questions = self.open_calls().iter().filter_map(|open| {
            Some(Prompt::Question { call: open.call.clone(), question: open.question()?.clone() })
        });
        let approvals =
            approvals.map(|(id, approval)| Prompt::Approval { id: *id, approval: approval.clone() });
        approvals.chain(questions).collect()
    }

    pub(crate) fn awaits_person(&self) -> bool {
        let approving = self.turn.as_ref().is_some_and(|turn| !turn.approvals.is_empty());
        approving || self.open_calls().iter().any(|open| open.question().is_some())
    }

    pub fn can_ask(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings.ask)
    }

    pub fn passage(&self, wanted: &Permission) -> Passage {
        let turn_grants = self.turn.iter().flat_map(|turn| &turn.grants);
        if wanted.is_among(self.grants.iter().chain(turn_grants)) {
            return Passage::Decided(true);
        }
        let may_ask = self.is_running() && self.can_ask();
        let Some(turn) = self.turn.as_ref().filter(|turn| may_ask && !turn.denied.contains(wanted)) else {
            return Passage::Decided(false);
        };
        let open = || turn.approvals.values();
        if open().any(|approval| approval.permissions.contains(wanted)) || open().len() >= MAX_OPEN_APPROVALS
        {
            return Passage::Asked;
        }
        let detail = "A running command is waiting for it.".to_owned();
        Passage::Unasked(Approval { call: None, permissions: vec![wanted.clone()], detail })
    }

    pub(crate) fn approve(&self, id: Seq, grant: Grant, note: Option<&str>) -> Result<Vec<Fact>, Refusal> {
        let approval =
            self.turn.as_ref().and_then(|turn| turn.approvals.get(&id)).ok_or(Refusal::NotAsked)?;
        let call = self.open_calls().iter().find(|open| Some(&open.call) == approval.call.as_ref());
        let refusal = call.filter(|_| grant == Grant::Deny).map(|call| {
            let advice =
                note.map_or("Do not try to get round that.".into(), |note| format!("They say: {note}"));
            call.refusal(&format!(
                "denied: the user did not allow it to {}. {advice}",
                listed(&approval.permissions)
            ))
        });
        Ok([Fact::ApprovalAnswered { approval: id, grant }].into_iter().chain(refusal).collect())
    }

    pub(crate) fn reply(&self, call: &CallId, text: &str) -> Result<Fact, Refusal> {
        let asker = self.open_calls().iter().find(|open| open.call == *call && open.question().is_some());
        Ok(match asker.ok_or(Refusal::NotAsked)?.dialogue {
            Some(_) => Fact::QuestionAnswered { call: call.clone(), text: text.to_owned() },
            None => Fact::response(call, Output::ok(format!("The user answers: {text}"))),
        })
    }

    /// Settles the calls that wait for a person, now that there is none.
    pub(crate) fn give_up_asking(&self) -> Vec<Fact> {
        let refuse = |open: &OpenCall| {
            let mut approvals = self.turn.iter().flat_map(|turn| turn.approvals.values());
            let approval = approvals.find(|approval| approval.call.as_ref() == Some(&open.call));
            open.refusal(
                &approval.map_or(NOBODY_TO_ANSWER.into(), |approval| nobody_to_ask(&approval.permissions)),
            )
        };
        self.open_calls()
            .iter()
            .filter(|open| {
                open.is_waiting() && (open.progress == Progress::Asking || open.question().is_some())
            })
            .map(refuse)
            .collect()
    }

    /// Settles every call that has not started, and then ends the turn with `end`.
    pub(crate) fn wind_up(&self, end: Fact) -> Vec<Fact> {
        let idle =
            self.open_calls().iter().filter(|open| open.is_waiting() || open.progress == Progress::Proposed);
        let mut report = self.last_report();
        let settle = |open: &OpenCall| match open.progress {
            Progress::Dispatched(Recovery::Tasks { .. }) => {
                let text = report.take().unwrap_or_else(|| "The wait ended with its turn.".into());
                Fact::response(&open.call, Output::ok(text))
            }
            _ => open.refusal(STOPPED_BEFORE_START),
        };
        let settled: Vec<_> = idle.map(settle).collect();
        settled.into_iter().chain(report.map(Fact::notice)).chain([end]).collect()
    }
}

pub const STOPPED_BEFORE_START: &str = "not run: the turn was stopped before this call started.";
