//! How a command fails: one message, and the exit status that scripts rely on.

use std::fmt::Display;
use std::io::ErrorKind;
use std::process::ExitCode;

use rutter_config::ConfigError;
use rutter_protocol::{AddressError, ClientError, Code};

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Whoever read stdout has had enough.
    Quietly = 0,
    Failed = 1,
    Usage = 2,
    Parked = 3,
    Cancelled = 130,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    /// Empty when all has been said.
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// Adds a line that says what to do next.
    pub fn advising(self, advice: impl Display) -> Self {
        Self::new(self.exit, format!("{}\n{advice}", self.message))
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            let label = console::style("error:").for_stderr().red().bold();
            output::note(format_args!("{label} {}", rutter_core::text::printable(&self.message)));
        }
        ExitCode::from(self.exit as u8)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let exit = match &error {
            ClientError::Refused(refusal) => match refusal.code {
                Code::CONFIG | Code::NO_MODEL | Code::NOT_FOUND | Code::INVALID_PARAMS | Code::FORBIDDEN => {
                    Exit::Usage
                }
                Code::PARKED => Exit::Parked,
                _ => Exit::Failed,
            },
            ClientError::Rejected { .. } => Exit::Usage,
            ClientError::Root { source, .. } if source.kind() != ErrorKind::StorageFull => Exit::Usage,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}

impl From<AddressError> for Failure {
    fn from(error: AddressError) -> Self {
        Self::usage(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}
