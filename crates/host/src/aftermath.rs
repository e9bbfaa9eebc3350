//! What this machine still shows of the calls that a crash cut off.

use std::collections::BTreeSet;
use std::path::PathBuf;

use async_trait::async_trait;
use rutter_core::{Digest, Evidence, OpenCall, Progress, Recovery, Session, Settings};
use rutter_runtime::Aftermath;
use rutter_tools::Halted;

use crate::lease::WORKER_LOST;
use crate::prepare::identify;
use crate::recorder::last_heartbeat;
use crate::slot::Slot;

pub(crate) struct Leftovers<'a> {
    slot: &'a Slot,
    /// The files that are known to be as a call wrote them, whenever that was.
    written: parking_lot::Mutex<BTreeSet<PathBuf>>,
}

impl<'a> Leftovers<'a> {
    pub(crate) fn of(slot: &'a Slot) -> Self {
        Self { slot, written: Default::default() }
    }
}

#[async_trait]
impl Aftermath for Leftovers<'_> {
    async fn gather(&self, session: &Session) -> Result<(), Halted> {
        let Some(workspace) = &self.slot.leased else { return Ok(()) };
        workspace.name_after(&session.summary().workspace);
        if session.past.restoring.is_some() || (session.is_running() && !session.open_calls().is_empty()) {
            workspace.unpacked().await.map_err(|error| Halted(error.message))?;
        }
        Ok(())
    }

    fn loss(&self) -> Option<&str> {
        self.slot.leased.as_ref().map(|_| WORKER_LOST)
    }

    async fn snapshot(&self, settings: &Settings) -> Option<Digest> {
        if let Some(workspace) = &self.slot.leased {
            // Nobody else has written to it since.
            return Some(
                self.slot.snapshots.take(&workspace.path(), None, &Default::default()).await.ok()?.tree,
            );
        }
        identify(&settings.workspace).ok().filter(|(_, found)| *found == settings.workspace_id)?;
        let (snapshots, workspace) = (&self.slot.snapshots, &settings.workspace);
        let tree = snapshots.take(workspace, None, &Default::default()).await.ok()?.tree;
        let written = self.written.lock().clone();
        // With no sign of life, a call's changes cannot be told from the person's.
        snapshots.mark_late(tree, workspace, &last_heartbeat(&self.slot.folder)?, written).await.ok()
    }

    async fn carry_out(&self, plan: Digest) -> Result<(), String> {
        self.slot.snapshots.carry_out(plan).await.map_err(|error| error.to_string())
    }

    async fn evidence(&self, open: &OpenCall, settings: &Settings) -> Evidence {
        if let Progress::Dispatched(Recovery::Plan { plan, .. }) = &open.progress {
            if let Ok(plan) = self.slot.snapshots.plan(*plan).await {
                self.written.lock().extend(plan.steps.iter().map(|(path, ..)| plan.full_path(path)));
            }
            return self.carry_out(*plan).await.map_or_else(Evidence::Unreadable, |()| Evidence::CarriedOut);
        }
        let leased = self.slot.leased.clone();
        let (workspace, identity) = (settings.workspace.clone(), settings.workspace_id.clone());
        let (folder, call, progress) = (self.slot.folder.clone(), open.call.clone(), open.progress.clone());
        let look = move || match progress {
            Progress::Dispatched(Recovery::Probe(probe))
                if leased.as_ref().is_some_and(|workspace| !workspace.holds(probe.path.as_ref())) =>
            {
                Evidence::Unreadable("it was outside the workspace, and went with its worker".to_owned())
            }
            // A file that is absent with its whole folder tells nothing.
            Progress::Dispatched(Recovery::Probe(_))
                if leased.is_none() && !identify(&workspace).is_ok_and(|(_, found)| found == identity) =>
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
        let evidence = tokio::task::spawn_blocking(look).await.unwrap_or(Evidence::None);
        if let Progress::Dispatched(Recovery::Probe(probe)) = &open.progress
            && evidence == Evidence::File(Some(probe.after))
        {
            self.written.lock().insert(probe.path.clone().into());
        }
        evidence
    }
}
