//! A guest with a kernel of its own.

use std::fs::File;
use std::io;

use crate::Policy;
use crate::launcher::{Launched, Site};

/// Says what is missing, and what to install, without starting anything.
pub(crate) fn check(_policy: &Policy) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) async fn launch(_policy: &Policy, _site: &Site, _presence: File) -> io::Result<Launched> {
    Err(io::ErrorKind::Unsupported.into())
}
