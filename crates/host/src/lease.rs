//! Placeholder.

use std::path::PathBuf;
use std::sync::Arc;

use rutter_core::SessionId;

use crate::Fleet;

pub(crate) struct Lease {
    pub(crate) fleet: Arc<dyn Fleet>,
    pub(crate) session: SessionId,
}

impl crate::host::Host {
    /// On a worker, the session's workspace, unpacked from its image or else made from `source`.
    pub(crate) async fn leased_workspace(
        self: &Arc<Self>,
        _source: Option<&rutter_core::Source>,
    ) -> Result<PathBuf, rutter_protocol::RpcError> {
        todo!()
    }
}
