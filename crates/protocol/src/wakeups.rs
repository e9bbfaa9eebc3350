//! Requests about schedules and webhooks.

use rutter_core::{InputId, Millis, SessionId, Standing, Status, TurnOptions, WakeupId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Caller;
use crate::schema::methods;

methods! {
    /// It is refused if a turn could not start now.
    Control "wakeup/add": AddWakeup {
        /// `None` opens a session for it, with `options`.
        pub session: Option<SessionId>,
        pub id: InputId,
        pub prompt: String,
        pub when: When,
        #[serde(default)]
        pub options: TurnOptions,
        pub caller: Caller,
    } -> AddedWakeup;

    /// Those of one session, or of all. The next to fire comes first.
    Watch "wakeup/list": ListWakeups { pub session: Option<SessionId> } -> Vec<WakeupEntry>;

    Control "wakeup/change": ChangeWakeup {
        pub session: SessionId,
        pub id: InputId,
        pub wakeup: WakeupId,
        pub action: WakeupAction,
    } -> ();

    /// Where a webhook is called, and the secret that signs the call.
    Control "wakeup/endpoint": GetEndpoint { pub session: SessionId, pub wakeup: WakeupId } -> Endpoint;

    /// How a gateway passes on a call whose signature it has checked.
    Local "wakeup/deliver": DeliverHook {
        pub session: SessionId,
        pub id: InputId,
        pub wakeup: WakeupId,
        pub payload: String,
    } -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum When {
    At { at: Millis },
    In { ms: u64 },
    Every { ms: u64 },
    Cron { expression: String, zone: String },
    Webhook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WakeupAction {
    Remove,
    Pause,
    Resume,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AddedWakeup {
    pub session: SessionId,
    pub wakeup: WakeupId,
    pub due: Option<Millis>,
    /// Why a turn could start for this caller, but not by itself.
    pub warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WakeupEntry {
    pub session: SessionId,
    /// The session's.
    pub title: String,
    /// The session's.
    pub status: Status,
    #[serde(flatten)]
    pub standing: Standing,
    /// How many of its firings have not had their turn.
    pub waiting: usize,
    /// What holds them up until a person acts.
    pub obstacle: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// On any address at which the Host serves remote clients.
    pub path: String,
    /// The whole URL, on the Host's own machine. A fleet has none.
    pub loopback: Option<String>,
    pub secret: String,
}
