//! Code Mode: the exec tool, whose script makes calls of its own.

mod cell;
mod engine;
mod failure;
mod guard;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::{Recovery, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::failure::Limit;
use crate::tool::{parse_arguments, spec_of};
use crate::{Call, Context, Dispatched, Done, Reach, Tool, ToolError};

const MAX_RUNNING_TIME: Duration = Duration::from_secs(30);
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_STACK_BYTES: usize = 2 << 20;
const MAX_SOURCE_BYTES: usize = 64 << 10;
const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_CALLS: usize = 1_000;
const MAX_CALLS_IN_FLIGHT: usize = 8;
/// For all of a cell's calls together. They wait outside the script's own memory.
const MAX_ARGUMENT_BYTES: usize = 64 << 20;
const MAX_CONSOLE_BYTES: usize = 16 << 10;
/// The most that one call gives a script. Above it the call fails: a script would not notice a cut.
pub(crate) const MAX_DATA_BYTES: usize = 8 << 20;

const DESCRIPTION: &str = "Run JavaScript that calls tools, and see only what it returns. Use it to filter, count or \
    join many results, or to loop. `await tools.NAME(args)` calls a visible or found tool and throws if it fails; \
    Promise.all overlaps calls. Read gives the whole plain text, Glob [path], Grep [{path,line,text}], Bash \
    {exit_code,stdout,stderr}, others their text or data. There is console.log, but no import, fetch or timers. \
    Nothing carries over. At most 1000 calls and 30 s of computing.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The body of an async function
    code: String,
}

pub fn exec_tool() -> Arc<dyn Tool> {
    Arc::new(Exec { spec: spec_of::<Arguments>("exec", DESCRIPTION), time_limit: MAX_RUNNING_TIME })
}

struct Exec {
    spec: ToolSpec,
    time_limit: Duration,
}

impl Tool for Exec {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { code } = parse_arguments(arguments)?;
        if code.len() > MAX_SOURCE_BYTES {
            return Err(ToolError::Failed(failure::Failure::from(Limit::Source).to_string()));
        }
        Ok(Box::new(Script { code, time_limit: self.time_limit }))
    }
}

struct Script {
    code: String,
    time_limit: Duration,
}

#[async_trait]
impl Call for Script {
    fn reach(&self) -> Reach {
        Reach::Script
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Cell)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        cell::run(self.code, self.time_limit, context).await
    }
}
