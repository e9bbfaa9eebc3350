//! Placeholder.

use crate::schema::methods;

methods! {
    Local "grants/placeholder": RevokeGit {} -> ();
}
