//! Blobs in bulk, and moving a session from one Host to another.

use std::path::PathBuf;

use rutter_core::{Departure, Digest, Head, InputId, SessionId, TurnOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Binary;
use crate::schema::methods;

/// In one request.
pub const MAX_BLOBS: usize = 1024;

methods! {
    /// Those that would have to be put.
    Control "blob/missing": MissingBlobs { pub digests: Vec<Digest> } -> Vec<Digest>;

    Control "blob/put_all": PutBlobs { pub blobs: Vec<Binary> } -> ();

    /// The first few of them, in order, and at least one.
    Watch "blob/get_all": GetBlobs { pub digests: Vec<Digest> } -> Vec<Binary>;

    /// `None`: this Host has none of the session's log.
    Watch "session/whereabouts": GetWhereabouts { pub session: SessionId } -> Option<Whereabouts>;

    /// Interrupts its turn between steps and stops its jobs, so that its files are at rest.
    Local "session/pause": PauseSession { pub session: SessionId } -> Head;

    /// Pauses it and gives it up, unless it is away already. Replies with its departure.
    Control "session/send": SendSession {
        pub session: SessionId,
        pub id: InputId,
        pub to: String,
        /// Its workspace, and where its log ended when that was imaged. A fleet knows both.
        pub packed: Option<(Digest, Head)>,
    } -> Departure;

    /// Takes over a session that has been sent, all or nothing. Repeating it changes nothing.
    Control "session/receive": ReceiveSession {
        pub session: SessionId,
        pub id: InputId,
        /// Blobs, each a JSON array of the records that this Host lacks. Their own blobs must have been put.
        pub pages: Vec<Digest>,
        /// A fleet takes only its last part.
        pub workspace: PathBuf,
        /// What it goes on with.
        pub options: TurnOptions,
    } -> ();
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Whereabouts {
    pub head: Head,
    /// Set while another Host owns it.
    pub away: Option<Departure>,
    pub workspace: PathBuf,
    /// What its turn runs with, or its next would.
    pub options: TurnOptions,
    /// On a fleet, its workspace as of the last commit.
    pub image: Option<Digest>,
    /// It has come with an open turn, which has yet to be resumed.
    pub awaits_resume: bool,
    pub has_wakeups: bool,
}
