//! JSON-RPC 2.0. A frame is one line on a socket, or one message on a WebSocket.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio_util::codec::LinesCodec;

/// Room for the largest blob in base64.
pub const MAX_FRAME_BYTES: usize = 96 << 20;

pub fn codec() -> LinesCodec {
    LinesCodec::new_with_max_length(MAX_FRAME_BYTES)
}

/// What a client may ask. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Read sessions.
    Watch,
    Control,
    /// Only on the Unix socket.
    Local,
}

/// The parameters of a request, tied to its name and its result.
pub trait Method: Serialize + DeserializeOwned {
    const NAME: &str;
    const ACCESS: Access;
    type Reply: Serialize + DeserializeOwned;
}

/// A request, a response or a notification as it is read.
#[derive(Debug, Deserialize)]
pub struct Frame<'a> {
    #[serde(default)]
    pub id: Value,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<RpcError>,
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a, T> {
    Request { method: &'a str, params: &'a T },
    Result { result: &'a T },
    Error { error: &'a RpcError },
}

fn encode<T: Serialize>(id: Option<&Value>, body: Body<T>) -> serde_json::Result<String> {
    serde_json::to_string(&Envelope { jsonrpc: "2.0", id, body })
}

pub fn encode_request<M: Method>(id: &Value, params: &M) -> serde_json::Result<String> {
    encode(Some(id), Body::Request { method: M::NAME, params })
}

pub fn encode_response<T: Serialize>(
    id: &Value,
    outcome: &Result<T, RpcError>,
) -> serde_json::Result<String> {
    match outcome {
        Ok(result) => encode(Some(id), Body::Result { result }),
        Err(error) => encode::<T>(Some(id), Body::Error { error }),
    }
}

pub fn encode_notification(notification: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(&Envelope { jsonrpc: "2.0", id: None, body: notification })
}

/// `message` is for a person: it names the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    pub code: Code,
    pub message: String,
}

/// Open, so that a client can show an error from a newer Host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Code(pub i32);

impl Code {
    pub const PARSE: Self = Self(-32700);
    pub const INVALID_REQUEST: Self = Self(-32600);
    pub const NO_METHOD: Self = Self(-32601);
    pub const INVALID_PARAMS: Self = Self(-32602);
    pub const INTERNAL: Self = Self(-32603);
    pub const CONFIG: Self = Self(1);
    pub const NO_MODEL: Self = Self(2);
    pub const NOT_FOUND: Self = Self(3);
    /// The session is running a turn.
    pub const BUSY: Self = Self(4);
    /// There is no turn to cancel or to resume.
    pub const NO_TURN: Self = Self(5);
    pub const PARKED: Self = Self(6);
    pub const DAMAGED: Self = Self(7);
    pub const STORAGE: Self = Self(8);
    /// Files are not as an undo or redo expects them.
    pub const CONFLICT: Self = Self(9);
    /// The request needs more access than the connection has.
    pub const FORBIDDEN: Self = Self(10);
    /// Another Host owns the session.
    pub const AWAY: Self = Self(11);
    /// A quota of the tenant is used up.
    pub const QUOTA: Self = Self(12);

    pub fn because(self, message: impl std::fmt::Display) -> RpcError {
        RpcError { code: self, message: message.to_string() }
    }
}

/// Bytes, as base64.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
pub struct Binary(#[schemars(with = "String")] pub Vec<u8>);

impl Serialize for Binary {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_str(&base64::display::Base64Display::new(&self.0, &base64::prelude::BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
