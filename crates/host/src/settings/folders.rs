//! Browsing the Host's machine for a workspace.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use rutter_core::text::one_line;
use rutter_protocol::{Code, FolderEntry, Folders, ListFolders, RpcError};

use crate::errors::blocking;
use crate::host::Host;
use crate::peer::from_home;

const MAX_SCANNED: usize = 50_000;
const MAX_FOLDERS: usize = 500;
/// A network drive may never answer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Host {
    pub(crate) async fn folders(self: &Arc<Self>, request: ListFolders) -> Result<Folders, RpcError> {
        let (host, shown) = (self.clone(), one_line(&request.path, 200));
        let slow = Code::NOT_FOUND.because(format!("{shown} did not answer in {} s", PATIENCE.as_secs()));
        let listing = blocking(move || {
            let path = Path::new(&request.path);
            if !path.is_absolute() && !path.starts_with("~") {
                return Err(Code::INVALID_PARAMS.because("start a folder's path with / or ~/"));
            }
            list(&from_home(path, &host.own_env()), &request.starting.to_lowercase())
                .map_err(|cause| Code::NOT_FOUND.because(format!("cannot open {shown}: {cause}")))
        });
        tokio::time::timeout(PATIENCE, listing).await.unwrap_or(Err(slow))
    }
}

/// A name that is not UTF-8 is left out, since no workspace can have it.
fn list(path: &Path, starting: &str) -> io::Result<Folders> {
    let path = path.canonicalize()?;
    if path.to_str().is_none() {
        return Err(io::Error::other("its real path is not UTF-8"));
    }
    let wanted = |name: &String| {
        name.starts_with('.') == starting.starts_with('.') && name.to_lowercase().starts_with(starting)
    };
    let mut entries = fs::read_dir(&path)?.flatten();
    let scanned = entries.by_ref().take(MAX_SCANNED);
    let named = scanned.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_file()));
    let named = named.filter_map(|entry| entry.file_name().into_string().ok()).filter(wanted);
    let mut names: Vec<_> = named.filter(|name| path.join(name).is_dir()).collect();
    names.sort_by_cached_key(|name| name.to_lowercase());
    let cut = names.len() > MAX_FOLDERS || entries.next().is_some();
    let entry = |name: String| FolderEntry { repository: path.join(&name).join(".git").exists(), name };
    Ok(Folders { folders: names.into_iter().take(MAX_FOLDERS).map(entry).collect(), cut, path })
}
