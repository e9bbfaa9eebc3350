//! Placeholder.

use std::sync::Arc;

use crate::backend::Backend;

pub fn fleet(_backend: Backend, _tenant: &str) -> Arc<dyn rutter_host::Fleet> {
    todo!()
}
