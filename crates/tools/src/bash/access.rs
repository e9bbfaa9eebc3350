//! What a command asks for beyond the sandbox, and what to tell one that met its walls.

use std::path::{Path, PathBuf};

use rutter_core::{Mode, Permission, Substrate};
use rutter_sandbox::{Policy, Verdict, make_folders};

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
const GIT_SIGNS: &[&str] = &[".git/config", ".git/hooks", "config file"];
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
    /// The paths to write that were spelled with a final slash. They are made once they are granted.
    folders: Vec<PathBuf>,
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
                Some(("write", path)) => {
                    let real = real_path_of(
                        path.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(path),
                        context,
                    )?;
                    access.folders.extend(path.ends_with('/').then(|| real.clone()));
                    access.paths.push(Permission::Write(real));
                }
                None if entry == "unconfined" => access.unconfined = true,
                _ => {
                    let forms = "an entry of access is read:PATH, write:PATH or unconfined. Hosts need none";
                    return Err(ToolError::Failed(forms.into()));
                }
            }
        }
        Ok(access)
    }

    /// The paths to ask a person for. One that no grant opens refuses the call, as does one whose grant would not help.
    pub fn missing(&self, policy: &Policy, script: &str) -> Result<Vec<Permission>, ToolError> {
        let judge = |wanted: &Permission| match policy.judge(wanted) {
            Verdict::Allow => None,
            Verdict::Ask(_) => Some(Ok(wanted.clone())),
            // Its real path would tell where a link of the machine leads.
            Verdict::Deny(why) if policy.is_for_tenant() => {
                Some(Err(ToolError::Failed(format!("not run: {why}"))))
            }
            Verdict::Deny(why) => {
                Some(Err(ToolError::Failed(format!("not run: it may not {wanted}: {why}"))))
            }
        };
        let missing = self.paths.iter().filter_map(judge).collect::<Result<_, _>>()?;
        for (path, folder) in self.in_closed_folders(policy) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let replaces = |command: &str| command.contains("sed -i") && command.contains(&*name);
            if path.is_file() && script.split(['\n', '&', '|']).any(replaces) {
                return Err(ToolError::Failed(format!("not run: {}", only_in_place(path, folder))));
            }
            if !path.exists() && !self.folders.iter().any(|it| it == path) {
                let (path, folder) = (path.display(), folder.display());
                return Err(ToolError::Failed(format!(
                    "not run: {path} does not exist, so a grant of it would open nothing. To have it made as a \
                     folder, ask for \"write:{path}/\". For a file, make it with Write first, or ask for \
                     \"write:{folder}/\""
                )));
            }
        }
        Ok(missing)
    }

    pub fn make_folders(&self, policy: &Policy) -> Result<(), ToolError> {
        let needed = self.in_closed_folders(policy).map(|(path, _)| path);
        for path in needed
            .filter(|path| !self.unconfined && self.folders.iter().any(|it| it == path) && !path.exists())
        {
            make_folders(path).map_err(|error| {
                ToolError::Failed(format!("not run: cannot make the folder {}: {error}", path.display()))
            })?;
        }
        Ok(())
    }

    /// Each path to write that a command cannot make or replace, with its folder.
    fn in_closed_folders(&self, policy: &Policy) -> impl Iterator<Item = (&Path, &Path)> {
        let written = self.paths.iter().filter_map(|wanted| match wanted {
            Permission::Write(path) => Some((path.as_path(), path.parent()?)),
            _ => None,
        });
        written.filter(move |(_, folder)| {
            let inside = Permission::Write(folder.to_path_buf());
            let is_made = self.folders.iter().any(|made| folder.starts_with(made));
            let is_asked = inside.is_among(&self.paths) && folder.exists();
            !is_made && !is_asked && policy.judge(&inside) != Verdict::Allow
        })
    }

    /// For a command that has failed with this output.
    pub fn hints(&self, output: &str, policy: &Policy) -> Vec<String> {
        if !policy.is_confined() {
            return Vec::new();
        }
        let (output, is_read_only) = (output.to_lowercase(), policy.mode() == Mode::ReadOnly);
        let can_leave = !is_read_only && !policy.is_for_tenant() && policy.substrate() == Substrate::Process;
        let is_denial = |text: &str| FILE_SIGNS.iter().any(|sign| text.contains(sign));
        let in_git = |line: &str| is_denial(line) && GIT_SIGNS.iter().any(|sign| line.contains(sign));
        let files = if is_read_only {
            "This session is read-only, and secrets are hidden. Only the user can change the mode.".into()
        } else if output.lines().any(in_git) && !can_leave {
            "Git's hooks and config are read-only in the sandbox. Ask the user to make the change.".into()
        } else if output.lines().any(in_git) {
            "Git's hooks and config are read-only in the sandbox, and no write: grant opens them. To change or \
             delete them, ask the user by repeating the call with access [\"unconfined\"].".into()
        } else if policy.is_for_tenant() {
            "Only the workspace, /tmp and $HOME can be written, and nobody here can allow more.".into()
        } else if let Some((path, folder)) = self.in_closed_folders(policy).find(|(path, _)| path.is_file()) {
            only_in_place(path, folder)
        } else {
            "The sandbox forbids writing outside the workspace, and reading secrets. If that is the cause, ask \
             the user by repeating the call with access [\"write:PATH\"] or [\"read:PATH\"].".into()
        };
        let way_out =
            if can_leave { " For more (ssh, docker), ask with access [\"unconfined\"]." } else { "" };
        let network = format!(
            "The sandbox has its own localhost, and reaches other hosts only through $https_proxy.{way_out}"
        );
        let is_offline = NETWORK_SIGNS.iter().any(|sign| output.contains(sign));
        [is_denial(&output).then_some(files), is_offline.then_some(network)].into_iter().flatten().collect()
    }
}

fn only_in_place(file: &Path, folder: &Path) -> String {
    format!(
        "A grant of the file {} lets it be written in place (>, >>), but not replaced or removed (sed -i, mv, rm). \
         Use Edit, or ask for \"write:{}\"",
        file.display(),
        folder.display()
    )
}
