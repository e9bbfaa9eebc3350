//! Placeholder.

use crate::schema::methods;

methods! {
    Local "wakeups/placeholder": ListWakeups {} -> ();
}
