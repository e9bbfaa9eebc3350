//! Placeholder.

use crate::schema::methods;

methods! {
    Local "tasks/placeholder": StartTask {} -> ();
}
