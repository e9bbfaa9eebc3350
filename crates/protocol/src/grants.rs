//! Git credentials that a fleet's proxy uses for one session, for a while. A token is never sent back.

use std::fmt;

use rutter_core::{Millis, SessionId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::methods;

methods! {
    /// On a fleet: from its next run, the session can fetch from `url`, and push to the branches in `push`.
    /// It replaces the session's grant for that repository.
    Control "grant/git": GrantGit {
        pub session: SessionId,
        /// The session is about to be opened, with this repository as its source.
        #[serde(default)]
        pub ahead: bool,
        pub url: String,
        #[serde(default)]
        pub push: Vec<String>,
        /// At most a day.
        pub seconds: u64,
        pub user: String,
        pub token: GitToken,
    } -> GitGrant;

    /// Those that have not expired.
    Watch "grant/list": ListGrants { pub session: SessionId } -> Vec<GitGrant>;

    /// Without `url`, all of the session's. It holds from git's next request.
    Control "grant/revoke": RevokeGit { pub session: SessionId, pub url: Option<String> } -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GitGrant {
    pub url: String,
    pub push: Vec<String>,
    pub expires_at: Millis,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct GitToken(pub String);

impl fmt::Debug for GitToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GitToken")
    }
}

impl GitGrant {
    pub fn allowance(&self) -> String {
        if self.push.is_empty() {
            "fetch only".into()
        } else {
            format!("fetch, and push to {}", self.push.join(", "))
        }
    }
}
