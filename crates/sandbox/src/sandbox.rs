//! A session's place to run commands.

use std::io;
use std::path::PathBuf;

use rutter_core::CallId;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::link::{Link, Remote};
use crate::output::Capture;
use crate::run::Running;
use crate::{Command, Launcher, Ran, Wait, folder};

/// Starts its guest on first use, and again after it is lost. Dropping it kills every command.
pub struct Sandbox {
    launcher: Launcher,
    dir: PathBuf,
    link: Mutex<Option<Link>>,
}

/// Why a command is known not to have run.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error("cannot use {0}: {1}; check its permissions and the free space")]
    Folder(PathBuf, io::Error),
    #[error("cannot start the process that runs commands: {0}; run `rutter host stop` and try again")]
    Guest(io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("it was cancelled")]
    Cancelled,
}

impl Sandbox {
    /// `dir` is this session's own folder, and is made on first need.
    pub fn new(launcher: Launcher, dir: PathBuf) -> Self {
        Self { launcher, dir, link: Mutex::new(None) }
    }

    /// Runs a command for as long as `wait` says, and passes its new output to `show` now and then.
    pub async fn run(
        &self,
        call: &CallId,
        command: Command,
        wait: Wait,
        cancel: &CancellationToken,
        show: &(dyn Fn(String) + Sync),
    ) -> Result<Ran, NotStarted> {
        let remote = cancel.run_until_cancelled(self.start(command)).await.ok_or(NotStarted::Cancelled)??;
        let capture = Capture::new(folder::spool_path(&self.dir, call));
        Running::new(remote, capture).attend(wait, cancel, show).await
    }

    /// Ends all commands and jobs, with TERM and then KILL, and the guest. The sandbox can be used again.
    pub async fn shutdown(&self) {
        let mut link = self.link.lock().await;
        if let Some(link) = link.take() {
            link.close().await;
        }
    }

    async fn start(&self, command: Command) -> Result<Remote, NotStarted> {
        let mut slot = self.link.lock().await;
        let link = match slot.take().filter(Link::is_alive) {
            Some(link) => link,
            None => {
                let presence =
                    folder::occupy(&self.dir).map_err(|error| NotStarted::Folder(self.dir.clone(), error))?;
                Link::open(&self.launcher, presence).await.map_err(NotStarted::Guest)?
            }
        };
        slot.insert(link).start(command).map_err(|error| NotStarted::Refused(error.to_string()))
    }
}
