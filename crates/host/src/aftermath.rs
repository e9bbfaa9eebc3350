//! What this machine still shows of the calls that a crash cut off.

use std::path::Path;

use async_trait::async_trait;
use rutter_core::{Evidence, OpenCall, Progress, Recovery, Settings};
use rutter_runtime::Aftermath;

use crate::prepare::identify;

/// The session's folder in the State Root.
pub(crate) struct Leftovers<'a>(pub(crate) &'a Path);

#[async_trait]
impl Aftermath for Leftovers<'_> {
    async fn evidence(&self, open: &OpenCall, settings: &Settings) -> Evidence {
        let (workspace, identity) = (settings.workspace.clone(), settings.workspace_id.clone());
        let (folder, call, progress) = (self.0.to_owned(), open.call.clone(), open.progress.clone());
        let look = move || match progress {
            // A file that is absent with its whole folder tells nothing.
            Progress::Dispatched(Recovery::Probe(_))
                if !identify(&workspace).is_ok_and(|(_, found)| found == identity) =>
            {
                Evidence::Unreadable("the workspace has moved".to_owned())
            }
            Progress::Dispatched(Recovery::Probe(probe)) => {
                // Mostly there is none, and one that stays does not change the verdict.
                let _ = rutter_tools::remove_staged(&probe.path);
                rutter_tools::probe_file(&probe.path)
                    .map_or_else(|error| Evidence::Unreadable(error.to_string()), Evidence::File)
            }
            _ => rutter_sandbox::output_so_far(&folder, &call).map_or(Evidence::None, Evidence::Output),
        };
        tokio::task::spawn_blocking(look).await.unwrap_or(Evidence::None)
    }
}
