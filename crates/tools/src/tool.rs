//! What a tool is, and what it may ask of the session above it.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{
    CallId, Digest, Env, Event, Graph, Order, Output, Permission, Question, Recovery, Seen, Seq, TaskId,
    ToolSpec, Versioned, Work,
};
use rutter_sandbox::Policy;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Validates the arguments. It runs in the model's order and may look names up, but changes nothing.
    fn bind(&self, arguments: Value, context: &Context) -> Result<Box<dyn Call>, ToolError>;
}

/// A validated call on its way through the dispatcher.
#[async_trait]
pub trait Call: Send {
    fn reach(&self) -> Reach;

    /// What the call lacks under `context.policy`. If a person grants it, the call is bound and asked anew.
    /// It changes nothing, and an error refuses the call.
    async fn needs(&mut self, _context: &Context) -> Result<Option<Needs>, ToolError> {
        Ok(None)
    }

    /// Runs with the call's resources held, before T1. It changes nothing, and an error refuses the call.
    async fn prepare(&mut self, context: &Context) -> Result<Recovery, ToolError>;

    /// Acts. It is never dropped half-way: when `context.cancel` fires it stops soon and says what it did.
    async fn run(self: Box<Self>, context: &Context, dispatched: Dispatched) -> Result<Done, ToolError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Needs {
    pub permissions: Vec<Permission>,
    /// For the person: why, and what exactly would happen.
    pub detail: String,
}

/// What a call touches, which decides what it waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    ReadsFile(FileId),
    WritesFile(FileId),
    /// It reads many files, and so falls between the writes before it in its batch and those after.
    ReadsTree,
    /// It may write any file, and so falls between the file calls before it in its batch and those after.
    WritesTree,
    /// A command: it waits for the file writes before it in its batch.
    Unknown,
    /// Like a command, but it takes one of an MCP server's `limit` slots.
    Server {
        name: String,
        limit: usize,
    },
    /// Like a command, but it holds nothing, as it acts only through nested calls.
    Script,
}

