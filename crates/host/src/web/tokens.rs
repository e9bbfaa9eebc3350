//! Tokens. Only their digests are kept, and a token is too random to be found from its digest.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rutter_core::Digest;
use rutter_protocol::{
    Access, Code, IssueToken, NAME_RULE, RpcError, TokenEntry, is_name, read_json, write_json,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::host::now;

const MAX_TOKENS: usize = 256;
/// Each `rutter gui` makes one, and the oldest gives way.
const MAX_GUI_TOKENS: usize = 32;
const MAX_SOCKETS_A_TOKEN: usize = 64;

/// Whoever has one token. Its clones share the revocation and the sockets.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Holder {
    #[serde(flatten)]
    pub(super) entry: TokenEntry,
    digest: Digest,
    #[serde(skip)]
    pub(super) revoked: CancellationToken,
    #[serde(skip, default = "free_sockets")]
    pub(super) sockets: Arc<Semaphore>,
}

fn free_sockets() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_SOCKETS_A_TOKEN))
}

pub(crate) struct Tokens {
    file: PathBuf,
    /// Oldest first. Read at first use, so that a damaged file stops no local client.
    holders: Mutex<Option<Vec<Holder>>>,
}

impl Tokens {
    pub(super) fn new(file: PathBuf) -> Self {
        Self { file, holders: Mutex::default() }
    }

    pub(super) fn holder(&self, token: &str) -> Option<Holder> {
        let digest = Digest::of(token.as_bytes());
        let holders = self.holders().ok()?;
        holders.iter().find(|holder| holder.digest == digest && holder.entry.access < Access::Local).cloned()
    }

    pub(crate) fn list(&self) -> Result<Vec<TokenEntry>, RpcError> {
        Ok(self.holders()?.iter().map(|holder| holder.entry.clone()).collect())
    }

    pub(crate) fn issue(&self, IssueToken { name, access }: IssueToken) -> Result<String, RpcError> {
        self.change(|holders| {
            let mistake = if !is_name(&name) {
                NAME_RULE.to_owned()
            } else if access == Access::Local {
                "a token may watch or control".to_owned()
            } else if holders.iter().any(|holder| holder.entry.name == name) {
                format!("a token is already called {name}; revoke it, or choose another name")
            } else if holders.iter().filter(|holder| !holder.entry.gui).count() >= MAX_TOKENS {
                format!("there may be {MAX_TOKENS} tokens; revoke one")
            } else {
                return Ok(add(holders, TokenEntry { name, access, issued_at: now(), gui: false }));
            };
            Err(Code::INVALID_PARAMS.because(mistake))
        })
    }

    pub(super) fn issue_for_gui(&self) -> Result<String, RpcError> {
        self.change(|holders| {
            let of_gui: Vec<_> = (0..holders.len()).filter(|index| holders[*index].entry.gui).collect();
            if of_gui.len() >= MAX_GUI_TOKENS {
                holders.remove(of_gui[0]);
            }
            let name = format!("gui-{:.8}", random());
            Ok(add(holders, TokenEntry { name, access: Access::Control, issued_at: now(), gui: true }))
        })
    }

    pub(crate) fn revoke(&self, name: &str) -> Result<(), RpcError> {
        self.change(|holders| {
            let index = holders.iter().position(|holder| holder.entry.name == name);
            let absent = || Code::NOT_FOUND.because("no token has that name; `rutter token list` names them");
            holders.remove(index.ok_or_else(absent)?);
            Ok(())
        })
    }

    pub(super) fn revoke_gui(&self) -> Result<(), RpcError> {
        self.change(|holders| {
            holders.retain(|holder| !holder.entry.gui);
            Ok(())
        })
    }

    /// A change counts once it is on disk. Whoever it leaves out is then revoked.
    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Holder>) -> Result<T, RpcError>) -> Result<T, RpcError> {
        let mut holders = self.holders()?;
        let mut next = holders.clone();
        let outcome = edit(&mut next)?;
        write_json(&self.file, &next).map_err(|error| {
            Code::STORAGE.because(format!("cannot write {}: {error}", self.file.display()))
        })?;
        for gone in holders.iter().filter(|old| next.iter().all(|kept| kept.digest != old.digest)) {
            gone.revoked.cancel();
        }
        *holders = next;
        Ok(outcome)
    }

    fn holders(&self) -> Result<MappedMutexGuard<'_, Vec<Holder>>, RpcError> {
        let mut holders = self.holders.lock();
        if holders.is_none() {
            *holders = Some(read_json(&self.file).map_err(|error| {
                let file = self.file.display();
                Code::STORAGE.because(format!("cannot read {file}: {error}. Removing it revokes every token"))
            })?);
        }
        Ok(MutexGuard::map(holders, Option::get_or_insert_default))
    }
}

/// Returns the new token.
fn add(holders: &mut Vec<Holder>, entry: TokenEntry) -> String {
    let token = new_token();
    let digest = Digest::of(token.as_bytes());
    holders.push(Holder { entry, digest, revoked: CancellationToken::new(), sockets: free_sockets() });
    token
}

pub fn new_token() -> String {
    format!("rutter_{}{}", random(), random())
}

/// 122 bits from the system's generator, in hex.
pub(super) fn random() -> String {
    Uuid::new_v4().simple().to_string()
}
