//! A workspace, a session in memory, and a dispatcher of one call at a time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rutter_core::{
    CallId, Digest, Env, Event, Graph, MAX_RESULT_BYTES, Mode, Order, Output, Question, Recovery, Seen, Seq,
    TaskId, Versioned, Work,
};
use rutter_sandbox::{Places, Policy, Rules};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{Context, Dispatched, Halted, SessionAccess, Tool, ToolError};

#[derive(Default)]
pub(crate) struct MemorySession {
    pub seen: Mutex<HashMap<String, Seen>>,
    pub blobs: Mutex<HashMap<Digest, Vec<u8>>>,
    /// All the live output so far.
    pub shown: Mutex<String>,
    pub state: Mutex<HashMap<String, Versioned>>,
    /// The policy of every T1, in order.
    pub dispatches: Mutex<Vec<Recovery>>,
}

#[async_trait]
impl SessionAccess for MemorySession {
    fn seen(&self, path: &str) -> Option<Seen> {
        self.seen.lock().get(path).cloned()
    }

    async fn keep(&self, bytes: Vec<u8>) -> Result<Digest, Halted> {
        let digest = Digest::of(&bytes);
        self.blobs.lock().insert(digest, bytes);
        Ok(digest)
    }

    fn show(&self, _: &CallId, text: String) {
        self.shown.lock().push_str(&text);
    }

    fn state(&self, key: &str) -> Versioned {
        self.state.lock().get(key).cloned().unwrap_or_default()
    }

    fn swap_state(&self, key: &str, version: u64, value: Value) -> Result<Result<(), Versioned>, Halted> {
        let mut state = self.state.lock();
        let current = state.entry(key.into()).or_default();
        if current.version != version {
            return Ok(Err(current.clone()));
        }
        *current = Versioned { version: version + 1, value };
        Ok(Ok(()))
    }

    async fn ask(&self, _: &CallId, _: Question, _: &CancellationToken) -> Result<Option<String>, Halted> {
        Ok(None)
    }

    async fn events(&self, _: Seq) -> Result<Vec<Event>, ToolError> {
        Ok(Vec::new())
    }

    fn graph(&self) -> Graph {
        Graph::default()
    }

    fn unapplied_work(&self, _: &[TaskId]) -> Vec<Work> {
        Vec::new()
    }

    fn direct(&self, _: Order) -> Result<(), ToolError> {
        Err(ToolError::Failed("there is no graph here".into()))
    }

    async fn commit_dispatch(&self, _: &CallId, recovery: Recovery, _: Option<Digest>) -> Result<(), Halted> {
        self.dispatches.lock().push(recovery);
        Ok(())
    }
}

struct NoCalls;

#[async_trait]
impl crate::Nested for NoCalls {
    fn callable(&self) -> Vec<String> {
        Vec::new()
    }

    async fn call(&self, name: String, _: String) -> Result<crate::Done, Halted> {
        Ok(Output::error(format!("there is no tool {name}")).into())
    }
}

pub(crate) struct Bench {
    pub context: Context,
    pub session: Arc<MemorySession>,
    _folder: tempfile::TempDir,
}

impl Bench {
    /// An empty workspace. The environment has only PATH, and a HOME beside the workspace.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (workspace, home) = (root.join("work"), root.join("home"));
        std::fs::create_dir(&workspace).unwrap();
        std::fs::create_dir(&home).unwrap();
        let env = [("PATH", std::env::var("PATH").unwrap()), ("HOME", home.to_str().unwrap().into())];
        let session = Arc::new(MemorySession::default());
        let context = Context {
            call: CallId::nth(1),
            workspace: Arc::new(workspace),
            policy: Arc::new(Policy::new(Mode::Full, Places::default(), &Env::default(), Rules::default())),
            env: Arc::new(Env::from_iter(env)),
            cancel: CancellationToken::new(),
            session: session.clone(),
            room: MAX_RESULT_BYTES,
            nested: Some(Arc::new(NoCalls)),
        };
        Self { context, session, _folder: folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.context.workspace.join(name)
    }

    /// Saves a file in the workspace, with its folders.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Binds, prepares and runs a call, and gives what the model would see. What would ask is an error.
    pub async fn call(&self, tool: &dyn Tool, arguments: Value) -> Output {
        match self.dispatch(tool, arguments).await {
            Ok(done) => done.output,
            Err(ToolError::Failed(cause)) => Output::error(cause),
            Err(other) => panic!("{other}"),
        }
    }

    pub async fn dispatch(&self, tool: &dyn Tool, arguments: Value) -> Result<crate::Done, ToolError> {
        let mut call = tool.bind(arguments, &self.context)?;
        if let Some(needs) = call.needs(&self.context).await? {
            let wanted: Vec<_> = needs.permissions.iter().map(ToString::to_string).collect();
            return Err(ToolError::Failed(format!("it asks to {}: {}", wanted.join(" and "), needs.detail)));
        }
        let recovery = call.prepare(&self.context).await?;
        let dispatched = Dispatched::commit(&self.context, recovery, None).await?;
        let done = call.run(&self.context, dispatched).await?;
        if let Some(seen) = done.seen.clone() {
            self.session.seen.lock().insert(seen.path.clone(), seen);
        }
        Ok(done)
    }
}
