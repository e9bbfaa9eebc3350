//! Tools for working with a person: a question, and a task list that they can watch.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{Output, Question, Recovery, ToolSpec, Versioned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};

const MAX_CHOICES: usize = 9;
const MAX_TASKS: usize = 100;
const MAX_QUESTION_BYTES: usize = 4000;
const MAX_LINE_BYTES: usize = 400;

pub fn person_tools() -> Vec<Arc<dyn Tool>> {
    let ask = "Ask the user and wait for the answer. Only for a decision that is theirs and would be costly to guess.";
    let tasks =
        "Replace the task list that the user sees. Keep it current during work of three or more steps.";
    vec![
        Arc::new(Ask(spec_of::<AskArguments>("Ask", ask))),
        Arc::new(Tasks(spec_of::<TaskList>("Tasks", tasks))),
    ]
}

fn check_lines<'a>(
    mut lines: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<(), ToolError> {
    if lines.len() <= most && lines.all(|line| !line.trim().is_empty() && line.len() <= MAX_LINE_BYTES) {
        return Ok(());
    }
    Err(ToolError::Failed(format!("give {most} entries at most, each of 1 to {MAX_LINE_BYTES} bytes")))
}

struct Ask(ToolSpec);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AskArguments {
    question: String,
    /// Best first. The user may also answer freely
    choices: Option<Vec<String>>,
}

impl Tool for Ask {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let AskArguments { question, choices } = parse_arguments(arguments)?;
        if question.trim().is_empty() || question.len() > MAX_QUESTION_BYTES {
            return Err(ToolError::Failed(format!("a question has 1 to {MAX_QUESTION_BYTES} bytes")));
        }
        let choices = choices.unwrap_or_default();
        check_lines(choices.iter(), MAX_CHOICES)?;
        Ok(Box::new(Question { question, choices }))
    }
}

#[async_trait]
impl Call for Question {
    fn reach(&self) -> Reach {
        Reach::Nothing
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Question(self.clone()))
    }

    /// Its T1 is the question, and the person's answer will be its T2.
    async fn run(self: Box<Self>, _: &Context, _: Dispatched) -> Result<Done, ToolError> {
        Err(ToolError::Pending)
    }
}

struct Tasks(ToolSpec);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaskList {
    tasks: Vec<Task>,
    /// Refuse if the list is no longer at this version
    version: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Task {
    text: String,
    status: TaskStatus,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TaskStatus {
    Pending,
    InProgress,
    Done,
}

impl Tool for Tasks {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError> {
        let TaskList { tasks, version } = parse_arguments(arguments)?;
        check_lines(tasks.iter().map(|task| &task.text), MAX_TASKS)?;
        let version = version.unwrap_or_else(|| context.session.state(rutter_core::TASKS).version);
        Ok(Box::new(Replacement(Versioned { version, value: json!(tasks) })))
    }
}

/// The new list, with the version that it replaces.
struct Replacement(Versioned);

#[async_trait]
impl Call for Replacement {
    fn reach(&self) -> Reach {
        Reach::Nothing
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Repeatable)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let Versioned { version, value } = self.0;
        match context.session.swap_state(rutter_core::TASKS, version, value)? {
            Ok(()) => Ok(Output::ok(format!("Saved as version {}.", version + 1)).into()),
            Err(Versioned { version, value }) => {
                Err(ToolError::Failed(format!("not saved: the list is now at version {version}: {value}")))
            }
        }
    }
}
