//! What a person can allow beyond a mode's boundary. Each permission is narrow.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CallId;
use crate::text::keywords;

/// Starts the name of each tool that a client offers.
pub const CLIENT_TOOL_PREFIX: &str = "client__";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// A real path and all below it.
    Read(PathBuf),
    Write(PathBuf),
    /// `name:port` in lower case, with an IPv6 address in brackets. A grant may leave the port out, to mean
    /// 80 and 443, and may start with `*.`.
    Host(String),
    /// The same, for a name that resolves to a private or link-local address.
    PrivateHost(String),
    /// Running outside the sandbox a simple command that starts with these words.
    Command(Vec<String>),
    /// Running outside the sandbox exactly this script, which no prefix can describe.
    Script(String),
    /// Calling the tool of an MCP server or a client, which runs outside the sandbox.
    Tool(String),
}

impl Permission {
    /// Whether being granted this gives `wanted` too.
    pub fn covers(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Read(granted), Self::Read(path)) | (Self::Write(granted), Self::Write(path)) => {
                path.starts_with(granted)
            }
            (Self::Host(pattern), Self::Host(host))
            | (Self::PrivateHost(pattern), Self::Host(host) | Self::PrivateHost(host)) => {
                host_matches(pattern, host)
            }
            (Self::Command(prefix), Self::Command(words)) => !prefix.is_empty() && words.starts_with(prefix),
            _ => self == wanted,
        }
    }

    pub fn is_among<'a>(&self, grants: impl IntoIterator<Item = &'a Self>) -> bool {
        grants.into_iter().any(|grant| grant.covers(self))
    }
}

fn host_matches(pattern: &str, host: &str) -> bool {
    fn split(address: &str) -> (&str, Option<&str>) {
        let with_port = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        with_port.map_or((address, None), |(name, port)| (name, Some(port)))
    }
    let ((pattern, allowed_port), (name, port)) = (split(pattern), split(host));
    let suffix = pattern.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
    let port_fits = allowed_port == port || (allowed_port.is_none() && matches!(port, Some("80" | "443")));
    port_fits && suffix.map_or(pattern == name, |suffix| name.ends_with(suffix))
}

/// Completes "May Rutter …?".
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "read {}", path.display()),
            Self::Write(path) => write!(f, "write {}", path.display()),
            Self::Host(host) => write!(f, "connect to {host}"),
            Self::PrivateHost(host) => write!(f, "connect to {host}, which is on a private network"),
            Self::Command(words) => write!(f, "run `{} …` outside the sandbox", words.join(" ")),
            Self::Tool(name) => write!(f, "call {name}"),
            Self::Script(_) => f.write_str("run this exact command outside the sandbox"),
        }
    }
}

/// What a person is asked to allow. It is named by the `seq` of its event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// `None`: a running command wants it, and waits.
    pub call: Option<CallId>,
    pub permissions: Vec<Permission>,
    /// Why it is needed, or what exactly would happen: a command, a diff.
    pub detail: String,
}

keywords! {
    /// A person's answer to an approval.
    Grant {
        Deny = "deny",
        /// For this call; for a host, to the end of the turn.
        Once = "once",
        Session = "session",
        Always = "always",
    }
}

/// What the model asks a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub question: String,
    /// The person may always answer in their own words.
    pub choices: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::Permission::*;

    #[test]
    fn a_grant_reaches_no_further_than_it_says() {
        let host = |text: &str| Host(text.into());
        let command = |text: &str| Command(text.split(' ').map(str::to_owned).collect());
        let cases = [
            (host("a.example"), host("a.example:443"), true),
            (host("a.example"), host("a.example:22"), false),
            (host("a.example"), host("b.a.example:443"), false),
            (host("*.a.example"), host("b.a.example:80"), true),
            (host("*.a.example"), host("ba.example:80"), false),
            (host("[::1]"), host("[::1]:80"), true),
            (host("localhost:81"), host("localhost:810"), false),
            (host("a.example"), PrivateHost("a.example:443".into()), false),
            (Write("/a/b".into()), Write("/a/b/c".into()), true),
            (Write("/a/b".into()), Write("/a/bc".into()), false),
            (Read("/a".into()), Write("/a".into()), false),
            (command("git push"), command("git push origin"), true),
            (command("git push"), command("git pushy"), false),
        ];
        for (granted, wanted, covers) in cases {
            assert_eq!(granted.covers(&wanted), covers, "{granted:?} {wanted:?}");
        }
    }
}
