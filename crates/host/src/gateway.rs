//! Placeholder.

use std::sync::Arc;

use crate::Fleet;

pub(crate) struct Reception {
    pub(crate) fleet: Arc<dyn Fleet>,
}