/// A file's real identity: the same through every symlink, hard link and spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// A file with one name, or none yet. Its inode changes when it is replaced.
    Path(PathBuf),
    /// A file with several names, which is always rewritten in place.
    Inode { device: u64, inode: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Done {
    pub output: Output,
    pub seen: Option<Seen>,
    /// What a script is given in place of the text.
    pub data: Option<Value>,
}

impl From<Output> for Done {
    fn from(output: Output) -> Self {
        Self { output, seen: None, data: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// Data for the model, which sees it after `Error: `.
    #[error("{0}")]
    Failed(String),
    /// The call stays open with no result, as its T1 says what it waits for.
    #[error("the call is waiting")]
    Pending,
    #[error(transparent)]
    Halted(#[from] Halted),
}

/// The session's storage has failed. The run is over, and the model is told nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halted(pub String);

/// All that one call works with.
#[derive(Clone)]
pub struct Context {
    pub call: CallId,
    /// A real path, where relative paths start.
    pub workspace: Arc<PathBuf>,
    /// With all that a person has granted the session, or this call.
    pub policy: Arc<Policy>,
    pub env: Arc<Env>,
    /// The bytes of a result that the model is shown. A longer one loses its middle.
    pub room: usize,
    pub cancel: CancellationToken,
    pub session: Arc<dyn SessionAccess>,
    /// The way to make calls within this one. A call that is itself nested has none.
    pub nested: Option<Arc<dyn Nested>>,
}

impl Context {
    /// Whether a script made the call, and so wants [`Done::data`].
    pub fn is_nested(&self) -> bool {
        self.nested.is_none()
    }
}

/// The dispatcher, for a call whose T1 says [`Recovery::Cell`].
#[async_trait]
pub trait Nested: Send + Sync {
    fn callable(&self) -> Vec<String>;

    /// Takes a call from proposal to T2. Calls keep the order in which their futures are first polled.
    /// No such future may be dropped: to stop them, cancel the cell's context and wait.
    async fn call(&self, name: String, arguments: String) -> Result<Done, Halted>;
}

/// The session as a tool sees it.
#[async_trait]
pub trait SessionAccess: Send + Sync {
    /// What the model knows of the file at this real path.
    fn seen(&self, path: &str) -> Option<Seen>;

    /// Stores a blob, which is on disk no later than the next event.
    async fn keep(&self, bytes: Vec<u8>) -> Result<Digest, Halted>;

    /// Shows a running call's new output to whoever is watching.
    fn show(&self, call: &CallId, text: String);

    fn state(&self, key: &str) -> Versioned;

    /// Gives `key` its next value if it is still at `version`, and otherwise returns what it is now.
    /// The change reaches the disk no later than the call's T2.
    fn swap_state(&self, key: &str, version: u64, value: Value) -> Result<Result<(), Versioned>, Halted>;

    /// Asks a person while the call runs. `None`: nobody can be asked, or `cancel` has fired. The future must not be dropped.
    async fn ask(
        &self,
        call: &CallId,
        question: Question,
        cancel: &CancellationToken,
    ) -> Result<Option<String>, Halted>;

    /// The next page of the session's own log. It is empty at the end.
    async fn events(&self, after: Seq) -> Result<Vec<Event>, ToolError>;

    fn graph(&self) -> Graph;

    /// The work of these tasks and of all that they built on, less what is in the workspace.
    fn unapplied_work(&self, tasks: &[TaskId]) -> Vec<Work>;

    /// Changes the graph, all or nothing. The change reaches the disk no later than the call's T2.
    fn direct(&self, order: Order) -> Result<(), ToolError>;

    /// Commits T1. Only [`Dispatched::commit`] calls this.
    async fn commit_dispatch(
        &self,
        call: &CallId,
        recovery: Recovery,
        snapshot: Option<Digest>,
    ) -> Result<(), Halted>;
}

/// Proof that a call's T1 is on disk. No call runs without it, and there is one way to get it.
#[derive(Debug)]
pub struct Dispatched(());

impl Dispatched {
    pub async fn commit(
        context: &Context,
        recovery: Recovery,
        snapshot: Option<Digest>,
    ) -> Result<Self, Halted> {
        context.session.commit_dispatch(&context.call, recovery, snapshot).await?;
        Ok(Self(()))
    }
}

/// Describes a tool whose arguments are `A`. The doc comments of `A`'s fields are what the model reads.
pub fn spec_of<A: JsonSchema>(name: &str, description: &str) -> ToolSpec {
    ToolSpec { name: name.into(), description: description.into(), parameters: schema_of::<A>() }
}

fn schema_of<A: JsonSchema>() -> Value {
    // Every request pays for these bytes, and some providers refuse `format` and nullable types.
    let plain = RecursiveTransform(|schema: &mut schemars::Schema| {
        for noise in ["title", "format", "default", "additionalProperties", "minimum"] {
            schema.remove(noise);
        }
        if let Some(Value::Array(types)) = schema.get("type") {
            let first = types.first().cloned().unwrap_or_default();
            schema.insert("type".into(), first);
        }
    });
    let mut settings = SchemaSettings::draft07().with_transform(plain);
    settings.meta_schema = None;
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<A>().to_value()
}

pub fn parse_arguments<A: DeserializeOwned + JsonSchema>(mut arguments: Value) -> Result<A, ToolError> {
    conform(&mut arguments, &schema_of::<A>(), "the arguments")
        .and_then(|()| serde_path_to_error::deserialize(arguments).map_err(|error| error.to_string()))
        .map_err(|cause| ToolError::Failed(format!("invalid arguments: {cause}")))
}

/// Gives `value` the type that `schema` asks for where it plainly means such a value, as `"1"` and `1.0` mean 1.
/// Other unknown fields than a `description` stay, to be refused: ignoring one could change what a call does.
fn conform(value: &mut Value, schema: &Value, name: &str) -> Result<(), String> {
    let Some(wanted) = schema["type"].as_str() else { return Ok(()) };
    if wanted != "string"
        && let Some(quoted) = value.as_str().and_then(|text| serde_json::from_str(text).ok())
    {
        *value = quoted;
    }
    let expected = match (wanted, &mut *value) {
        ("object", Value::Object(fields)) => {
            let known = &schema["properties"];
            fields
                .retain(|key, field| !field.is_null() && (key != "description" || known.get(key).is_some()));
            return fields.iter_mut().try_for_each(|(key, field)| conform(field, &known[key], key));
        }
        ("array", Value::Array(items)) => {
            let name = format!("each item of {name}");
            return items.iter_mut().try_for_each(|item| conform(item, &schema["items"], &name));
        }
        ("integer", Value::Number(number))
            if number.as_f64().is_some_and(|n| n >= 0.0 && n.fract() == 0.0) =>
        {
            *value = number.as_u64().or(number.as_f64().map(|whole| whole as u64)).into();
            return Ok(());
        }
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => return Ok(()),
        ("object", _) => "an object",
        ("array", _) => "an array",
        ("integer", _) => "a whole number, 0 or more",
        ("string", _) => "a string",
        ("boolean", _) => "true or false",
        _ => return Ok(()),
    };
    Err(format!("{name} must be {expected}"))
}
