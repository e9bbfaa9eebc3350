//! Snapshots, as a run takes them around its calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use rutter_core::{Digest, Settings};
use rutter_runtime::Recorder;
use rutter_snapshot::{Error, Snapshots};
use rutter_tools::Halted;
use tokio_util::sync::CancellationToken;

struct Workspace {
    snapshots: Arc<Snapshots>,
    path: PathBuf,
    warned: AtomicBool,
}

pub(crate) fn recorder(snapshots: &Arc<Snapshots>, settings: &Settings) -> Arc<dyn Recorder> {
    Arc::new(Workspace {
        snapshots: snapshots.clone(),
        path: settings.workspace.clone(),
        warned: false.into(),
    })
}

#[async_trait]
impl Recorder for Workspace {
    async fn snapshot(
        &self,
        file: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<(Option<Digest>, Vec<String>), Halted> {
        match self.snapshots.take(&self.path, file.map(Path::new), cancel).await {
            Ok(taken) => Ok((Some(taken.tree), taken.warnings)),
            Err(Error::Store(error)) => Err(Halted(error.to_string())),
            Err(Error::Cancelled) => Ok((None, Vec::new())),
            Err(_) if self.warned.swap(true, Ordering::Relaxed) => Ok((None, Vec::new())),
            Err(error) => {
                let path = self.path.display();
                Ok((None, vec![format!("this turn cannot be undone, as {path} has no snapshot: {error}")]))
            }
        }
    }
}
