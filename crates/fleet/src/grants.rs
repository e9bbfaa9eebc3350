//! Placeholder.

use std::sync::Arc;

use crate::backend::Backend;

pub(crate) fn of(_backend: Backend, _tenant: &str) -> Arc<dyn rutter_host::Grants> {
    todo!()
}
