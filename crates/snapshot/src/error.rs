//! What can go wrong with a snapshot.

use std::io;
use std::path::{Path, PathBuf};

use rutter_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("it holds over {0}; work in a smaller folder, or list more in .gitignore")]
    Huge(String),
    #[error("the workspace holds over {0}, too much to move; name what can be made again in .rutter/caches")]
    HugeImage(String),
    #[error("the image of the workspace cannot be used: {0}")]
    BadImage(String),
    #[error("{} is not the folder that the session left; name that one, or a new one, with -C DIR", .0.display())]
    Unrelated(PathBuf),
    #[error("no snapshot could be taken around call {0}, so what it changed is not known")]
    NoSnapshot(rutter_core::CallId),
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// For `map_err`.
    pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::Io { path: path.to_owned(), source: source.into() }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Store(StoreError::Backend(error.to_string()))
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Store(StoreError::Damaged(format!("a snapshot cannot be read: {error}")))
    }
}
