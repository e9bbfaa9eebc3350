//! Code Mode: the exec tool, whose script makes calls of its own.

use std::sync::Arc;

use rutter_core::ToolSpec;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tool::{parse_arguments, spec_of};
use crate::{Call, Context, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    code: String,
}

pub fn exec_tool() -> Arc<dyn Tool> {
    Arc::new(Exec(spec_of::<Arguments>("exec", "Run JavaScript that calls tools.")))
}

struct Exec(ToolSpec);

impl Tool for Exec {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { code } = parse_arguments(arguments)?;
        Err(ToolError::Failed(format!("{} bytes were not run", code.len())))
    }
}
