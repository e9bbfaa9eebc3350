//! Who the user is to git. The rest of their config names programs and paths that an image does not have.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::Policy;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_VALUE_BYTES: usize = 1024;

/// A git config with the name and email that apply in the workspace, if any do.
pub(super) async fn git_config(policy: &Policy) -> String {
    // A tenant's repository could include any file of the machine.
    if policy.is_for_tenant() {
        return crate::policy::tenant::GIT_IDENTITY.into();
    }
    let mut config = String::from("[user]\n");
    for (key, value) in ask(policy).await.unwrap_or_default().split('\0').filter_map(|it| it.split_once('\n'))
    {
        if let Some(key) = key.strip_prefix("user.").filter(|_| value.len() <= MAX_VALUE_BYTES) {
            let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            config += &format!("\t{key} = \"{value}\"\n");
        }
    }
    config
}

/// Only git knows which `includeIf` holds. Reading a setting runs no program that a repository names.
async fn ask(policy: &Policy) -> Option<String> {
    let mut git = Command::new(policy.find_program("git")?);
    git.args(["config", "--null", "--get-regexp", r"^user\.(name|email)$"]);
    git.env_clear().envs(&policy.engine_environment().0).current_dir(policy.workspace());
    let output = tokio::time::timeout(PATIENCE, git.stdin(Stdio::null()).kill_on_drop(true).output());
    String::from_utf8(output.await.ok()?.ok()?.stdout).ok()
}
