//! What a test tells the model to do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::Value;

use crate::Request;

/// The answer to one request.
#[derive(Clone)]
pub enum Step {
    Reply(Reply),
    /// The reply as far as its last piece of content, with nothing to say that it is whole.
    Unfinished(Reply, Ending),
    /// A 200 whose body is these chunks.
    Raw(Vec<Vec<u8>>, Ending),
    Fail(Failure),
    /// No answer for as long as the client waits.
    Hang,
    Gated(Gate, Box<Step>),
    Computed(Arc<dyn Fn(&Request) -> Step + Send + Sync>),
}

impl Step {
    pub fn computed<S: Into<Step>>(answer: impl Fn(&Request) -> S + Send + Sync + 'static) -> Self {
        Self::Computed(Arc::new(move |request| answer(request).into()))
    }
}

/// What follows the last chunk of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The body ends as HTTP says it should.
    Clean,
    /// The connection drops.
    Cut,
    /// Silence.
    Hang,
}

/// Streamed in this order: reasoning, text, calls.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub reasoning: Option<String>,
    pub text: String,
    pub calls: Vec<Call>,
    pub usage: Usage,
    /// The pause before each chunk. With one, text comes a word at a time, except on Responses.
    pub pace_ms: Option<u64>,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn reasoning(self, reasoning: impl Into<String>) -> Self {
        Self { reasoning: Some(reasoning.into()), ..self }
    }

    pub fn call(mut self, call: Call) -> Self {
        self.calls.push(call);
        self
    }

    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Usage { input, cached, output }, ..self }
    }
}

/// Token counts, of which `cached` is a part of `input`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

impl Default for Usage {
    fn default() -> Self {
        Self { input: 100, cached: 0, output: 10 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// In a script, leave it empty to have the server choose.
    #[serde(default)]
    pub id: String,
    pub name: String,
    /// In a script, a JSON string is streamed as it stands, so it need not hold JSON.
    pub arguments: Value,
}

impl Call {
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { id: String::new(), name: name.into(), arguments }
    }

    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    pub(crate) fn written_arguments(&self) -> String {
        self.arguments.as_str().map_or_else(|| self.arguments.to_string(), str::to_owned)
    }
}

/// An HTTP error, with a body in the shape of the request's protocol.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub status: u16,
    pub message: String,
    /// The vendor's name for the error. By default it follows from the status.
    pub code: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, headers: BTreeMap::new() }
    }

    pub fn code(self, code: impl Into<String>) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }
}

/// Holds an answer back until the test is ready for it.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn before(&self, step: impl Into<Step>) -> Step {
        Step::Gated(self.clone(), Box::new(step.into()))
    }

    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl From<Reply> for Step {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl From<&str> for Step {
    fn from(text: &str) -> Self {
        Reply::text(text).into()
    }
}

impl From<Call> for Step {
    fn from(call: Call) -> Self {
        Reply::default().call(call).into()
    }
}

impl From<Failure> for Step {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

/// A list of anything that converts to a [`Step`]: text, a call, a reply, a failure.
#[macro_export]
macro_rules! steps {
    ($($step:expr),* $(,)?) => { [$($crate::Step::from($step)),*] };
}
