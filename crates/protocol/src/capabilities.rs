//! Tools that only a client's machine can run. The client offers them, and the Host calls them.

use rutter_core::SessionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Binary;
use crate::schema::methods;

methods! {
    /// Replaces all that this connection offers to the session, which need not exist yet. An offer ends with
    /// its connection.
    Control "capability/offer": OfferCapabilities { pub session: SessionId, pub tools: Vec<Capability> } -> ();

    /// Ends a call. It takes effect at once, even while earlier requests wait. A late one is ignored.
    #[derive(Default)]
    Control "capability/result": CapabilityResult {
        pub ticket: u64,
        pub text: String,
        /// The text says why the call failed.
        #[serde(default)]
        pub failed: bool,
        #[serde(default)]
        pub images: Vec<Binary>,
    } -> ();
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capability {
    /// The model sees it after `client__`.
    pub name: String,
    pub description: String,
    /// A JSON Schema with a plain object at its root, and no references.
    pub parameters: Value,
    /// Whether a person must approve each call. It runs outside the sandbox.
    pub needs_approval: bool,
    pub timeout_ms: u64,
}

/// Sent only to a connection that has made an offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", content = "params")]
pub enum CapabilityNotice {
    /// The call's T1 is on disk, and its arguments fit the schema.
    #[serde(rename = "capability/call")]
    Call { ticket: u64, session: SessionId, name: String, arguments: Value },
    /// Stop, and say in the result what was done.
    #[serde(rename = "capability/cancel")]
    Cancel { ticket: u64 },
}
