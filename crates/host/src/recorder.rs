//! Snapshots, as a run takes them around its calls.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use rutter_core::{Digest, SessionId, Settings};
use rutter_runtime::Recorder;
use rutter_snapshot::{Error, Snapshots};
use rutter_tools::Halted;
use tokio_util::sync::CancellationToken;

use crate::host::Host;

/// In the session's folder. It is touched, and never synced.
const HEARTBEAT: &str = "heartbeat";
const BEAT: Duration = Duration::from_millis(20);

struct Workspace {
    session_folder: PathBuf,
    snapshots: Arc<Snapshots>,
    path: PathBuf,
    warned: AtomicBool,
}

pub(crate) fn recorder(host: &Host, id: &SessionId, settings: &Settings) -> Arc<dyn Recorder> {
    Arc::new(Workspace {
        session_folder: host.scratch().join(id.as_str()),
        snapshots: host.snapshots.clone(),
        path: settings.workspace.clone(),
        warned: false.into(),
    })
}

/// It changed when a call of the session was last known to run. Calls die with the Host.
pub(crate) fn last_heartbeat(session_folder: &Path) -> Option<Metadata> {
    session_folder.join(HEARTBEAT).metadata().ok()
}

/// Makes the session's folder if need be.
pub(crate) fn create_in(session_folder: &Path, name: &str) -> std::io::Result<File> {
    let path = session_folder.join(name);
    File::create(&path).or_else(|_| {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(session_folder)?;
        File::create(&path)
    })
}

/// It beats when it starts, while it lives, and when it ends.
struct Heartbeat {
    file: Arc<File>,
    beating: tokio::task::JoinHandle<()>,
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.beating.abort();
        self.file.set_modified(SystemTime::now()).ok();
    }
}

#[async_trait]
impl Recorder for Workspace {
    async fn snapshot(
        &self,
        file: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<(Option<Digest>, Vec<String>), Halted> {
        let file = file.map(Path::new);
        let taken = match (self.snapshots.take(&self.path, file, cancel).await, file) {
            (Err(Error::Huge(_)), Some(file)) => {
                self.snapshots.take_file(&self.path, file).await.map(|tree| (tree, Vec::new()))
            }
            (taken, _) => taken.map(|taken| (taken.tree, taken.warnings)),
        };
        match taken {
            Ok((tree, warnings)) => Ok((Some(tree), warnings)),
            Err(Error::Store(error)) => Err(Halted(error.to_string())),
            Err(Error::Cancelled) => Ok((None, Vec::new())),
            Err(_) if self.warned.swap(true, Ordering::Relaxed) => Ok((None, Vec::new())),
            Err(error) => {
                let path = self.path.display();
                Ok((None, vec![format!("this turn cannot be undone, as {path} has no snapshot: {error}")]))
            }
        }
    }

    fn heartbeat(&self) -> Option<Box<dyn Send>> {
        let file = Arc::new(create_in(&self.session_folder, HEARTBEAT).ok()?);
        let touched = file.clone();
        let beating = tokio::spawn(async move {
            loop {
                tokio::time::sleep(BEAT).await;
                touched.set_modified(SystemTime::now()).ok();
            }
        });
        Some(Box::new(Heartbeat { file, beating }))
    }
}
