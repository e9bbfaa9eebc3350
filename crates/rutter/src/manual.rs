//! Placeholder.

use crate::failure::Failure;

pub fn print() -> Result<(), Failure> {
    todo!()
}
