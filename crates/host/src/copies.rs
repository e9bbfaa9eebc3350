//! A task's private copy of its supervisor's workspace.

use std::path::{Path, PathBuf};

use rutter_core::{Assignment, Digest, Env, SessionId};

use crate::host::Host;

impl Host {
    pub(crate) fn copy_of(&self, child: &SessionId) -> PathBuf {
        self.real_root.join("copies").join(child.as_str())
    }

    /// Makes the copy afresh: the files of `workspace` as they are now, merged with `task.builds_on`.
    pub(crate) async fn make_copy(&self, _workspace: &Path, _task: &Assignment, _env: &Env) -> Result<Digest, String> {
        Err("not written".into())
    }

    /// What the child must be told of its copy, such as conflicts, to follow its message. It may be empty.
    pub(crate) async fn notes_on_copy(&self, _task: &Assignment) -> String {
        String::new()
    }

    /// Snapshots the copy. Also gives what must follow the task's result, such as files that were too large.
    pub(crate) async fn save_copy(&self, _task: &Assignment) -> Result<(Digest, String), String> {
        Err("not written".into())
    }

    pub(crate) async fn remove_copy(&self, _child: &SessionId) {}
}
