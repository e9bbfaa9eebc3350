//! Reads the editor's messages, and hands each to the session that it is about.

use std::collections::HashMap;

use rutter_core::{InputId, SessionId, TurnOptions};
use rutter_protocol::{Caller, ClientError, Code, Frame, ListSessions, Listed, StateRoot, new_input_id};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::editor::{Editor, Outcome, refusal};
use crate::link::Link;
use crate::requests::{About, List, Place, Prompt, SetMode};
use crate::session::{Command, Session};
use crate::{Launch, asking};

const ACP_VERSION: u32 = 1;
const MAX_OPEN_SESSIONS: usize = 128;
const INBOX_COMMANDS: usize = 64;
const LIST_PAGE: u32 = 100;

pub struct Agent {
    launch: Launch,
    editor: Editor,
    sessions: HashMap<SessionId, mpsc::Sender<Command>>,
    tasks: TaskTracker,
}

impl Agent {
    pub fn new(launch: Launch, editor: Editor) -> Self {
        Self { launch, editor, sessions: HashMap::new(), tasks: TaskTracker::new() }
    }

    /// It never waits for the Host, so one session cannot hold up another.
    pub async fn hear(&mut self, line: &str) {
        let Frame { id, method, params, result, .. } = match serde_json::from_str(line) {
            Ok(frame) => frame,
            Err(_) if line.trim().is_empty() => return,
            Err(error) => {
                let code = if error.is_data() { Code::INVALID_REQUEST } else { Code::PARSE };
                return self.editor.respond(&Value::Null, Err(refusal(code, error))).await;
            }
        };
        let params = params.map_or("{}", |params| params.get());
        // Nothing answers a reply or a notification, not even to refuse it.
        match method.as_deref() {
            None => {
                if let Some(session) = asking::asker(&id) {
                    let result = result.and_then(|result| parse(result.get()).ok()).unwrap_or_default();
                    self.pass(&session, Command::Reply { id, result }).ok();
                }
            }
            Some("session/cancel") if id.is_null() => {
                self.pass_about(params, Command::Cancel).ok();
            }
            Some(_) if id.is_null() => {}
            Some(method) => {
                if let Some(outcome) = self.route(id.clone(), method, params).transpose() {
                    self.editor.respond(&id, outcome).await;
                }
            }
        }
    }

    /// Lets the requests that have come be answered, but waits for no turn.
    pub async fn finish(mut self) {
        self.sessions.clear();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// `None`: a task will answer.
    fn route(&mut self, request: Value, method: &str, params: &str) -> Result<Option<Value>, ClientError> {
        match method {
            "initialize" => return Ok(Some(introduction())),
            "session/new" => {
                let (opening, caller) = (new_input_id(), self.caller(params)?);
                let session = SessionId::opened_by(&opening);
                self.open(&session, Some(opening), caller)?;
                self.pass(&session, Command::New { request })?;
            }
            "session/load" | "session/resume" => {
                let (About { session_id }, caller) = (parse(params)?, self.caller(params)?);
                self.open(&session_id, None, caller.clone())?;
                self.pass(&session_id, Command::Load { request, caller, replay: method == "session/load" })?;
            }
            "session/list" => {
                let (editor, listing) = (self.editor.clone(), list(self.launch.root.clone(), parse(params)?));
                self.tasks.spawn(async move { editor.respond(&request, listing.await).await });
            }
            "session/prompt" => {
                let Prompt { prompt } = parse(params)?;
                self.pass_about(params, Command::Prompt { request, blocks: prompt })?;
            }
            "session/set_mode" => {
                let SetMode { mode_id } = parse(params)?;
                self.pass_about(params, Command::SetMode { request, mode: mode_id })?;
            }
            "session/close" => {
                let About { session_id } = parse(params)?;
                self.pass(&session_id, Command::Cancel)?;
                self.pass(&session_id, Command::Close { request })?;
                self.sessions.remove(&session_id);
            }
            _ => return Err(refusal(Code::NO_METHOD, format_args!("there is no method {method:.64}"))),
        }
        Ok(None)
    }

    fn caller(&self, params: &str) -> Result<Caller, ClientError> {
        parse::<Place>(params)?.caller(&self.launch.env)
    }

    /// Starts the session's task, unless it has one.
    fn open(&mut self, id: &SessionId, opening: Option<InputId>, caller: Caller) -> Result<(), ClientError> {
        self.sessions.retain(|_, inbox| !inbox.is_closed());
        if self.sessions.contains_key(id) {
            return Ok(());
        }
        if self.sessions.len() >= MAX_OPEN_SESSIONS {
            return Err(refusal(
                Code::BUSY,
                format_args!("{MAX_OPEN_SESSIONS} sessions are open; close one"),
            ));
        }
        let options = if opening.is_some() { self.launch.options.clone() } else { TurnOptions::default() };
        let link = Link::new(self.launch.root.clone());
        let session = Session::new(id.clone(), opening, options, caller, link, self.editor.clone());
        let (inbox, commands) = mpsc::channel(INBOX_COMMANDS);
        self.tasks.spawn(session.run(commands));
        self.sessions.insert(id.clone(), inbox);
        Ok(())
    }

    fn pass_about(&self, params: &str, command: Command) -> Result<(), ClientError> {
        self.pass(&parse::<About>(params)?.session_id, command)
    }

    fn pass(&self, id: &SessionId, command: Command) -> Result<(), ClientError> {
        let inbox = self.sessions.get(id).filter(|inbox| !inbox.is_closed());
        let closed = || refusal(Code::NOT_FOUND, format_args!("session {id} is not open; load it first"));
        let full = |_| refusal(Code::BUSY, format_args!("session {id} has too many requests waiting"));
        inbox.ok_or_else(closed)?.try_send(command).map_err(full)
    }
}

fn parse<T: DeserializeOwned>(params: &str) -> Result<T, ClientError> {
    serde_json::from_str(params).map_err(|error| refusal(Code::INVALID_PARAMS, error))
}

/// The same whichever version the editor asks for: it is for the editor to leave if this one will not do.
fn introduction() -> Value {
    json!({
        "protocolVersion": ACP_VERSION,
        "agentInfo": {"name": "rutter", "title": "Rutter", "version": env!("CARGO_PKG_VERSION")},
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": {"image": true, "embeddedContext": true},
            "mcpCapabilities": {"http": true},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
        },
        "authMethods": [],
    })
}

/// A cursor is the number of sessions before its page.
async fn list(root: StateRoot, List { cwd, cursor }: List) -> Outcome {
    let start = cursor.map_or(Ok(0), |cursor| cursor.parse::<u32>());
    let start = start.map_err(|_| refusal(Code::INVALID_PARAMS, "that cursor is not from this list"))?;
    let end = start.saturating_add(LIST_PAGE);
    let request = ListSessions {
        workspace: cwd.clone(),
        limit: Some(end.saturating_add(1)),
        hide_tasks: true,
        ..ListSessions::default()
    };
    let found = Link::new(root).call(&request).await?;
    let describe = |Listed { id, summary, .. }: &Listed| {
        let updated = jiff::Timestamp::from_millisecond(summary.updated_at as i64).ok();
        json!({
            "sessionId": id,
            "cwd": cwd.as_ref().unwrap_or(&summary.workspace),
            "title": summary.title,
            "updatedAt": updated.map(|time| time.to_string()),
        })
    };
    let page: Vec<_> = found.iter().take(end as usize).skip(start as usize).map(describe).collect();
    Ok(json!({"sessions": page, "nextCursor": (found.len() > end as usize).then(|| end.to_string())}))
}
