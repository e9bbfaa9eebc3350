//! Placeholder.

use crate::schema::methods;

methods! {
    Local "moving/placeholder": SendSession {} -> ();
}
