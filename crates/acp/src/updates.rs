//! From a session's events and deltas to the editor's `session/update`s. It does no I/O.

use std::collections::HashMap;
use std::path::PathBuf;

use rutter_core::{
    Block, CallId, Delta, Digest, Direction, Event, Fact, Image, Interruption, Mode, Outcome, Recovery, Seq,
    TASKS, TaskChange, TaskId, TaskState, spoken, text,
};
use rutter_protocol::{Binary, SlashCommand};
use serde_json::{Value, json};

use crate::calls::{Call, verbatim};

const NOTE_CHARS: usize = 600;
const MESSAGE: &str = "agent_message_chunk";
const THOUGHT: &str = "agent_thought_chunk";
const USER: &str = "user_message_chunk";

pub type Blobs = HashMap<Digest, Binary>;

#[derive(Default)]
pub struct Updates {
    workspace: PathBuf,
    /// What the editor has been sent of the reply that is arriving.
    said: String,
    thought: String,
    calls: HashMap<CallId, Call>,
    /// The event that started each running task.
    tasks: HashMap<TaskId, Seq>,
    window: u64,
}

impl Updates {
    pub fn new(workspace: PathBuf) -> Self {
        Self { workspace, ..Self::default() }
    }

    pub fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls.get(id)
    }

    pub fn wanted_blobs(&self, fact: &Fact) -> Vec<Digest> {
        match fact {
            Fact::ToolDispatch { call, .. } if !self.call(call).is_some_and(Call::replaces_file) => {
                Vec::new()
            }
            _ => fact.blobs(),
        }
    }

    pub fn of_delta(&mut self, delta: &Delta) -> Option<Value> {
        let (kind, sent, text) = match delta {
            Delta::Text { text } => (MESSAGE, &mut self.said, text),
            Delta::Reasoning { text } => (THOUGHT, &mut self.thought, text),
            Delta::Output { call, text } => return Some(self.calls.get_mut(call)?.printed(text)),
        };
        sent.push_str(text);
        Some(chunk(kind, text))
    }

    pub fn of_event(&mut self, event: &Event, blobs: &Blobs) -> Vec<Value> {
        let update = match &event.fact {
            Fact::UserMessage(message) => {
                let images = pictures(&message.images, blobs);
                let images = images.map(|image| json!({"sessionUpdate": USER, "content": image}));
                return [chunk(USER, &message.text)].into_iter().chain(images).collect();
            }
            Fact::ModelResponse { blocks, usage, .. } => {
                let used = usage.input_tokens.saturating_add(usage.output_tokens);
                let usage = json!({"sessionUpdate": "usage_update", "used": used, "size": self.window});
                return self.rest_of_reply(blocks).chain((self.window > 0).then_some(usage)).collect();
            }
            Fact::ModelRequest => {
                self.said.clear();
                self.thought.clear();
                None
            }
            Fact::TurnStarted(settings) | Fact::RunResumed { settings, .. } => {
                self.window = settings.context_window;
                None
            }
            Fact::FunctionCall { call, name, arguments, .. } => {
                let new = Call::new(call, name, arguments, &self.workspace);
                Some(self.calls.entry(call.clone()).or_insert(new).proposed())
            }
            Fact::ToolDispatch { call, recovery, .. } => {
                let probe = if let Recovery::Probe(probe) = recovery { Some(probe) } else { None };
                let old = probe.and_then(|probe| blobs.get(&probe.before?)).map(|old| old.0.as_slice());
                self.calls.get_mut(call).map(|call| call.started(probe, old))
            }
            Fact::FunctionResponse { call, output, .. } => {
                self.calls.remove(call).map(|call| call.ended(output, pictures(&output.images, blobs)))
            }
            Fact::StateChanged { key, state } if key == TASKS => Some(plan(&state.value)),
            Fact::TaskChanged { task, change } => self.task(event.seq, task, change),
            other => remark(other).map(|words| note(&words)),
        };
        update.into_iter().collect()
    }

    /// Deltas may stop short, or never come.
    fn rest_of_reply(&self, blocks: &[Block]) -> impl Iterator<Item = Value> {
        let reasoning = blocks.iter().filter_map(|block| match block {
            Block::Reasoning { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let parts = [(THOUGHT, reasoning.collect(), &self.thought), (MESSAGE, spoken(blocks), &self.said)];
        parts.into_iter().filter_map(|(kind, whole, sent): (_, String, _)| {
            // Reasoning that is stored in other words than it streamed in is not worth showing twice.
            let rest = whole.strip_prefix(sent.as_str()).or((kind == MESSAGE).then_some(&whole))?;
            (!rest.is_empty()).then(|| chunk(kind, rest))
        })
    }

    /// Each attempt of a task shows as a call.
    fn task(&mut self, seq: Seq, task: &TaskId, change: &TaskChange) -> Option<Value> {
        match change {
            TaskChange::Started { .. } => {
                self.tasks.insert(task.clone(), seq);
                Some(json!({
                    "sessionUpdate": "tool_call",
                    "toolCallId": format!("task-{seq}"),
                    "title": format!("Task {task}"),
                    "kind": "other",
                    "status": "in_progress",
                }))
            }
            TaskChange::Ended { state, result, .. } => Some(json!({
                "sessionUpdate": "tool_call_update",
                "toolCallId": format!("task-{}", self.tasks.remove(task)?),
                "status": if *state == TaskState::Completed { "completed" } else { "failed" },
                "content": [verbatim(result)],
            })),
            _ => None,
        }
    }
}

/// What a person should know of, though the protocol has no update for it.
fn remark(fact: &Fact) -> Option<String> {
    Some(match fact {
        Fact::Warning { text } => text.clone(),
        Fact::ModelRetry { error, .. } => format!("Asking the model again: {error}"),
        Fact::Compacted(_) => "The conversation was compacted.".into(),
        Fact::RunInterrupted { cause: Interruption::Crash } => "The Host went away during this turn.".into(),
        Fact::RestoreStarted(restore) if restore.direction == Direction::Undo => "A turn was undone.".into(),
        Fact::RestoreStarted(_) => "A turn was redone.".into(),
        Fact::TurnEnded { outcome: Outcome::Cancelled, .. } => "The turn was cancelled.".into(),
        Fact::TurnEnded { reason: Some(reason), .. } => format!("The turn failed: {reason}"),
        _ => return None,
    })
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

fn pictures(images: &[Image], blobs: &Blobs) -> impl Iterator<Item = Value> {
    images.iter().filter_map(|image| {
        Some(json!({"type": "image", "mimeType": image.media_type, "data": blobs.get(&image.blob)?}))
    })
}

pub fn paragraph(words: &str) -> Value {
    chunk(MESSAGE, &format!("\n\n{words}\n\n"))
}

/// Rutter's own words, set apart from the model's. They may quote a server, so they link and load nothing.
pub fn note(words: &str) -> Value {
    let line = text::one_line(words, NOTE_CHARS);
    paragraph(&format!("> {}", line.replace('\\', r"\\").replace('[', r"\[").replace('<', r"\<")))
}

pub fn plan(tasks: &Value) -> Value {
    let entry = |task: &Value| {
        let status = match task["status"].as_str() {
            Some("done") => "completed",
            Some("in_progress") => "in_progress",
            _ => "pending",
        };
        json!({"content": task["text"].as_str().unwrap_or_default(), "priority": "medium", "status": status})
    };
    let entries: Vec<_> = tasks.as_array().into_iter().flatten().map(entry).collect();
    json!({"sessionUpdate": "plan", "entries": entries})
}

pub fn commands(found: Vec<SlashCommand>) -> Value {
    let compact = SlashCommand {
        name: "compact".into(),
        arguments: "what to dwell on".into(),
        summary: "Summarise the conversation to make room".into(),
    };
    let describe = |command: SlashCommand| json!({"name": command.name, "description": command.summary, "input": {"hint": command.arguments}});
    let commands: Vec<_> = [compact].into_iter().chain(found).map(describe).collect();
    json!({"sessionUpdate": "available_commands_update", "availableCommands": commands})
}

pub fn modes(current: Mode) -> Value {
    let describe = |mode: &Mode| {
        let (name, description) = match mode {
            Mode::ReadOnly => ("Read only", "Changes nothing in the workspace"),
            Mode::Workspace => ("Workspace", "Works inside the workspace, and asks to go beyond it"),
            Mode::Full => ("Full access", "Works with no sandbox"),
        };
        json!({"id": mode, "name": name, "description": description})
    };
    json!({"currentModeId": current, "availableModes": Mode::ALL.iter().map(describe).collect::<Vec<_>>()})
}
