//! What a command asks for beyond the sandbox, and what to tell one that met its walls.

use rutter_core::{Mode, Permission};
use rutter_sandbox::{Policy, Verdict};

use crate::files::real_path_of;
use crate::{Context, ToolError};

const MAX_ENTRIES: usize = 16;

/// How programs report what a sandbox denies, in lower case.
const FILE_SIGNS: &[&str] = &[
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "resource busy",
    "eacces",
    "erofs",
];
const NETWORK_SIGNS: &[&str] = &[
    "network is unreachable",
    "could not resolve",
    "name resolution",
    "enetunreach",
    "eai_again",
    "connection refused",
    "couldn't connect",
    "could not connect",
    "cannot connect",
];

#[derive(Default)]
pub struct Access {
    paths: Vec<Permission>,
    pub unconfined: bool,
}

impl Access {
    pub fn parse(entries: &[String], context: &Context) -> Result<Self, ToolError> {
        if entries.len() > MAX_ENTRIES {
            return Err(ToolError::Failed(format!("access has over {MAX_ENTRIES} entries; name a folder")));
        }
        let mut access = Self::default();
        for entry in entries {
            match entry.split_once(':').map(|(kind, path)| (kind, path.trim_start())) {
                Some(("read", path)) => access.paths.push(Permission::Read(real_path_of(path, context)?)),
                Some(("write", path)) => access.paths.push(Permission::Write(real_path_of(path, context)?)),
                None if entry == "unconfined" => access.unconfined = true,
                _ => {
                    let forms = "an entry of access is read:PATH, write:PATH or unconfined. Hosts need none";
                    return Err(ToolError::Failed(forms.into()));
                }
            }
        }
        Ok(access)
    }

    /// The paths to ask a person for. One that no grant opens refuses the call.
    pub fn missing(&self, policy: &Policy) -> Result<Vec<Permission>, ToolError> {
        let judge = |wanted: &Permission| match policy.judge(wanted) {
            Verdict::Allow => None,
            Verdict::Ask(_) => Some(Ok(wanted.clone())),
            Verdict::Deny(why) => {
                Some(Err(ToolError::Failed(format!("not run: it may not {wanted}: {why}"))))
            }
        };
        self.paths.iter().filter_map(judge).collect()
    }
}

/// For a command that has failed with this output.
pub fn hints(output: &str, policy: &Policy) -> Vec<String> {
    if !policy.is_confined() {
        return Vec::new();
    }
    let (output, is_read_only) = (output.to_lowercase(), policy.mode() == Mode::ReadOnly);
    let files = if is_read_only {
        "This session is read-only, and secrets are hidden. Only the user can change the mode."
    } else {
        "The sandbox forbids writing outside the workspace or to git's hooks and config, and reading secrets. \
         If that is the cause, ask the user by repeating the call with access [\"write:PATH\"] or [\"read:PATH\"]."
    };
    let way_out =
        if is_read_only { "" } else { " For more (ssh, docker), ask with access [\"unconfined\"]." };
    let network = format!(
        "The sandbox has its own localhost, and reaches other hosts only through $https_proxy.{way_out}"
    );
    let shown = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    let hints = [shown(FILE_SIGNS).then(|| files.into()), shown(NETWORK_SIGNS).then_some(network)];
    hints.into_iter().flatten().collect()
}
