//! Names for sessions, calls, inputs and content.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An event's place in its session, from 1.
pub type Seq = u64;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an id: an id has 1 to 64 letters, digits, '-' or '_'")]
pub struct BadId(String);

/// Ids end up in file names, commands and vendors' requests, so they hold only harmless characters.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadId;

            fn try_from(text: String) -> Result<Self, BadId> {
                let harmless = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
                if harmless && (1..=64).contains(&text.len()) {
                    Ok(Self(text))
                } else {
                    Err(BadId(text.chars().take(80).collect()))
                }
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(SessionId);
id!(
    /// Chosen by the supervisor, unique in its session.
    TaskId
);
id!(
    /// Rutter's own name for a tool call, unique in its session.
    CallId
);
id!(
    /// Chosen by the client, so that sending an input twice is harmless.
    InputId
);

id!(
    /// Names a schedule or a webhook.
    WakeupId
);

impl WakeupId {
    /// The wake-up that `input` sets. A client that repeats the input finds the same one.
    pub fn set_by(input: &InputId) -> Self {
        Self(format!("w{:.8}", Digest::START.chain(input.0.as_bytes())))
    }

    /// The input of one firing, named by its due time or its delivery. So none is taken in twice.
    pub fn firing(&self, name: &[u8]) -> InputId {
        InputId(Digest::of(self.0.as_bytes()).chain(name).to_string())
    }
}

impl SessionId {
    /// The session that `input` opens. A client that repeats the input finds the same one.
    pub fn opened_by(input: &InputId) -> Self {
        Self(Digest::of(input.0.as_bytes()).to_string().chars().take(12).collect())
    }
}

impl CallId {
    pub fn nth(number: u64) -> Self {
        Self(format!("c{number}"))
    }
}

impl From<u128> for InputId {
    fn from(random: u128) -> Self {
        Self(format!("{random:032x}"))
    }
}

/// A BLAKE3 hash: the name of a blob, of a file's content, or of a log up to some event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// What the first event of a log is chained to.
    pub const START: Self = Self([0; 32]);

    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The digest of a log that had this one and then gained the event stored as `bytes`.
    pub fn chain(&self, bytes: &[u8]) -> Self {
        blake3::Hasher::new().update(&self.0).update(bytes).finalize().into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(Self::from)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

/// The end of a log: its last event and the digest of everything up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    pub seq: Seq,
    pub digest: Digest,
}

impl Head {
    pub const EMPTY: Self = Self { seq: 0, digest: Digest::START };
}
