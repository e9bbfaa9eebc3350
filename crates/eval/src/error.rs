//! The two ways in which an experiment goes wrong. A subject's own failure is neither: it is a result.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rutter_config::ConfigError;
use rutter_protocol::{ClientError, Code};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again cannot help, so the experiment stops.
    #[error("{0}")]
    Mistake(String),
    /// Within an attempt, it is tried again and never scored.
    #[error("{0}")]
    Infrastructure(String),
}

impl Error {
    /// For a file that the user gave.
    pub(crate) fn unreadable<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Mistake(format!("cannot read {}: {cause}", path.display()))
    }

    /// For a file of our own.
    pub(crate) fn unwritable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Infrastructure(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn infrastructure(cause: impl Display) -> Self {
        Self::Infrastructure(cause.to_string())
    }

    pub(crate) fn about(self, what: impl Display) -> Self {
        match self {
            Self::Mistake(cause) => Self::Mistake(format!("{what}: {cause}")),
            Self::Infrastructure(cause) => Self::Infrastructure(format!("{what}: {cause}")),
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Write { .. } => Self::infrastructure(error),
            _ => Self::Mistake(error.to_string()),
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match &error {
            ClientError::Refused(refusal)
                if matches!(refusal.code, Code::CONFIG | Code::NO_MODEL | Code::INVALID_PARAMS) =>
            {
                Self::Mistake(error.to_string())
            }
            _ => Self::infrastructure(error),
        }
    }
}
