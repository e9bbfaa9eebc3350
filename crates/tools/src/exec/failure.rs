//! The ways that a cell fails, each with its kind in front.

use super::{MAX_ARGUMENT_BYTES, MAX_CALLS, MAX_MEMORY_BYTES, MAX_RUNNING_TIME};
use super::{MAX_SOURCE_BYTES, MAX_STACK_BYTES, MAX_VALUE_BYTES};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("parse_error: {0}")]
    Parse(String),
    #[error("execution_error: {0}")]
    Execution(String),
    #[error("unknown_tool: {0}")]
    UnknownTool(String),
    #[error("tool_failure: {0}")]
    Tool(String),
    #[error("limit_exceeded: {0}")]
    Limit(#[from] Limit),
    #[error("cancelled: the script was stopped.")]
    Cancelled,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Limit {
    #[error("the script computed for {} s. Look for an endless loop, or use Bash.", MAX_RUNNING_TIME.as_secs())]
    Time,
    #[error("the script needs over {} MiB of memory. Hold less at a time.", MAX_MEMORY_BYTES >> 20)]
    Memory,
    #[error("the script needs over {} MiB of stack. Look for endless recursion.", MAX_STACK_BYTES >> 20)]
    Stack,
    #[error("the code is over {} KiB. Keep data in files, and Read it.", MAX_SOURCE_BYTES >> 10)]
    Source,
    #[error("the result is over {} MiB. Return less, or Write it to a file.", MAX_VALUE_BYTES >> 20)]
    Value,
    #[error("the script makes over {MAX_CALLS} calls. Split the work, or use Grep or Bash.")]
    Calls,
    #[error("the arguments of its calls come to over {} MiB. Split the work.", MAX_ARGUMENT_BYTES >> 20)]
    Arguments,
}
