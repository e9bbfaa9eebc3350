//! What this machine still shows of the calls that a crash cut off.



use async_trait::async_trait;
use rutter_core::{Digest, Evidence, OpenCall, Progress, Recovery, Settings};
use rutter_runtime::Aftermath;

use crate::prepare::identify;
use crate::recorder::recorder;
use crate::slot::Slot;

pub(crate) struct Leftovers<'a>(pub(crate) &'a Slot);

#[async_trait]
impl Aftermath for Leftovers<'_> {
    async fn snapshot(&self, settings: &Settings) -> Option<Digest> {
        identify(&settings.workspace).ok().filter(|(_, found)| *found == settings.workspace_id)?;
        recorder(&self.0.snapshots, settings).snapshot(None, &Default::default()).await.ok()?.0
    }

    async fn carry_out(&self, plan: Digest) -> Result<(), String> {
        self.0.snapshots.carry_out(plan).await.map_err(|error| error.to_string())
    }

    async fn evidence(&self, open: &OpenCall, settings: &Settings) -> Evidence {
    if let Progress::Dispatched(Recovery::Plan { plan, .. }) = &open.progress {
        return self.carry_out(*plan).await.map_or_else(Evidence::Unreadable, |()| Evidence::CarriedOut);
    }
        let (workspace, identity) = (settings.workspace.clone(), settings.workspace_id.clone());
        let (folder, call, progress) = (self.0.folder.clone(), open.call.clone(), open.progress.clone());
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
