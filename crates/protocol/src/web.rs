//! Requests about reaching the Host over the web: the GUI's address, tokens, and what a client may do.

use std::path::PathBuf;

use rutter_core::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Access;
use crate::schema::methods;

methods! {
    Watch "client/hello": Hello {} -> Welcome;

    /// From now on, treats this connection as one from a browser that may control.
    Local "client/restrict": Restrict {} -> ();

    /// The real path of a folder on the Host's machine. A relative one starts at the home directory there.
    Control "client/directory": FindDirectory { pub path: PathBuf } -> PathBuf;

    /// Serves the GUI on loopback, unless it is served already. Replies with a URL that signs in.
    Local "gui/serve": ServeGui {
        /// Read its files from here, in place of the embedded ones.
        pub folder: Option<PathBuf>,
    } -> String;

    /// Stops serving it, and revokes the tokens of `gui/serve`. Replies whether it was served.
    Local "gui/stop": StopGui {} -> bool;

    /// Replies with the token, which the Host does not keep.
    Local "token/issue": IssueToken { pub name: String, pub access: Access } -> String;

    Local "token/list": ListTokens {} -> Vec<TokenEntry>;

    /// Closes its connections too.
    Local "token/revoke": RevokeToken { pub name: String } -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Welcome {
    pub access: Access,
    /// Set by a fleet's gateway, where a new session needs a `source` and no folder of the Host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

/// A notification that only a fleet's gateway sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "method")]
pub enum FleetNotice {
    /// The request that is being served has waited two seconds for a worker's reply.
    #[serde(rename = "fleet/waiting")]
    Waiting,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenEntry {
    pub name: String,
    pub access: Access,
    pub issued_at: Millis,
    /// It came from `gui/serve`, and is good only on the GUI's own port.
    pub gui: bool,
}

pub const NAME_RULE: &str = "a name has 1 to 64 letters, digits, `-` or `_`";

/// Whether a token or a profile may be called so.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.chars().count())
        && text.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'))
}
