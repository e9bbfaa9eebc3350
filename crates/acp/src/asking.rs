//! What a person is needed for, in a session or its tasks, and the form that it takes in an editor.

use rutter_core::{
    Approval, CallId, Decision, Grant, ParkedCall, Prompt, Question, Seq, SessionId, TaskId, listed, text,
};
use rutter_protocol::{Approve, Caller, ClientError, Code, GetState, Resolve, State, new_input_id, view};
use serde_json::{Value, json};

use crate::calls::{Call, TITLE_CHARS, verbatim};
use crate::editor::refusal;
use crate::link::Link;
use crate::updates::{self, Updates};

/// An editor that answers by itself takes the first option of a kind, so that one claims the least.
type Choice = (&'static str, &'static str, &'static str);
const GRANTS: &[Choice] = &[
    ("once", "Allow once", "allow_once"),
    ("session", "Allow for this session", "allow_always"),
    ("always", "Allow from now on", "allow_always"),
    ("deny", "Deny", "reject_once"),
];
const DECISIONS: &[Choice] = &[
    ("unknown", "Unknown: have the model check", "allow_once"),
    ("done", "It was done", "allow_once"),
    ("not-done", "It was not done", "allow_once"),
    ("later", "Decide later", "reject_once"),
];

/// Something that a session, or one of its tasks, waits for.
#[derive(Clone, PartialEq)]
pub struct Need<T> {
    pub session: SessionId,
    task: Option<TaskId>,
    pub subject: T,
}

/// It is put as a request for permission.
#[derive(Clone, PartialEq)]
pub enum Matter {
    Approval(Seq, Approval),
    Parked(ParkedCall),
}

/// It is put in the conversation, where a person can answer in their own words and no editor answers for them.
pub type Query = (CallId, Question);

#[derive(Default)]
pub struct Needs {
    pub matters: Vec<Need<Matter>>,
    pub questions: Vec<Need<Query>>,
}

impl Needs {
    pub async fn gather(link: &mut Link, session: &SessionId, state: &State) -> Result<Self, ClientError> {
        let mut needs = Self::default();
        needs.add(session, None, state);
        for task in state.graph.running().filter(|task| task.needs_person) {
            let Some(child) = &task.child else { continue };
            needs.add(child, Some(&task.spec.id), &link.call(&GetState { session: child.clone() }).await?);
        }
        Ok(needs)
    }

    fn add(&mut self, session: &SessionId, task: Option<&TaskId>, state: &State) {
        let matter = |subject| Need { session: session.clone(), task: task.cloned(), subject };
        self.matters.extend(state.parked.iter().cloned().map(Matter::Parked).map(matter));
        for prompt in state.prompts.iter().cloned() {
            match prompt {
                Prompt::Approval { id, approval } => {
                    self.matters.push(matter(Matter::Approval(id, approval)))
                }
                Prompt::Question { call, question } => self.questions.push(Need {
                    session: session.clone(),
                    task: task.cloned(),
                    subject: (call, question),
                }),
            }
        }
    }
}

impl<T> Need<T> {
    fn with_asker(&self, words: &str) -> String {
        self.task.as_ref().map_or_else(|| words.to_owned(), |task| format!("Task {task}: {words}"))
    }
}

impl Need<Query> {
    pub fn update(&self) -> Value {
        let (call, question) = self.subject.clone();
        let words = view::prompt(&Prompt::Question { call, question });
        updates::paragraph(&format!("{}\n\n*Your next message is the answer.*", self.with_asker(&words)))
    }

    /// A number stands for its choice.
    pub fn understand(&self, answer: String) -> String {
        let index = answer.trim().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        index.and_then(|index| self.subject.1.choices.get(index).cloned()).unwrap_or(answer)
    }
}

/// A request for permission that the editor has not answered.
pub struct Asked {
    /// It starts with the session, so that the reply finds its way back.
    pub id: String,
    pub need: Need<Matter>,
    /// The session's own call that it is about. With none, it shows as a call itself.
    call: Option<(CallId, &'static str)>,
}

pub fn asker(request: &Value) -> Option<SessionId> {
    request.as_str()?.split_once('/')?.0.parse().ok()
}

impl Asked {
    pub fn new(session: &SessionId, need: Need<Matter>, shown: &Updates) -> Self {
        let call = match &need.subject {
            Matter::Approval(_, approval) => approval.call.clone(),
            Matter::Parked(parked) => Some(parked.call.clone()),
        };
        let call = call.filter(|_| need.task.is_none());
        let call = call.and_then(|call| shown.call(&call).map(Call::kind).map(|kind| (call, kind)));
        Self { id: format!("{session}/{}", new_input_id()), need, call }
    }

    pub fn params(&self, session: &SessionId) -> Value {
        let (title, detail, choices) = match &self.need.subject {
            Matter::Approval(id, approval) => (
                format!("May Rutter {}?", listed(&approval.permissions)),
                view::prompt(&Prompt::Approval { id: *id, approval: approval.clone() }),
                GRANTS,
            ),
            Matter::Parked(ParkedCall { name, arguments, evidence, .. }) => (
                format!("Did this take effect? {}", view::call_line(name, arguments, TITLE_CHARS)),
                format!(
                    "Rutter stopped during this call.\n{name} {}\n{evidence}",
                    view::call_subject(arguments)
                ),
                DECISIONS,
            ),
        };
        let option = |(id, name, kind): &Choice| json!({"optionId": id, "name": name, "kind": kind});
        // An editor may allow every read unasked, but one that Rutter asks about reaches something hidden.
        let kind =
            self.call.as_ref().map(|(_, kind)| *kind).filter(|kind| !matches!(*kind, "read" | "search"));
        json!({
            "sessionId": session,
            "toolCall": {
                "toolCallId": self.call.as_ref().map_or(self.id.as_str(), |(call, _)| call.as_str()),
                "title": text::one_line(&self.need.with_asker(&title), 4 * TITLE_CHARS),
                "kind": kind.unwrap_or("other"),
                "content": [verbatim(&detail)],
            },
            "options": choices.iter().map(option).collect::<Vec<_>>(),
        })
    }

    pub fn opening(&self, params: &Value) -> Option<Value> {
        let title = &params["toolCall"]["title"];
        self.call
            .is_none()
            .then(|| json!({"sessionUpdate": "tool_call", "toolCallId": self.id, "title": title}))
    }

    pub fn closing(&self, went_ahead: bool) -> Option<Value> {
        let status = if went_ahead { "completed" } else { "failed" };
        let update = json!({"sessionUpdate": "tool_call_update", "toolCallId": self.id, "status": status});
        self.call.is_none().then_some(update)
    }

    /// Tells the Host what was chosen. Whatever is not one of the options allows and decides nothing.
    pub async fn settle(&self, option: &str, link: &mut Link, caller: Caller) -> Result<(), ClientError> {
        let (session, id) = (self.need.session.clone(), new_input_id());
        match &self.need.subject {
            &Matter::Approval(approval, _) => {
                let grant = option.parse().unwrap_or(Grant::Deny);
                link.call(&Approve { session, id, approval, grant, note: None, caller }).await
            }
            Matter::Parked(parked) => match option.parse::<Decision>() {
                Ok(decision) => {
                    link.call(&Resolve { session, id, call: parked.call.clone(), decision }).await
                }
                Err(_) => {
                    Err(refusal(Code::PARKED, view::parked_calls(&session, std::slice::from_ref(parked))))
                }
            },
        }
    }
}
